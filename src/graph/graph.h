// The graph: nodes in an order in which they can run, and named inputs and outputs.
#ifndef KILN_GRAPH_GRAPH_H
#define KILN_GRAPH_GRAPH_H

#include "base/arena.h"
#include "base/bytes.h"
#include "base/hash.h"
#include "graph/node.h"

// A real port is float32 or float64, whatever the precision inside. Only a port's first axis may be batched.
typedef struct Port {
  const char *name;
  Node *node;
  kiln_type declared_type;  // the type in the model, which may be wider than the node's
} Port;

typedef LIST(Port) PortList;

// What ops/evaluate.c keeps of its work on a graph.
typedef struct Folding {
  Table results;  // since the last graph_tidy, so that every turn of an unrolled loop gets the same weights
  Table counts;   // likewise the nodes that bind counts, so that two tensors under one mask get the same size
  double steps, bytes;
} Folding;

typedef struct Graph {
  LIST(Node *) nodes;
  // The last `state_count` inputs and outputs pair up as recurrent state: it starts at zero, and the context feeds each
  // run's output to the next run. Backends treat them as any other port.
  PortList inputs, outputs;
  int32_t state_count;
  // Whether a GEMM in FP16 must accumulate in FP32 even on a GPU without tensor cores, where FP16 is faster.
  bool needs_fp32_accumulators;
  SizeTable *sizes;  // in the arena. Each free size of an input is one of its symbols

  const char *layer;  // what new nodes record as their origin
  Arena arena;
  struct Block *blocks;
  double constant_bytes;  // of all the constants ever added
  Folding folding;
} Graph;

Graph *graph_create(void);
void graph_free(Graph *graph);

// Checks a description of a node, infers what its op infers, and appends a copy. The ops that cannot infer their shape
// (input, constant, sizes, iota, taps, reshape, broadcast, slice, top-k and resize) take it from the description, and
// so it is with the type of an input, a constant and a cast. A narrow real result is float32 unless the description has
// another. Nothing is simplified or folded: ops/ops.h does that. Gives NULL on failure, and at once when an input is
// NULL.
Node *graph_add(Graph *graph, const Node *description);
// Appends a constant and hands out its zeroed elements, to be filled in.
Node *graph_add_constant(Graph *graph, kiln_type type, const Shape *shape, void **data);
Node *graph_add_input(Graph *graph, const char *name, kiln_type type, const Shape *shape);
kiln_status graph_add_output(Graph *graph, const char *name, Node *node);  // accepts a NULL node, and fails
// Sets `graph->layer` to a copy of the name.
kiln_status graph_begin_layer(Graph *graph, const char *name);

// Restores order after nodes were rewired in place: drops what no output needs (inputs stay) and frees its data, sorts
// the rest so that inputs come first, and sets every `index` and `uses`. A node that depends on a count (counts.h) is
// one use of the node that binds it, and comes after that.
kiln_status graph_tidy(Graph *graph);
// Checks every node and port of a tidy graph against the op table. A graph that passes is safe to run.
kiln_status graph_verify(const Graph *graph);
void graph_print(const Graph *graph, Writer *text);

// A copy that borrows the names and the constants' data, so `graph` must outlive it. Nodes keep their indices.
// A positive `batch` replaces N by that number.
Graph *graph_copy(const Graph *graph, int64_t batch);
// The same with `values` for the free sizes of shapes, and no table. It is for graph_bind.
Graph *graph_copy_at(const Graph *graph, const double *values, int64_t batch);
bool graph_has_free_batch(const Graph *graph);
// A model that loops over its batch, or counts across it, has that as an ordinary free size. This gives its symbol, or
// 0. It is a first axis that is named n, or that a file has named as a batch, or that counts images.
int32_t graph_samples_symbol(const Graph *graph);

#endif
