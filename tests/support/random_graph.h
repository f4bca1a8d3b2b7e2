// Small seeded graphs with awkward sizes, for sweeping a backend against the reference. They are as the passes leave
// them: tidy, verified, float32, with a free batch, biases inside products and padding inside windows.
#ifndef KILN_TESTS_SUPPORT_RANDOM_GRAPH_H
#define KILN_TESTS_SUPPORT_RANDOM_GRAPH_H

#include "base/random.h"
#include "graph/graph.h"

typedef enum GraphFamily {
  FAMILY_CONVOLUTION,  // any window, stride, dilation, padding and groups, with a residual and activations
  FAMILY_UNIT_STRIDE,  // the 3x3, 5x5 and one-axis windows that Winograd takes
  FAMILY_DENSE,
  FAMILY_DEPTHWISE,
  FAMILY_POOL,
  FAMILY_BLOCKS,  // residual, inverted-residual, branching and U-shaped blocks in a row
  FAMILY_MAPS,
  FAMILY_MOVES,
  FAMILY_AXES,  // reductions, softmax and normalisation
  FAMILY_MATMUL,
  FAMILY_RECURRENT,
  FAMILY_POINTWISE,  // 1x1 windows over whole vectors of channels, which Strassen's and paired products take
  FAMILY_COUNT
} GraphFamily;

const char *graph_family_name(GraphFamily family);
// NULL, with the error recorded, only when the generator is at fault.
Graph *random_graph(GraphFamily family, uint64_t seed);
// The same with most tensors and weights in int8, in any mixture with float32, between float32 ports.
Graph *random_int8_graph(GraphFamily family, uint64_t seed);
#define RANDOM_GRAPH_COARSEST_SCALE 0.04f
// Elements for `samples` samples of an input port; release with free().
void *random_input(const Port *port, int32_t samples, Random *random);

#endif
