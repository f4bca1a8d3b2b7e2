// A GraphDef with its names resolved: nodes, the edges between them, and the library's functions.
#ifndef KILN_IMPORT_TENSORFLOW_GRAPH_DEF_H
#define KILN_IMPORT_TENSORFLOW_GRAPH_DEF_H

#include "base/bytes.h"
#include "base/hash.h"

typedef struct TfEdge {
  const struct TfNode *node;
  int result;
} TfEdge;

typedef struct TfNode {
  const char *name, *op;
  const struct TfOp *row;  // NULL when Kiln does not know the op
  Span definition;         // the NodeDef
  int index;               // in its body
  TfEdge *inputs;
  int input_count;
  const struct TfNode **controls;
  int control_count;
} TfNode;

// The main graph, or a function. A function's first nodes stand for its arguments.
typedef struct TfBody {
  const char *name;
  Span definition;
  bool is_parsed;
  TfNode *nodes;
  int node_count, argument_count;
  TfEdge *results;
  int result_count;
  Table by_name;
  struct TfBody *next;
} TfBody;

typedef struct TfGraphDef {
  TfBody main;
  TfBody *functions;  // a linked list
  Table functions_by_name;
  int64_t producer;  // the GraphDef version that wrote it
  Arena arena;
} TfGraphDef;

// `message` has passed proto_check, and must outlive the result. End with tf_graph_def_free, even after a failure.
kiln_status tf_graph_def_parse(Span message, TfGraphDef *graph_def);
void tf_graph_def_free(TfGraphDef *graph_def);
// Functions are parsed when first asked for, since most of a library is never called.
const TfBody *tf_function(TfGraphDef *graph_def, Span name);
// Whether the op occurs anywhere, the library included.
bool tf_graph_def_uses(const TfGraphDef *graph_def, const char *op);

// Takes "node" or "node:2". Gives an edge with no node when there is no such node.
TfEdge tf_find_tensor(const TfBody *body, Span name);

// Whether `word` is one of `words`, which spaces separate; and its place among them, or -1.
bool tf_is_one_of(const char *word, const char *words);
int tf_word_index(Span word, const char *words);
Span tf_span(const char *string);

#endif
