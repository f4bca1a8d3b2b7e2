// RoIAlign. A sample up to one pixel outside the image reads its edge, and one further out counts as zero.
#include "ops/regions.h"

#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/sampling.h"

// The bins of every region along one axis, as [regions, bins, 1] and [regions, 1, 1].
typedef struct Bins {
  Node *start, *extent;
  Size pixels;
} Bins;

static Bins bins_along(Graph *graph, const Node *x, Node *corners, int axis, const RegionAlign *align) {
  Node *ends = op_index(graph, corners, 2, axis);
  Node *first = op_append_axes(graph, op_index(graph, ends, 1, 0), 3);
  Node *span = op_subtract(graph, op_append_axes(graph, op_index(graph, ends, 1, 1), 3), first);
  span = op_binary(graph, MAP_MAXIMUM, span, op_real(graph, align->least_extent));
  Node *extent = op_divide(graph, span, op_real(graph, (double)align->bins[axis]));
  Node *steps = op_append_axes(graph, op_iota(graph, align->bins[axis]), 2);
  return (Bins){op_add(graph, first, op_multiply(graph, steps, extent)), extent, x->shape.dims[1 + axis]};
}

static Node *sample_at(Graph *graph, Bins bins, Node *sample, Node *samples) {
  return op_add(graph, bins.start,
                op_divide(graph, op_multiply(graph, op_offset(graph, sample, 0.5), bins.extent), samples));
}

static Node *lies_within(Graph *graph, Node *x, double low, Node *high) {
  return op_binary(graph, MAP_EQUAL, op_clip(graph, x, op_real(graph, low), high), x);
}

// As [regions, bins, 2 * samples].
static SampleTaps fixed_taps(Graph *graph, Bins bins, int64_t samples) {
  Node *positions = sample_at(graph, bins, op_iota(graph, samples), op_real(graph, (double)samples));
  Node *counts = op_expand_dims(graph, lies_within(graph, positions, -1, op_size(graph, bins.pixels)), -1);
  positions = op_clip(graph, positions, op_real(graph, 0), op_size(graph, size_subtract(graph->sizes, bins.pixels, 1)));
  const SampleTaps taps = op_sample_taps(graph, positions, bins.pixels, &(Sampler){KERNEL_LINEAR, BORDER_EDGE});
  return (SampleTaps){op_merge_axes(graph, taps.indices, 2, 4),
                      op_merge_axes(graph, op_select(graph, counts, taps.weights, op_real(graph, 0)), 2, 4)};
}

static SampleTaps with_axis(Graph *graph, SampleTaps taps, int axis) {
  return (SampleTaps){op_expand_dims(graph, taps.indices, axis), op_expand_dims(graph, taps.weights, axis)};
}

static Node *align_by_gather(Graph *graph, Node *x, Bins rows, Bins columns, Node *images, const RegionAlign *align) {
  SampleTaps down = fixed_taps(graph, rows, align->samples);
  down.indices = op_add(graph, down.indices, op_multiply(graph, images, op_size(graph, rows.pixels)));
  const SampleTaps taps =
      op_cross_taps(graph, with_axis(graph, down, 2), with_axis(graph, fixed_taps(graph, columns, align->samples), 1),
                    columns.pixels);
  Node *terms = op_multiply(graph, op_gather(graph, op_merge_axes(graph, x, 0, 3), taps.indices, 0, 0),
                            op_expand_dims(graph, taps.weights, -1));
  if (align->takes_maximum) return op_reduce_axis(graph, REDUCE_MAX, terms, 3, false);
  return op_scale(graph, op_reduce_axis(graph, REDUCE_SUM, terms, 3, false),
                  1 / ((double)align->samples * (double)align->samples));
}

// The weight of each pixel in each bin, as [regions, bins, pixels]. However many samples a bin has, they lie more than
// half a pixel apart, so only a few reach any one pixel.
static Node *adaptive_weights(Graph *graph, Bins bins) {
  enum { SAMPLES_NEAR_A_PIXEL = 6 };
  Node *zero = op_real(graph, 0), *pixels = op_append_axes(graph, op_iota(graph, bins.pixels), 2);
  bins.start = op_expand_dims(graph, bins.start, -1);
  bins.extent = op_expand_dims(graph, bins.extent, -1);
  Node *samples = op_unary(graph, MAP_CEIL, bins.extent);
  Node *reach = op_subtract(graph, op_offset(graph, pixels, -1), bins.start);
  Node *first = op_offset(graph, op_divide(graph, op_multiply(graph, reach, samples), bins.extent), -0.5);
  Node *sample = op_add(graph, op_relu(graph, op_unary(graph, MAP_FLOOR, first)), op_iota(graph, SAMPLES_NEAR_A_PIXEL));
  Node *position = sample_at(graph, bins, sample, samples);
  Node *counts = op_binary(graph, MAP_MINIMUM, op_binary(graph, MAP_LESS, sample, samples),
                           lies_within(graph, position, -1, op_size(graph, bins.pixels)));
  position = op_clip(graph, position, zero, op_size(graph, size_subtract(graph->sizes, bins.pixels, 1)));
  Node *nearness =
      op_subtract(graph, op_real(graph, 1), op_unary(graph, MAP_ABS, op_subtract(graph, position, pixels)));
  Node *weights = op_select(graph, counts, op_divide(graph, op_relu(graph, nearness), samples), zero);
  return op_reduce_axis(graph, REDUCE_SUM, weights, -1, false);
}

// A gather would need a bound on the samples, which only the data has. But a mean is separable, so it is two GEMMs.
static Node *align_by_products(Graph *graph, Node *x, Bins rows, Bins columns, Node *images) {
  Node *is_image = op_binary(graph, MAP_EQUAL, op_expand_dims(graph, images, -1),
                             op_append_axes(graph, op_iota(graph, x->shape.dims[0]), 2));
  Node *down = op_select(graph, is_image, op_expand_dims(graph, adaptive_weights(graph, rows), 2), op_real(graph, 0));
  Node *strips =
      op_matmul(graph, op_merge_axes(graph, down, 2, 4), op_merge_axes(graph, op_merge_axes(graph, x, 2, 4), 0, 2));
  return op_matmul(graph, op_expand_dims(graph, adaptive_weights(graph, columns), 1),
                   op_split_axis(graph, strips, 2, x->shape.dims[3], false));
}

Node *op_align_regions(Graph *graph, Node *x, Node *corners, Node *images, const RegionAlign *align) {
  TRY_OR_NULL(require_rank(x, 4, 4));
  TRY_OR_NULL(axis_size(x, 0, &(Size){0}));
  if (align->bins[0] < 1 || align->bins[1] < 1 || align->samples < 0)
    return fail_null(KILN_ERROR_SHAPE, "its bins must be positive, and its samples not negative");
  if (align->takes_maximum && !align->samples)
    return fail_null(KILN_ERROR_UNSUPPORTED, "a maximum needs a fixed number of samples in each bin");
  const Bins rows = bins_along(graph, x, corners, 0, align), columns = bins_along(graph, x, corners, 1, align);
  images = op_append_axes(graph, op_as_indices(graph, images), 3);
  return align->samples ? align_by_gather(graph, x, rows, columns, images, align)
                        : align_by_products(graph, x, rows, columns, images);
}
