// The stated limits, which docs/limits.md lists. Each is far above what real models need, and a message that cites one
// names it.
#ifndef KILN_BASE_LIMITS_H
#define KILN_BASE_LIMITS_H

#include <stdint.h>

// ---- Any model

#define LIMIT_FILE_BYTES (INT64_C(8) << 30)
#define LIMIT_TENSOR_ELEMENTS INT64_C(0x7fffffff)  // so that kernels may index with 32 bits
#define LIMIT_NODES 1000000
#define LIMIT_SIZE_EXPRESSIONS 100000
#define LIMIT_COUNTS_IN_A_SIZE 4096
#define LIMIT_NESTING 200
#define LIMIT_BODY_DEPTH 64                // of loops and branches that run as such
#define LIMIT_PARTITIONS 4096              // and as many bodies
#define LIMIT_GENERATED_ITERATIONS 100000  // of all the loops in a self-test
#define LIMIT_UNROLLED_STEPS 10000
#define LIMIT_BATCH (1 << 20)  // that an engine is tuned for; a run may have more samples

// For constant folding, beyond an allowance in proportion to the model's own weights.
#define LIMIT_FOLDING_STEPS 200000000
#define LIMIT_FOLDED_BYTES (256 << 20)

// ---- Keras

#define LIMIT_DOCUMENT_BYTES (64 << 20)  // of JSON or YAML
#define LIMIT_JSON_VALUES 2000000
#define LIMIT_YAML_VALUES 500000  // with its aliases written out

// Of an architecture, where a layer or a nested model counts again for every call.
#define LIMIT_KERAS_LAYERS 100000
#define LIMIT_KERAS_VALUES 4000000

#define LIMIT_PYTHON_STEPS 4000000         // instructions run and values made, for one Lambda or formula
#define LIMIT_MODEL_PYTHON_STEPS 12000000  // for all of a model's together

// Compressed weights in a .keras or HDF5 file may unpack to this size, or to this many times the file's.
#define LIMIT_UNPACKED_BYTES (64 << 20)
#define LIMIT_UNPACKED_RATIO 100

#define LIMIT_HDF5_OBJECTS 100000          // groups and datasets
#define LIMIT_HDF5_TEXT_BYTES (128 << 20)  // names and attributes

// The processor time and the memory of the process that runs libhdf5; each is a base, and more for a larger file.
#define LIMIT_HDF5_MILLISECONDS 1500
#define LIMIT_HDF5_BYTES_PER_SECOND (2 << 20)
#define LIMIT_HDF5_MEMORY_BYTES (512 << 20)
#define LIMIT_HDF5_MEMORY_RATIO 16

// ---- TensorFlow and UFF

// The work of importing a graph with its calls and loops unrolled, where an op takes about 80 steps.
#define LIMIT_IMPORT_STEPS 32000000
#define LIMIT_CHECKPOINT_INDEX_BYTES (256 << 20)  // unpacked
#define LIMIT_UFF_REPEATED_BYTES (128 << 20)      // of values that several nodes refer to, beyond the file's own size
#define LIMIT_FOURIER_LENGTH 8192

// ---- ONNX

#define LIMIT_ONNX_ITEMS 4000000   // graphs, nodes, attributes, tensors and uses of tensors in a file
#define LIMIT_ONNX_STEPS 4000000   // the same, counted again for every call of a function and turn of a loop
#define LIMIT_ONNX_ATTRIBUTES 256  // of a node
#define LIMIT_ONNX_NESTING 64      // of functions and subgraphs
#define LIMIT_ONNX_REPEATED_BYTES (128 << 20)  // of external data that is read, beyond twice the size of its files

// ---- TFLite

// What its tables and weights may unpack to: this many bytes, and this many times the file's size.
#define LIMIT_TFLITE_BYTES (256 << 20)
#define LIMIT_TFLITE_RATIO 8
#define LIMIT_TFLITE_OPERANDS 10000  // of an op or a subgraph, and as many subgraphs and kinds of op

// ---- Archives, whose files together may unpack to as much as LIMIT_UNPACKED_BYTES and LIMIT_UNPACKED_RATIO allow

#define LIMIT_ARCHIVE_NAMES 100000  // of files and folders, counted again in every path that has them

// ---- Data

#define LIMIT_IMAGE_PIXELS (INT64_C(1) << 26)  // a progressive JPEG takes up to 12 bytes for each while it is decoded
#define LIMIT_IMAGE_SIDE 65535
#define LIMIT_JPEG_SCANS 64  // real files have a dozen, and each costs a pass over the picture
#define LIMIT_LABEL_FILE_BYTES (4 << 20)
#define LIMIT_NPZ_UNPACKED_BYTES (256 << 20)  // of all its arrays, or LIMIT_UNPACKED_RATIO times the file's size

#endif
