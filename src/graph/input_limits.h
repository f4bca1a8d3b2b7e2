// The limits that reduced precision puts on a graph's inputs (InputAttributes), and their test on the host.
#ifndef KILN_GRAPH_INPUT_LIMITS_H
#define KILN_GRAPH_INPUT_LIMITS_H

#include "graph/node.h"

static inline bool input_has_range(const Node *node) {
  return node->op == OP_INPUT && node->as.input.low < node->as.input.high;
}
static inline bool input_has_least_peak(const Node *node) {
  return node->op == OP_INPUT && node->type == KILN_FLOAT32 && node->as.input.least_peak > 0;
}

// The first axis of the elements that share a peak. The one before it, if there is one, is usually the batch.
static inline int input_sample_axis(const Node *input) { return input->shape.rank > 1; }

// `values` are `count` of the input's elements, from number `first` on.
bool input_leaves_range(const Node *input, const void *values, size_t first, size_t count);
// All of its elements, with its sizes and its batch fixed.
bool input_underflows(const Node *input, const float *values);

#endif
