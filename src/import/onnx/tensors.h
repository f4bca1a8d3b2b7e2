// ONNX's element types, and its tensors as constants.
#ifndef KILN_IMPORT_ONNX_TENSORS_H
#define KILN_IMPORT_ONNX_TENSORS_H

#include "formats/onnx_schema.h"
#include "ops/ops.h"

// How a real of fewer than 16 bits spends them. None of these has an infinity unless it is IEEE's.
typedef enum Specials { SPECIALS_NONE, SPECIALS_IEEE, SPECIALS_NAN_AT_END, SPECIALS_NAN_FOR_NEGATIVE_ZERO } Specials;

typedef struct OnnxTypeInfo {
  const char *name;
  kiln_type type;  // that holds its values in a graph
  int bits;        // in the file; 0 for a type that Kiln cannot hold
  // Set for the types in which only weights are kept. Nothing can be rounded to one of the reals among them.
  bool is_narrow;
  int exponent_bits, bias;
  Specials specials;
} OnnxTypeInfo;

// Fails, with the type's name, for one that Kiln cannot hold.
kiln_status onnx_type_info(int64_t type, const OnnxTypeInfo **info);
// The same for a type that tensors are computed in or fed as.
kiln_status onnx_computed_type(int64_t type, kiln_type *computed);

// What the tensors of one model may draw on beyond its own bytes.
typedef struct OnnxStorage {
  const char *path;  // of the model, which tells its folder
  // Bytes of external data read so far, and the sizes of the different files that they came from.
  double bytes_read, bytes_in_files;
  Table files;
} OnnxStorage;

// A constant from a TensorProto, and from a SparseTensorProto.
Node *onnx_tensor(Graph *graph, OnnxStorage *storage, Span tensor, OnnxType *type);
Node *onnx_sparse_tensor(Graph *graph, OnnxStorage *storage, Span sparse, OnnxType *type);
// A constant from elements that are packed as in a tensor's raw data.
Node *onnx_unpack(Graph *graph, OnnxType type, Shape shape, Span packed);

// ---- external_data.c

// A tensor's bytes in a file of the model's folder.
typedef struct OnnxExternal {
  const char *location;
  int descriptor;
  size_t offset, size;
} OnnxExternal;

// Checks that the file holds those `size` bytes. After success, onnx_external_read must follow.
kiln_status onnx_external_open(OnnxStorage *storage, Span tensor, size_t size, OnnxExternal *external);
// Closes the file, and with NULL for `data`, only does that and fails.
kiln_status onnx_external_read(const OnnxExternal *external, void *data);

#endif
