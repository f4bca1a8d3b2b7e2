// Maps that scale or shift a tensor by constants, and the same change made to a product's weights.
#ifndef KILN_PASSES_AFFINE_H
#define KILN_PASSES_AFFINE_H

#include "graph/convolution.h"
#include "ops/ops.h"

// Gives the tensor that the node adds to, subtracts, negates, multiplies or divides by finite constants; else NULL.
// A sum that rounds (see node_jumps) does not count. The constant goes to `constant`, which is NULL for a negation.
Node *affine_operand(const Node *node, const Node **constant);

// x * scale + shift, with constants. Either may be NULL, for 1 and 0.
typedef struct Affine {
  Node *scale, *shift;
} Affine;

// Of a node that has an affine_operand.
kiln_status affine_of(Graph *graph, const Node *node, Affine *affine);

// A kernel is a matrix with a column for each filter. This is the input channel that one of its weights multiplies.
static inline int32_t kernel_channel(const Convolution *c, int64_t row, int32_t filter) {
  const int32_t depth = c->channels / c->groups;
  return filter / (c->filters / c->groups) * depth + (int32_t)(row % depth);
}
static inline int64_t kernel_rows(const Convolution *c) {
  return c->filters ? node_elements(c->kernel) / c->filters : 0;
}

// Sets each filter's largest magnitude.
void kernel_peaks(const Convolution *c, float *peaks);

// A new float32 kernel, whose weights are multiplied by a factor for their input channel and one for their filter.
// Either may be NULL.
Node *kernel_scaled(Graph *graph, const Convolution *c, const float *by_channel, const float *by_filter);

#endif
