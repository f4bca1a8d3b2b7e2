// Resizing. Nearest and bilinear are an op; every other filter gathers a few rows and then a few columns, and weighs
// them by TensorFlow's rules. A product with a whole matrix of weights would carry one NaN to every pixel.
#include <math.h>

#include "base/numbers.h"
#include "graph/resize.h"
#include "ops/budget.h"
#include "ops/shared.h"

static kiln_status check_resize(SizeTable *sizes, const Node *x, Size height, Size width) {
  if (!x) return error_status();
  const Size extents[] = {x->shape.dims[1], x->shape.dims[2], height, width};
  bool fits = x->shape.rank == 4;
  for (size_t i = 0; i < COUNT_OF(extents); i++) fits &= size_require_at_least(sizes, extents[i], 1);
  if (fits) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "%s cannot be resized to %sx%s", shape_text_in(sizes, &x->shape).text,
              size_text(sizes, height).text, size_text(sizes, width).text);
}

// For the types that the op does not take.
static Node *gather_nearest(Graph *graph, Node *x, int axis, int64_t size, const ResizeAttributes *attributes) {
  if (x && size_is_free(x->shape.dims[axis])) return (void)fail_needs_fixed_size("resizing this type"), NULL;
  void *data;
  Node *indices = x ? budget_add_constant(graph, KILN_INT32, &SHAPE(size), &data) : NULL;
  for (int64_t i = 0; indices && i < size; i++)
    ((int32_t *)data)[i] = resize_taps(attributes, x->shape.dims[axis], size, i).low;
  return op_gather(graph, x, indices, axis, 0);
}

Node *op_resize(Graph *graph, Node *x, int64_t height, int64_t width, ResizeAttributes attributes) {
  if (check_resize(graph->sizes, x, height, width) != KILN_OK) return NULL;
  if (attributes.interpolation == RESIZE_NEAREST && exceeds_float32(x))
    return gather_nearest(graph, gather_nearest(graph, x, 1, height, &attributes), 2, width, &attributes);
  const kiln_type type = attributes.interpolation == RESIZE_NEAREST && !node_is_real(x) ? x->type : KILN_FLOAT32;
  Shape shape = x->shape;
  shape.dims[1] = height;
  shape.dims[2] = width;
  if (shape_equal(&shape, &x->shape)) return op_cast(graph, x, type);
  x = op_cast(graph, x, KILN_FLOAT32);
  return op_cast(
      graph,
      op_node(graph, &(Node){OP_RESIZE, .shape = shape, .as.resize = attributes, .inputs = &x, .input_count = 1}),
      type);
}

// Each kernel takes a distance from 0 up to its radius.
static double cubic(double x, double a) {
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((x - 5) * x + 8) * x * a - 4 * a;
}
static double lanczos(double x, double radius) {
  return x <= 1e-3 ? 1 : radius * sin(M_PI * x) * sin(M_PI * x / radius) / (M_PI * M_PI * x * x);
}
static double triangle(double x) { return 1 - x; }
static double keys(double x) { return cubic(x, -0.5); }
static double lanczos3(double x) { return lanczos(x, 3); }
static double lanczos5(double x) { return lanczos(x, 5); }
static double gaussian(double x) { return exp(-2 * x * x); }
static double mitchell(double x) {
  return x < 1 ? (7.0 / 6 * x - 2) * x * x + 8.0 / 9 : ((-7.0 / 18 * x + 2) * x - 10.0 / 3) * x + 16.0 / 9;
}
static double box(double x) { return x < 0.5 ? 1 : x == 0.5 ? 0.5 : 0; }

static const struct {
  double (*weight)(double distance);
  float radius;
} filters[] = {[FILTER_TRIANGLE] = {triangle, 1},
               [FILTER_CUBIC] = {keys, 2},
               [FILTER_LANCZOS3] = {lanczos3, 3},
               [FILTER_LANCZOS5] = {lanczos5, 5},
               [FILTER_GAUSSIAN] = {gaussian, 1.5f},
               [FILTER_MITCHELL] = {mitchell, 2},
               [FILTER_BOX] = {box, 1}};

// The pixels of an axis that result `index` reads, where `scale` of its `from` pixels make one, and their weights.
// They are the very pixels that TensorFlow reads, even with a weight of zero, so that NaN reaches as far as there.
typedef struct Taps {
  int32_t *pixels;
  float *weights;
  int64_t count, from, index;
  float scale;
} Taps;

// With no room to write to, it only counts.
static void add_tap(Taps *taps, int64_t pixel, double weight) {
  if (taps->pixels) {
    taps->pixels[taps->count] = (int32_t)min64(max64(pixel, 0), taps->from - 1);
    taps->weights[taps->count] = (float)weight;
  }
  taps->count++;
}

static void area_taps(Taps *t) {
  const float start = (float)t->index * t->scale, end = (float)(t->index + 1) * t->scale;
  if (t->scale == 0) add_tap(t, 0, 1);  // one pixel, with its corners aligned
  for (int64_t pixel = (int64_t)start; (float)pixel < end; pixel++)
    add_tap(t, pixel, fminf((float)pixel + 1, end) - fmaxf((float)pixel, start));
}

// ResizeBicubic rounds the position to 1/1024 of a pixel, and its older form has a sharper kernel and repeats the edge.
static void bicubic_taps(Taps *t, bool centred) {
  const float position = centred ? ((float)t->index + 0.5f) * t->scale - 0.5f : (float)t->index * t->scale;
  const double fraction = rintf((position - floorf(position)) * 1024) / 1024;
  for (int tap = -1; tap <= 2; tap++) {
    const int64_t pixel = (int64_t)floorf(position) + tap;
    const bool counts = !centred || (pixel >= 0 && pixel < t->from);
    add_tap(t, pixel, counts ? cubic(fabs(tap - fraction), centred ? -0.5 : -0.75) : 0);
  }
}

static void filter_taps(Taps *t, Filter filter, bool antialias) {
  const float centre = ((float)t->index + 0.5f) * t->scale, stretch = antialias ? fmaxf(t->scale, 1) : 1;
  const float radius = filters[filter].radius;
  const int64_t first = min64(max64((int64_t)ceilf(centre - radius * stretch - 0.5f), 0), t->from - 1);
  const int64_t end = min64(first + 2 * (int64_t)ceilf(radius * stretch) + 1, t->from);
  for (int64_t pixel = first; pixel < end; pixel++) {
    const float distance = fabsf(((float)pixel + 0.5f - centre) * (1 / stretch));
    add_tap(t, pixel, distance < radius ? filters[filter].weight(distance) : 0);
  }
}

typedef struct Resampling {
  Filter filter;
  Corners corners;
  bool antialias;
} Resampling;

static void find_taps(Taps *taps, int64_t to, Resampling how) {
  const int64_t from = taps->from;
  taps->scale =
      how.corners == CORNERS_ALIGNED && to > 1 ? (float)(from - 1) / (float)(to - 1) : (float)from / (float)to;
  if (how.filter == FILTER_AREA) {
    area_taps(taps);
  } else if (how.filter == FILTER_CUBIC && !how.antialias) {
    bicubic_taps(taps, how.corners == CORNERS_HALF_PIXEL);
  } else {
    // ScaleAndTranslate inverts the opposite ratio, and the last bit decides whether a pixel at the radius counts.
    taps->scale = 1 / ((float)to / (float)from);
    filter_taps(taps, how.filter, how.antialias);
  }
}

// Scales the weights to a sum of 1, and fills the row with an index outside the axis, which gathers zeros.
static void finish_taps(const Taps *taps, int64_t room) {
  float sum = 0;
  for (int64_t i = 0; i < taps->count; i++) sum += taps->weights[i];
  for (int64_t i = 0; i < taps->count && sum != 0; i++) taps->weights[i] /= sum;
  for (int64_t i = taps->count; i < room; i++) taps->pixels[i] = -1;
}

// `axis` is 1 for the rows and 2 for the columns.
static Node *resample_axis(Graph *graph, Node *x, int axis, int64_t to, Resampling how) {
  if (!x || budget_spend(graph, (double)to + (double)x->shape.dims[axis]) != KILN_OK) return NULL;
  int64_t most = 1;
  for (int64_t index = 0; index < to; index++) {
    Taps taps = {.from = x->shape.dims[axis], .index = index};
    find_taps(&taps, to, how);
    most = max64(most, taps.count);
  }
  void *pixels, *weights;
  Node *indices = budget_add_constant(graph, KILN_INT32, &SHAPE(to, most), &pixels);
  const Shape shape = axis == 1 ? SHAPE(to, most, 1, 1) : SHAPE(to, most, 1);
  Node *factors = indices ? budget_add_constant(graph, KILN_FLOAT32, &shape, &weights) : NULL;
  for (int64_t index = 0; factors && index < to; index++) {
    Taps taps = {(int32_t *)pixels + index * most, (float *)weights + index * most, 0, x->shape.dims[axis], index};
    find_taps(&taps, to, how);
    finish_taps(&taps, most);
  }
  return op_reduce(graph, REDUCE_SUM, op_multiply(graph, op_gather(graph, x, indices, axis, 0), factors), 2u << axis,
                   false);
}

Node *op_resample(Graph *graph, Node *x, int64_t height, int64_t width, Filter filter, Corners corners,
                  bool antialias) {
  if (check_resize(graph->sizes, x, height, width) != KILN_OK) return NULL;
  if (filter == FILTER_TRIANGLE && !antialias)
    return op_resize(graph, x, height, width, (ResizeAttributes){RESIZE_LINEAR, corners});
  if (shape_has_free_size(&SHAPE(x->shape.dims[1], x->shape.dims[2], height, width)))
    return (void)fail_needs_fixed_size("this kind of resizing"), NULL;
  const Resampling how = {filter, corners, antialias};
  return resample_axis(graph, resample_axis(graph, op_cast(graph, x, KILN_FLOAT32), 1, height, how), 2, width, how);
}
