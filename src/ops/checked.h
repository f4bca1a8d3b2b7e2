// Operands for which TensorFlow raises an error. A known one fails the build, and any other the run (CHECK_INDEX).
//
// Kiln also computes the branches and the turns of a loop that TensorFlow would skip, where an operand may be anything.
// So each function takes `only_if`, a scalar that says whether the op really runs. NULL stands for always.
#ifndef KILN_OPS_CHECKED_H
#define KILN_OPS_CHECKED_H

#include "ops/ops.h"

// Narrows `*only_if` to where the condition, a scalar, holds too.
kiln_status only_if_also(Graph *graph, Node **only_if, Node *condition);

// op_gather, for indices that must lie inside the axis.
Node *op_look_up(Graph *graph, Node *x, Node *indices, int64_t axis, int64_t batch_axes, Node *only_if);
// Counts a negative index from the end, once.
Node *op_from_start(Graph *graph, Node *indices, Size size);

// These give their operand back, and check it on the way.
// That every element of `holds` is true; the two shapes need not be alike. A condition on free sizes alone becomes a
// rule that each run's sizes are held to, and costs nothing.
Node *op_checked(Graph *graph, Node *operand, Node *holds, Checked kind, Node *only_if);
// Indices, as int32, that must lie from `least` to below `end`.
Node *op_checked_indices(Graph *graph, Node *indices, int32_t least, Node *end, Node *only_if);
// Coordinates in the leading axes of x, as op_gather_nd and op_scatter_nd take them.
Node *op_checked_coordinates(Graph *graph, const Node *x, Node *coordinates, Node *only_if);
// The second operand of `function`, which for integers must not be a divisor of zero or a negative exponent.
Node *op_checked_divisor(Graph *graph, MapFunction function, Node *x, Node *y, Node *only_if);

// A condition for op_checked, with one element for each sample.
Node *op_is_all_finite(Graph *graph, Node *x);

#endif
