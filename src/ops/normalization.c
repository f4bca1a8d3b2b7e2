// Batch, group, RMS, L2 and local response normalisation.
#include "ops/normalization.h"

#include "base/limits.h"
#include "base/numbers.h"
#include "ops/arithmetic.h"

static Node *inverse_root(Graph *graph, Node *x, double epsilon) {
  return op_unary(graph, MAP_RSQRT, op_offset(graph, x, epsilon));
}

Moments op_moments(Graph *graph, Node *x, uint32_t axes, bool keep_axes) {
  Node *mean = op_reduce(graph, REDUCE_MEAN, x, axes, true);
  Node *variance = op_reduce(graph, REDUCE_MEAN, op_square(graph, op_subtract(graph, x, mean)), axes, keep_axes);
  return (Moments){variance ? op_reshape(graph, mean, variance->shape) : NULL, variance};
}

Node *op_batch_norm(Graph *graph, Node *x, Moments moments, double epsilon, Node *scale, Node *offset) {
  Node *factor = op_multiply(graph, scale, inverse_root(graph, moments.variance, epsilon));
  // A mean that comes from the data may be far larger than the spread around it, so it is taken off first.
  if (moments.mean && moments.mean->op != OP_CONSTANT)
    return op_add(graph, op_multiply(graph, op_subtract(graph, x, moments.mean), factor), offset);
  Node *shift = op_subtract(graph, offset, op_multiply(graph, moments.mean, factor));
  return op_add(graph, op_multiply(graph, x, factor), shift);
}

Node *op_group_norm(Graph *graph, Node *x, int64_t axis, int64_t groups, double epsilon) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  const int64_t channels = x->shape.dims[at];
  if (size_is_free(channels)) return (void)fail_needs_fixed_size("the axis that is divided into groups"), NULL;
  if (groups < 1 || channels % groups)
    return fail_null(KILN_ERROR_SHAPE, "%lld channels do not make %lld groups", (long long)channels, (long long)groups);
  Shape grouped = SCALAR_SHAPE;
  for (int i = 0; i < x->shape.rank; i++) {
    if (i == at) shape_append(&grouped, (Dim){groups});
    shape_append(&grouped, i == at ? (Dim){channels / groups} : shape_dim(&x->shape, i));
  }
  const uint32_t within_group = ((1u << grouped.rank) - 2) & ~(1u << at);
  return op_reshape(graph, op_normalize(graph, op_reshape(graph, x, grouped), within_group, epsilon), x->shape);
}

Node *op_rms_norm(Graph *graph, Node *x, uint32_t axes, double epsilon) {
  Node *mean_square = op_reduce(graph, REDUCE_MEAN, op_square(graph, x), axes, true);
  return op_multiply(graph, x, inverse_root(graph, mean_square, epsilon));
}

Node *op_l2_normalize(Graph *graph, Node *x, uint32_t axes, double epsilon) {
  Node *squares = op_reduce(graph, REDUCE_SUM, op_square(graph, x), axes, true);
  return op_multiply(graph, x,
                     op_unary(graph, MAP_RSQRT, op_binary(graph, MAP_MAXIMUM, squares, op_real(graph, epsilon))));
}

Node *op_local_response_norm(Graph *graph, Node *x, int64_t radius, double bias, double alpha, double beta) {
  int last;
  if (!x || resolve_axis(-1, x->shape.rank, &last) != KILN_OK) return NULL;
  const int64_t channels = x->shape.dims[last];
  radius = max64(size_is_free(channels) ? min64(radius, INT32_MAX) : min64(radius, channels - 1), 0);
  if (2 * radius >= LIMIT_UNROLLED_STEPS)
    return fail_null(KILN_ERROR_LIMIT, "its window is over the limit of %d channels", LIMIT_UNROLLED_STEPS);
  int64_t padding[MAX_RANK] = {0};
  padding[last] = radius;
  Node *squares = op_pad(graph, op_square(graph, x), padding, padding, PAD_CONSTANT, 0);
  Node *sum = op_slice(graph, squares, last, 0, channels);
  for (int64_t i = 1; sum && i <= 2 * radius; i++)
    sum = op_add(graph, sum, op_slice(graph, squares, last, i, channels));
  Node *base = op_offset(graph, op_scale(graph, sum, alpha), bias);
  return op_multiply(graph, x, op_binary(graph, MAP_POWER, base, op_real(graph, -beta)));
}
