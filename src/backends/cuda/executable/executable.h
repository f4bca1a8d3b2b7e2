// An Executable is where the compiler and the runtime meet: the code for a graph and every decision about running it,
// as plain data that holds no address and no handle. In bytes it is the CUDA section of a plan.
#ifndef KILN_BACKENDS_CUDA_EXECUTABLE_EXECUTABLE_H
#define KILN_BACKENDS_CUDA_EXECUTABLE_EXECUTABLE_H

#include "backends/checks.h"
#include "backends/cuda/executable/target.h"
#include "base/bytes.h"
#include "graph/graph.h"

// ---- Memory

// An executor has a block of memory for each region but the last. Ports share their memory with nothing else.
// REGION_CHECKS has a flag for each run-time check, and lies in mapped host memory.
typedef enum MemoryRegion { REGION_INPUTS, REGION_OUTPUTS, REGION_SCRATCH, REGION_CHECKS, REGION_WEIGHTS } MemoryRegion;
enum { EXECUTOR_REGIONS = REGION_WEIGHTS, DEVICE_ALIGNMENT = 256 };

typedef struct Location {
  MemoryRegion region;
  uint64_t offset;  // in bytes
} Location;

// A part of REGION_WEIGHTS. executable/weights.h explains recipes.
typedef struct WeightBuffer {
  uint64_t offset, bytes;
  Span recipe;
} WeightBuffer;

// ---- Kernels

// One kernel's machine code or PTX, whose entry is named "step", with the largest block that it is launched with.
typedef struct Module {
  const char *name;  // for messages
  uint64_t key;      // equal for equal code
  Span code;
  int32_t threads, shared_bytes;
  bool dependent_launch;  // it waits for its inputs itself, so it may start before its predecessors end
} Module;

// How TMA reads a float16 [n, height, width, channels] tensor: boxes of `pixels` by `box_channels`, swizzled by the
// bytes in a box's row. With a pointwise window the map is a tiled one of rank 2 over [all pixels, channels]; otherwise
// it is an im2col one of rank 4.
typedef struct TensorMapShape {
  int32_t batch, height, width, channels;
  int64_t pitch;
  int32_t pixels, box_channels;
  Window window;
} TensorMapShape;

typedef enum ParameterKind { PARAMETER_POINTER, PARAMETER_TENSOR_MAP } ParameterKind;

typedef struct Parameter {
  ParameterKind kind;
  Location location;   // a tensor map's is that of its first element
  TensorMapShape map;  // of a tensor map
} Parameter;

// A kernel takes one struct. The tensor maps come first, 128 bytes each, and then the pointers, each in the order of
// the list. Its last members are `early`, `backwards`, and a zero that the compiler cannot know.
enum { TENSOR_MAP_BYTES = 128, MAX_ARGUMENTS = 256 };

typedef struct Launch {
  int32_t module;
  int32_t blocks, threads, shared_bytes;
  Parameter *parameters;
  int32_t parameter_count;
  int32_t *after;  // the earlier launches that it waits for, unless its variant is in order
  int32_t after_count;
  // With dependent launch a kernel lets its successors start once its own inputs are there, and an early one at once.
  // That hides more of their start, but leaves them waiting for longer on registers and memory that others could use.
  bool early;
  // Blocks take the pixels from the last to the first. After a kernel that went forwards, they start on what is still
  // in the cache.
  bool backwards;

  // For profiles.
  const char *tactic;
  int32_t *nodes;  // those that it computes
  int32_t node_count;
  double flops, bytes;
} Launch;

// The graph at one batch size.
typedef struct Variant {
  int32_t batch;
  Launch *launches;
  int32_t launch_count;
  bool in_order;               // each launch waits for the one before it
  Location *inputs, *outputs;  // an output that is also an input or a constant lies in that region
  int32_t input_count, output_count;
  size_t bytes[EXECUTOR_REGIONS];  // multiples of 16
  NodeCheck *checks;               // what each flag of REGION_CHECKS stands for
  int32_t check_count;
  double seconds;  // of one run: measured when tuned, and else a rough estimate
} Variant;

// A zeroed one is empty. Its arrays lie in the arena; code and recipes may lie in the bytes that it was read from.
typedef struct Executable {
  Target target;
  uint64_t device_kind;  // the target_kind of the GPU that it was built on, or 0 if there was none
  Module *modules;
  int32_t module_count;
  WeightBuffer *weights;
  int32_t weight_count;
  uint64_t weight_bytes;
  Variant *variants;  // ascending
  int32_t variant_count;
  // The runtime gives these their pointers, and the transfer its size. They are of kernels/transfer.cuh and frame.cuh.
  Launch transfer, frame;
  bool takes_frames;  // without this there is no `frame`
  Arena arena;
} Executable;

enum { TRANSFER_PARAMETERS = 5, FRAME_PARAMETERS = 1 };

// In serialise.c. Writing starts with an empty writer, and only the same version of Kiln reads the bytes.
// Free the executable after a failure too.
kiln_status executable_write(const Executable *executable, Writer *bytes);
kiln_status executable_read(Span bytes, Executable *executable);
static inline void executable_free(Executable *executable) { arena_free(&executable->arena); }

// In check.c. The first checks that every index and offset is within the executable and the graph. The second says why,
// if the executable is not for this GPU.
kiln_status executable_check(const Executable *executable, const Graph *graph);
kiln_status executable_check_fit(const Executable *executable, const Target *gpu);

#endif
