// Upper bounds on the magnitude of each node's finite values, whatever the inputs are.
//
// A kernel checks each value that it rounds to float16 for overflow, unless its bound shows that it fits. That frees
// most of a network from the check wherever ReLU6, a sigmoid or a normalisation resets the range.
#ifndef KILN_BACKENDS_CUDA_COMPILE_MAGNITUDES_H
#define KILN_BACKENDS_CUDA_COMPILE_MAGNITUDES_H

#include "graph/graph.h"

// By node index, in the graph's arena. An unknown bound is infinite.
const float *find_magnitudes(Graph *graph);

// The bound on a node's result, from bounds on up to three of its inputs.
float magnitude_of(const Node *node, const float inputs[3]);
// The bound on a node as a later kernel loads it: a float16 tensor in memory has passed its check.
float stored_magnitude(const float *magnitudes, const Node *node);

// From this magnitude on, rounding to float16 gives infinity.
static inline bool may_overflow_fp16(float magnitude) { return !(magnitude < 65520); }

#endif
