// The structure of an ONNX file, with every name resolved and every graph sorted. Tensors stay in the file's bytes.
#ifndef KILN_IMPORT_ONNX_MODEL_H
#define KILN_IMPORT_ONNX_MODEL_H

#include "base/hash.h"
#include "formats/onnx_schema.h"

enum { ONNX_NEWEST_OPSET = 29 };

typedef struct OnnxGraph OnnxGraph;
typedef struct OnnxNode OnnxNode;

// A name that a graph defines: as an input, an initializer or a node's output.
typedef struct OnnxName {
  const char *text;
  const OnnxGraph *graph;
  size_t index;  // among that graph's names
  OnnxNode *producer;
  Span initializer;  // a TensorProto, or with `is_sparse` a SparseTensorProto
  bool is_sparse, is_input;
  Span type;               // the TypeProto that the file declares, if any
  const OnnxNode *captor;  // the last node whose subgraphs were found to read it
} OnnxName;

// An optional input or output that is left out is NULL.
typedef struct OnnxNames {
  OnnxName **items;
  size_t count;
} OnnxNames;

typedef struct OnnxAttribute {
  const char *name;
  OnnxKind kind;
  Span message;
  const char *reference;  // in a function, the caller's attribute that it stands for
  const OnnxGraph *graph;
} OnnxAttribute;

typedef struct OnnxAttributes {
  OnnxAttribute *items;
  size_t count;
} OnnxAttributes;

struct OnnxNode {
  const char *name;  // its own, or else that of its first output
  const char *kind;  // the op, after its domain unless that is the standard one: "Conv" or "com.microsoft.FusedConv"
  const char *overload;
  OnnxNames inputs, outputs;
  OnnxNames captures;  // the names of this node's graph that its subgraphs read
  OnnxAttributes attributes;
};

struct OnnxGraph {
  OnnxNode **nodes;  // each after those that it reads, and otherwise in the file's order
  size_t node_count;
  OnnxNames inputs, outputs;
  size_t name_count;
};

typedef struct OnnxFunction {
  OnnxGraph body;
  OnnxAttributes defaults;
  int64_t opset;
} OnnxFunction;

typedef struct OnnxModel {
  int64_t opset;  // of the standard domain
  OnnxGraph graph;
  Table names;  // the OnnxName of each text in `graph`
  LIST(const char *) texts;
  Table functions;  // by kind and overload
  size_t items;
  Arena arena;
} OnnxModel;

// The model borrows the content. Whatever the status, end with onnx_model_free.
kiln_status onnx_model_read(Span content, OnnxModel *model);
void onnx_model_free(OnnxModel *model);
// The local function that a node calls, or NULL.
const OnnxFunction *onnx_find_function(const OnnxModel *model, const OnnxNode *node);

// A node's inputs, and then its captures.
static inline size_t onnx_read_count(const OnnxNode *node) { return node->inputs.count + node->captures.count; }
static inline const OnnxName *onnx_read_at(const OnnxNode *node, size_t index) {
  return index < node->inputs.count ? node->inputs.items[index] : node->captures.items[index - node->inputs.count];
}

// Puts `graph->nodes`, which point into the array `nodes`, in order (sorting.c).
kiln_status onnx_sort_nodes(OnnxGraph *graph, OnnxNode *nodes);

#endif
