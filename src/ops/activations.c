// Composite activations.
#include "ops/activations.h"

#include <math.h>

#include "ops/arithmetic.h"

Node *op_selu(Graph *graph, Node *x) { return op_activate_with(graph, MAP_ELU, SELU_ALPHA, SELU_SCALE, x); }

Node *op_celu(Graph *graph, Node *x, double alpha) {
  Node *divisor = op_real(graph, alpha);
  if (alpha > 0) return op_activate_with(graph, MAP_ELU, 1, alpha, op_divide(graph, x, divisor));
  Node *below = op_unary(graph, MAP_EXPM1, op_divide(graph, op_clamp(graph, x, -INFINITY, 0), divisor));
  return op_add(graph, op_relu(graph, x), op_scale(graph, below, alpha));
}

Node *op_softsign(Graph *graph, Node *x) {
  return op_divide(graph, x, op_offset(graph, op_unary(graph, MAP_ABS, x), 1));
}

Node *op_mish(Graph *graph, Node *x) {
  return op_multiply(graph, x, op_unary(graph, MAP_TANH, op_unary(graph, MAP_SOFTPLUS, x)));
}

Node *op_log_sigmoid(Graph *graph, Node *x) {
  return op_unary(graph, MAP_NEGATE, op_unary(graph, MAP_SOFTPLUS, op_unary(graph, MAP_NEGATE, x)));
}

Node *op_squareplus(Graph *graph, Node *x, Node *b) {
  Node *root = op_unary(graph, MAP_SQRT, op_add(graph, op_square(graph, x), b));
  return op_scale(graph, op_add(graph, x, root), 0.5);
}

Node *op_sparse_plus(Graph *graph, Node *x) {
  Node *ramp = op_activate(graph, (Map){MAP_HARD_SIGMOID, 0.5, 0.5}, x);
  return op_add(graph, op_square(graph, ramp), op_relu(graph, op_subtract(graph, x, op_real(graph, 1))));
}

Node *op_tanh_shrink(Graph *graph, Node *x) { return op_subtract(graph, x, op_unary(graph, MAP_TANH, x)); }

// The threshold takes its type first, since a literal that is negated loses its further digits.
Node *op_soft_shrink(Graph *graph, Node *x, Node *threshold) {
  if (!(x = op_as_real(graph, x))) return NULL;
  threshold = op_cast(graph, threshold, x->type);
  return op_subtract(graph, x, op_clip(graph, x, op_unary(graph, MAP_NEGATE, threshold), threshold));
}

Node *op_hard_shrink(Graph *graph, Node *x, Node *threshold) {
  return op_select(graph, op_binary(graph, MAP_LESS, threshold, op_unary(graph, MAP_ABS, x)), x, op_real(graph, 0));
}

Node *op_threshold(Graph *graph, Node *x, Node *threshold, Node *otherwise) {
  return op_select(graph, op_binary(graph, MAP_LESS, threshold, x), x, otherwise);
}

Node *op_general_relu(Graph *graph, Node *x, double alpha, double threshold, Node *top) {
  if (!top) return NULL;
  double limit;
  const bool is_unbounded = is_uniform(top, &limit) && limit == INFINITY;
  if (alpha != 0 && threshold == 0 && is_unbounded) return op_activate_with(graph, MAP_LEAKY_RELU, alpha, 0, x);
  Node *y = threshold != 0 ? op_threshold(graph, x, op_real(graph, threshold), op_real(graph, 0)) : x;
  if (threshold == 0 || !is_unbounded) y = op_clip(graph, y, op_real(graph, 0), top);
  if (alpha == 0) return y;
  Node *below = op_clamp(graph, op_subtract(graph, x, op_real(graph, threshold)), -INFINITY, 0);
  return op_add(graph, y, op_scale(graph, below, alpha));
}

Node *op_glu(Graph *graph, Node *x, int64_t axis) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  if (size_is_free(x->shape.dims[at])) return (void)fail_needs_fixed_size("the axis that a GLU halves"), NULL;
  const int64_t half = x->shape.dims[at] / 2;
  if (shape_is_batched(&x->shape, at)) {
    fail_needs_fixed_batch("a GLU along the batch");
    return NULL;
  }
  if (x->shape.dims[at] % 2)
    return fail_null(KILN_ERROR_SHAPE, "a GLU cannot halve axis %d of %s", at, shape_text(&x->shape).text);
  return op_multiply(graph, op_slice(graph, x, at, 0, half),
                     op_unary(graph, MAP_SIGMOID, op_slice(graph, x, at, half, half)));
}

// The threshold is the greatest (sum of the k largest - 1) / k.
Node *op_sparsemax(Graph *graph, Node *x) {
  if (!x) return NULL;
  const int64_t count = shape_last(&x->shape);
  Node *sorted = op_gather(graph, x, op_top_k(graph, x, count), -1, x->shape.rank - 1);
  Node *excess = op_subtract(graph, op_scan(graph, REDUCE_SUM, sorted, -1, false, false), op_real(graph, 1));
  Node *k = op_offset(graph, op_iota(graph, count), 1);
  return op_relu(graph,
                 op_subtract(graph, x, op_reduce_axis(graph, REDUCE_MAX, op_divide(graph, excess, k), -1, true)));
}
