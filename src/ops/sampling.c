// Interpolation as a gather of each position's neighbours and a weighted sum of them.
#include "ops/sampling.h"

#include <math.h>

#include "ops/arithmetic.h"
#include "ops/axes.h"

static Node *polynomial(Graph *graph, Node *x, const double coefficients[4]) {
  Node *sum = op_real(graph, coefficients[0]);
  for (int i = 1; i < 4; i++) sum = op_offset(graph, op_multiply(graph, sum, x), coefficients[i]);
  return sum;
}

static Node *weigh(Graph *graph, Node *distance, const Sampler *sampler) {
  if (sampler->kernel == KERNEL_LINEAR) return op_relu(graph, op_subtract(graph, op_real(graph, 1), distance));
  const double a = sampler->cubic;
  Node *near = polynomial(graph, distance, (const double[]){a + 2, -(a + 3), 0, 1});
  Node *far = polynomial(graph, distance, (const double[]){a, -5 * a, 8 * a, -4 * a});
  return op_select(graph, op_compare(graph, distance, MAP_LESS_EQUAL, 1), near,
                   op_select(graph, op_compare(graph, distance, MAP_LESS, 2), far, op_real(graph, 0)));
}

// The indices stay reals until the end, since a position may be far outside what an integer holds.
static Node *reflect(Graph *graph, Node *indices, Size size, bool about_edges) {
  SizeTable *sizes = graph->sizes;
  const Size half_period = about_edges ? size : size_subtract(sizes, size, 1);
  Node *period = op_size(graph, size_maximum(sizes, size_multiply(sizes, half_period, 2), 1));
  Node *phase = op_binary(graph, MAP_MODULO, indices, period);
  return op_binary(graph, MAP_MINIMUM, phase, op_offset(graph, op_subtract(graph, period, phase), -about_edges));
}

// The neighbours of each position, as reals.
static Node *neighbours(Graph *graph, Node *positions, const Sampler *sampler) {
  if (sampler->kernel == KERNEL_NEAREST) return op_unary(graph, MAP_ROUND, positions);
  Size reach = sampler->kernel == KERNEL_LINEAR ? 1 : 2;
  if (sampler->shrink) {
    Node *widened = op_unary(graph, MAP_CEIL, op_divide(graph, op_real(graph, (double)reach), sampler->shrink));
    TRY_OR_NULL(known_unbatched_sizes(graph, widened, 1, &reach));
  }
  Node *offsets = op_subtract(graph, op_iota(graph, size_multiply(graph->sizes, reach, 2)),
                              op_size(graph, size_subtract(graph->sizes, reach, 1)));
  return op_add(graph, op_unary(graph, MAP_FLOOR, positions), offsets);
}

SampleTaps op_sample_taps(Graph *graph, Node *positions, Size size, const Sampler *sampler) {
  positions = op_expand_dims(graph, positions, -1);
  Node *wanted = neighbours(graph, positions, sampler), *last = op_size(graph, size_subtract(graph->sizes, size, 1));
  Node *distance = op_unary(graph, MAP_ABS, op_subtract(graph, wanted, positions));
  if (sampler->shrink) distance = op_multiply(graph, distance, sampler->shrink);
  Node *weights = sampler->kernel == KERNEL_NEAREST ? op_real(graph, 1) : weigh(graph, distance, sampler);

  const bool reflects = sampler->border == BORDER_REFLECT_CENTRES || sampler->border == BORDER_REFLECT_EDGES;
  Node *indices = reflects ? reflect(graph, wanted, size, sampler->border == BORDER_REFLECT_EDGES)
                           : op_clip(graph, wanted, op_real(graph, 0), last);
  if (sampler->border == BORDER_ZEROS || sampler->border == BORDER_LEFT_OUT) {
    Node *is_inside = op_binary(graph, MAP_EQUAL, indices, wanted);
    indices = op_select(graph, is_inside, indices, op_real(graph, -1));
    weights = op_select(graph, is_inside, weights, op_real(graph, 0));
  }
  if (sampler->border == BORDER_LEFT_OUT || sampler->shrink)
    weights = op_divide(graph, weights, op_reduce_axis(graph, REDUCE_SUM, weights, -1, true));
  return (SampleTaps){op_as_indices(graph, indices), indices ? op_broadcast(graph, weights, indices->shape) : NULL};
}

static Node *merge_last_two(Graph *graph, Node *x) {
  return x ? op_merge_axes(graph, x, x->shape.rank - 2, x->shape.rank) : NULL;
}

SampleTaps op_cross_taps(Graph *graph, SampleTaps outer, SampleTaps inner, Size inner_size) {
  Node *rows = op_expand_dims(graph, outer.indices, -1), *columns = op_expand_dims(graph, inner.indices, -2);
  Node *is_unread = op_compare(graph, op_binary(graph, MAP_MINIMUM, rows, columns), MAP_LESS, 0);
  Node *flat = op_add(graph, op_multiply(graph, rows, op_size(graph, inner_size)), columns);
  Node *weights =
      op_multiply(graph, op_expand_dims(graph, outer.weights, -1), op_expand_dims(graph, inner.weights, -2));
  return (SampleTaps){merge_last_two(graph, op_select(graph, is_unread, op_scalar(graph, KILN_INT32, -1), flat)),
                      merge_last_two(graph, weights)};
}

Node *op_sample_axis(Graph *graph, Node *x, int axis, Node *positions, const Sampler *sampler) {
  Size size;
  TRY_OR_NULL(axis_size(x, axis, &size));
  const SampleTaps taps = op_sample_taps(graph, positions, size, sampler);
  if (sampler->kernel == KERNEL_NEAREST) return op_gather(graph, x, op_squeeze(graph, taps.indices, -1), axis, 0);
  Node *weights = op_append_axes(graph, taps.weights, x->shape.rank - axis + 1);
  return op_reduce_axis(graph, REDUCE_SUM, op_multiply(graph, op_gather(graph, x, taps.indices, axis, 0), weights),
                        axis + 1, false);
}

Node *op_sample_points(Graph *graph, Node *x, Node *const *positions, const Sampler *sampler) {
  TRY_OR_NULL(require_rank(x, 3, MAX_RANK));
  const int axes = x->shape.rank - 2;
  SampleTaps taps = op_sample_taps(graph, positions[0], x->shape.dims[1], sampler);
  for (int i = 1; i < axes; i++) {
    const Size size = x->shape.dims[1 + i];
    taps = op_cross_taps(graph, taps, op_sample_taps(graph, positions[i], size, sampler), size);
  }
  Node *values = op_gather(graph, op_merge_axes(graph, x, 1, 1 + axes), taps.indices, 1, 1);
  if (sampler->kernel == KERNEL_NEAREST) return op_squeeze(graph, values, -2);
  return op_reduce_axis(graph, REDUCE_SUM, op_multiply(graph, values, op_expand_dims(graph, taps.weights, -1)), -2,
                        false);
}
