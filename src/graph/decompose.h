// The ops that only some backends have kernels for, as simpler ones. These decompositions are not in ops/, since a
// backend needs them when it opens a plan.
#ifndef KILN_GRAPH_DECOMPOSE_H
#define KILN_GRAPH_DECOMPOSE_H

#include "graph/graph.h"

static inline bool op_is_composite(Op op) { return op == OP_ATTENTION || op == OP_MOMENTS; }

// Appends nodes that compute a composite one, each in the precision that it needs, and gives the last. That is float16
// if the node is, and otherwise float32.
Node *node_decomposed(Graph *graph, const Node *node);

#endif
