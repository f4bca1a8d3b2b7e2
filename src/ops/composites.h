// Attention and moments as simpler ops, for the formats and the precisions that lack them.
#ifndef KILN_OPS_COMPOSITES_H
#define KILN_OPS_COMPOSITES_H

#include "graph/graph.h"

static inline bool op_is_composite(Op op) { return op == OP_ATTENTION || op == OP_MOMENTS; }

// Appends nodes that compute a composite one, each in the precision that it needs, and gives the last. That is float16
// if the node is, and otherwise float32.
Node *node_decomposed(Graph *graph, const Node *node);

#endif
