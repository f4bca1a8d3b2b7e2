// Results whose size depends on the data. They follow the conventions of ops.h.
//
// Each is computed at a fixed size, with padding, and is then sliced to a count (graph/sizes.h). From there on a count
// is a free size like any other, except that it may be 0: op_shape_of, op_full, op_iota, op_pad and the rest take it.
#ifndef KILN_OPS_COUNTS_H
#define KILN_OPS_COUNTS_H

#include "ops/ops.h"

// ---- Counts (counts.c)

// The value of an integer tensor of one element as a size, brought into the range from 0 to `bound`, which may be
// NO_BOUND. It makes a count only if the value depends on the data, and equal computations give the same count.
// On failure it gives SIZE_UNKNOWN, with the error recorded.
Size op_count(Graph *graph, Node *value, Size bound);
// The first `count` indices of the axis, or all of them if it has fewer.
Node *op_take_first(Graph *graph, Node *x, int64_t axis, Node *count);
// A start or a stop of a subscript with that step along an axis of that size. It may depend on the data.
kiln_status computed_slice_bound(Graph *graph, Node *value, Size size, int64_t step, Dim *bound);
// Nodes broadcast only a size that is always 1. This repeats x along each axis whose size depends on the data and turns
// out to be 1, so that it has the size that `to` has there. Any other size must be that one already, or the run fails.
Node *op_broadcast_counts(Graph *graph, Node *x, const Shape *to);
// The same for operands of one rank, which are brought to each other's sizes.
kiln_status broadcast_counts_together(Graph *graph, Node **operands, int count);

// ---- Sizes that a model computes (computed_sizes.c)

// As known_sizes and known_shape, except that a number which depends on the data becomes a count, or the difference of
// two if it may be negative.
kiln_status computed_sizes(Graph *graph, Node *node, Dim *sizes, int capacity, int *count);
kiln_status computed_shape(Graph *graph, Node *node, Shape *shape);
// One element of the flattened tensor, as a scalar. It is known if it can be, even though other elements are not.
Node *op_element(Graph *graph, Node *x, int64_t index);
// For a size that may be -1 at run time, which then stands for `rest`.
Size size_or_rest(SizeTable *sizes, Size size, Size rest);

// ---- Masks (masks.c). A mask of any type is true where it is not zero.

// OP_COMPACT: the int32 positions along the last axis that are true, in order, and then -1.
Node *op_compact(Graph *graph, Node *mask);
// The int32 positions of the true elements in the flattened mask, as [count].
Node *op_flat_nonzero(Graph *graph, Node *mask);
// Their int32 coordinates, as [count, rank]. That is tf.where's form, and the transpose of ONNX's NonZero.
Node *op_nonzero(Graph *graph, Node *mask);
// As tf.boolean_mask: the mask covers the axes of x from `axis` on, and those become one of the kept elements.
Node *op_boolean_mask(Graph *graph, Node *x, Node *mask, int64_t axis);

// Of a vector. The distinct values are in the order in which they first occur, or in ascending order if `sorted`.
typedef struct Unique {
  Node *values;
  Node *firsts;       // int32: where each value first occurs
  Node *inverse;      // int32: for each element, which of the values it is
  Node *occurrences;  // int32: how often each value occurs
} Unique;
kiln_status op_unique(Graph *graph, Node *x, bool sorted, Unique *unique);

#endif
