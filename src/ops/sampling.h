// Reading a tensor between its elements, at positions that are themselves tensors. Positions are reals that count
// elements, so that 0 is the centre of the first. These follow the conventions of ops.h.
#ifndef KILN_OPS_SAMPLING_H
#define KILN_OPS_SAMPLING_H

#include "ops/ops.h"

typedef enum Kernel { KERNEL_NEAREST, KERNEL_LINEAR, KERNEL_CUBIC } Kernel;

// What lies beyond the ends of an axis.
typedef enum Border {
  BORDER_ZEROS,
  BORDER_EDGE,             // the element at the end
  BORDER_LEFT_OUT,         // nothing: the weights of the other taps grow to make up for it
  BORDER_REFLECT_CENTRES,  // a mirror image about the centre of the element at the end
  BORDER_REFLECT_EDGES     // and about its outer edge
} Border;

typedef struct Sampler {
  Kernel kernel;  // the nearest of two elements that are as near is the even one
  Border border;
  double cubic;  // the coefficient a of the cubic kernel, usually -0.75 or -0.5
  Node *shrink;  // for antialiasing, a known scalar of at most 1 by which distances are multiplied; or else NULL
} Sampler;

// The elements that each position reads, and their weights, along a new last axis. An element that is not read is -1.
typedef struct SampleTaps {
  Node *indices, *weights;
} SampleTaps;

SampleTaps op_sample_taps(Graph *graph, Node *positions, Size size, const Sampler *sampler);
// The taps of a grid from those of its rows and its columns, as positions in the flattened grid. The two broadcast.
SampleTaps op_cross_taps(Graph *graph, SampleTaps outer, SampleTaps inner, Size inner_size);

// Replaces the axis by one that has an element for each of a vector of positions.
Node *op_sample_axis(Graph *graph, Node *x, int axis, Node *positions, const Sampler *sampler);
// From x[n, sizes..., c], and positions[n, points...] for each of those sizes, to [n, points..., c].
Node *op_sample_points(Graph *graph, Node *x, Node *const *positions, const Sampler *sampler);

#endif
