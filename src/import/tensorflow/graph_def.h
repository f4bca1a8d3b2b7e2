// A GraphDef with its names resolved: nodes, the edges between them, and the library's functions.
#ifndef KILN_IMPORT_TENSORFLOW_GRAPH_DEF_H
#define KILN_IMPORT_TENSORFLOW_GRAPH_DEF_H

#include "base/hash.h"
#include "formats/protobuf.h"

enum { TF_BYTES_PER_STEP = 16 };  // read or kept; see tf_spend

typedef struct TfEdge {
  const struct TfNode *node;
  int result;
} TfEdge;

typedef struct TfAttribute {
  Span name;
  ProtoField value;  // the one member that is set, such as TF_ATTR_SHAPE
} TfAttribute;

typedef struct TfNode {
  const char *name, *op;
  const struct TfOp *row;  // NULL when Kiln does not know the op
  int index;               // in its body
  TfEdge *inputs;
  const struct TfNode **controls;
  TfAttribute *attributes;
  int input_count, control_count, attribute_count;
  int64_t reading_steps;  // what a look at its op and attributes costs; see tf_spend
} TfNode;

// The main graph, or a function. A function's first nodes stand for its arguments.
typedef struct TfBody {
  const char *name;
  Span definition;
  bool is_parsed;
  const char *problem;  // why it could not be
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
  Table results;     // of every function
  int64_t producer;  // the GraphDef version that wrote it
  Arena arena;
} TfGraphDef;

// `message` has passed proto_check, and must outlive the result. End with tf_graph_def_free, even after a failure.
kiln_status tf_graph_def_parse(Span message, TfGraphDef *graph_def);
void tf_graph_def_free(TfGraphDef *graph_def);
// Functions are parsed when first asked for, since most of a library is never called.
const TfBody *tf_function(TfGraphDef *graph_def, Span name);
// Fills in a node's attributes from its NodeDef.
kiln_status tf_parse_attributes(Arena *arena, Span node_def, TfNode *node);
// Whether the op occurs anywhere, the library included.
bool tf_graph_def_uses(const TfGraphDef *graph_def, const char *op);

// Takes "node" or "node:2". Gives an edge with no node when there is no such node.
TfEdge tf_find_tensor(const TfBody *body, Span name);

// Whether `word` is one of `words`, which spaces separate; and its place among them, or -1.
bool tf_is_one_of(const char *word, const char *words);
int tf_word_index(Span word, const char *words);
Span tf_span(const char *string);

#endif
