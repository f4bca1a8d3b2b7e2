// Decomposes the unusual convolutions, pools, resizes and paddings into the usual ones.
#ifndef KILN_EXPORT_DECOMPOSE_WINDOWS_H
#define KILN_EXPORT_DECOMPOSE_WINDOWS_H

#include "graph/graph.h"

// These take the node's inputs, with the reals among them as floats.
Node *decompose_convolution(Graph *graph, const Node *node, Node **inputs);
Node *decompose_pool(Graph *graph, const Node *node, Node **inputs);
Node *decompose_resize(Graph *graph, const Node *node, Node **inputs);
Node *decompose_pad(Graph *graph, const Node *node, Node **inputs);

#endif
