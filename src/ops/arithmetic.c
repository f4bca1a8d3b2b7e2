// Short compositions of element-wise functions and reductions.
#include "ops/arithmetic.h"

Node *op_scale(Graph *graph, Node *x, double factor) { return op_multiply(graph, x, op_real(graph, factor)); }
Node *op_offset(Graph *graph, Node *x, double addend) { return op_add(graph, x, op_real(graph, addend)); }

Node *op_compare(Graph *graph, Node *x, MapFunction comparison, double value) {
  return x ? op_binary(graph, comparison, x, op_scalar(graph, x->type, value)) : NULL;
}

Node *op_zero_like(Graph *graph, const Node *x) { return x ? op_scalar(graph, x->type, 0) : NULL; }

Node *op_append_axes(Graph *graph, Node *x, int rank) {
  if (!x) return NULL;
  Shape shape = x->shape;
  while (shape.rank < rank) shape_append(&shape, (Dim){1, false});
  return op_reshape(graph, x, shape);
}

Node *op_reduce_axis(Graph *graph, Reduction reduction, Node *x, int64_t axis, bool keep_axis) {
  uint32_t axes;
  if (!x || resolve_axes(&axis, 1, x->shape.rank, &axes) != KILN_OK) return NULL;
  return op_reduce(graph, reduction, x, axes, keep_axis);
}

Node *op_square(Graph *graph, Node *x) { return op_multiply(graph, x, x); }
Node *op_round_half_up(Graph *graph, Node *x) { return op_unary(graph, MAP_FLOOR, op_offset(graph, x, 0.5)); }

// A literal gives all its digits, which a float64 tensor needs.
static bool is_scalar_bound(const Node *bound, double *value) {
  if (!bound || bound->shape.rank != 0 || !is_uniform(bound, value)) return false;
  if (bound->literal) *value = *bound->literal;
  return true;
}

Node *op_clip(Graph *graph, Node *x, Node *low, Node *high) {
  double least, most;
  if (is_scalar_bound(low, &least) && is_scalar_bound(high, &most) && least <= most)
    return op_clamp(graph, x, least, most);
  return op_binary(graph, MAP_MAXIMUM, op_binary(graph, MAP_MINIMUM, x, high), low);
}
