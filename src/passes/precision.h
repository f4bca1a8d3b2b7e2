// Lowering an optimised FP32 graph to FP16 or INT8.
//
// Both passes take a mark for each node, which keeps it and its weights in FP32. They leave each node at its position,
// add theirs at the end, and do not tidy the graph, so that the caller can still tell which node is which.
#ifndef KILN_PASSES_PRECISION_H
#define KILN_PASSES_PRECISION_H

#include "graph/graph.h"

// Every real node becomes float16, and so do kernels and large constants. Ports, biases, small constants, constants
// beyond float16's range, and values on their way to a rounding or a comparison stay float32.
kiln_status precision_lower_to_half(Graph *graph, const bool *keep_float);

#endif
