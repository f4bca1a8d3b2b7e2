// Questions about a tensor's axes, and indexing along one of them. These follow the conventions of ops.h.
#ifndef KILN_OPS_AXES_H
#define KILN_OPS_AXES_H

#include "ops/ops.h"

// These accept NULL, and fail.
kiln_status require_rank(const Node *x, int least, int most);
// The size of an axis that must not be the batch, and of one that must not be free either.
kiln_status axis_size(const Node *x, int64_t axis, Size *size);
kiln_status fixed_axis_size(const Node *x, int64_t axis, int64_t *size);
// A known operand with exactly `count` elements, of at most 2 * MAX_RANK, which may depend on free sizes but not on the
// batch.
kiln_status known_unbatched_sizes(Graph *graph, const Node *node, int count, Size *sizes);

// The axis becomes two, of which one has `size`. Where that may not divide it, the reshape makes it a rule.
Node *op_split_axis(Graph *graph, Node *x, int axis, int64_t size, bool size_is_outer);
// int32 0, 1, 2... along that axis of x, with size 1 on the axes after it.
Node *op_positions(Graph *graph, const Node *x, int64_t axis);
// Pools the axis to `count` windows, of which the i-th reaches from floor(i * size / count) to ceil((i + 1) * size /
// count). The reduction is REDUCE_MEAN or REDUCE_MAX.
Node *op_adaptive_pool(Graph *graph, Reduction reduction, Node *x, int axis, int64_t count);

// As np.take_along_axis, except that the indices may be shorter than x on the other axes, and do not broadcast.
// `only_if` is as in checked.h.
Node *op_take_along(Graph *graph, Node *x, Node *indices, int64_t axis, Node *only_if);
// The coordinates in x of such indices, along a new last axis, as op_scatter_nd takes them.
Node *op_coordinates_along(Graph *graph, Node *indices, int axis);
// Reverses the first `lengths[i]` steps of each sequence i. The lengths must lie from 0 to the number of steps.
Node *op_reverse_sequences(Graph *graph, Node *x, Node *lengths, int batch_axis, int time_axis);

#endif
