// Decomposes the nodes that a format lacks into simpler ones.
#ifndef KILN_EXPORT_DECOMPOSE_H
#define KILN_EXPORT_DECOMPOSE_H

#include "graph/graph.h"

typedef struct OpSet {
  bool (*has)(SizeTable *sizes, const Node *node, int version);  // whether the format can hold the node as it is
  int version;
} OpSet;

// Afterwards the format has every node of the graph, which is tidy.
kiln_status decompose_graph(Graph *graph, OpSet op_set);

#endif
