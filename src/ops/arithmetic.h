// Short compositions of the functions in ops.h, whose conventions they follow.
#ifndef KILN_OPS_ARITHMETIC_H
#define KILN_OPS_ARITHMETIC_H

#include "ops/ops.h"

Node *op_scale(Graph *graph, Node *x, double factor);
Node *op_offset(Graph *graph, Node *x, double addend);
Node *op_square(Graph *graph, Node *x);
Node *op_compare(Graph *graph, Node *x, MapFunction comparison, double value);  // the value takes the type of x
Node *op_zero_like(Graph *graph, const Node *x);                                // a scalar of the same type
// op_clamp for bounds that are tensors. Where they cross, the lower one wins.
Node *op_clip(Graph *graph, Node *x, Node *low, Node *high);
Node *op_round_half_up(Graph *graph, Node *x);
// Puts axes of size 1 at the end, up to that rank, so that x broadcasts along leading axes.
Node *op_append_axes(Graph *graph, Node *x, int rank);
Node *op_reduce_axis(Graph *graph, Reduction reduction, Node *x, int64_t axis, bool keep_axis);

#endif
