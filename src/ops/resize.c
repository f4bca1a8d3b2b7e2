// Resizing. Nearest and bilinear are an op; every other filter is a constant matrix for the rows and one for the
// columns, filled in by TensorFlow's rules.
#include <math.h>

#include "base/numbers.h"
#include "ops/budget.h"
#include "ops/shared.h"

static kiln_status check_resize(const Node *x, int64_t height, int64_t width) {
  if (!x) return error_status();
  if (x->shape.rank == 4 && x->shape.dims[1] > 0 && x->shape.dims[2] > 0 && height > 0 && width > 0) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "%s cannot be resized to %lldx%lld", shape_text(&x->shape).text, (long long)height,
              (long long)width);
}

Node *op_resize(Graph *graph, Node *x, int64_t height, int64_t width, ResizeAttributes attributes) {
  if (check_resize(x, height, width) != KILN_OK) return NULL;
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

// The weights of the `from` source pixels for result `index`, where `scale` source pixels make one.
typedef struct Weights {
  float *of;
  int64_t from, index;
  float scale;
} Weights;

static float *clipped(const Weights *weights, int64_t pixel) {
  return &weights->of[min64(max64(pixel, 0), weights->from - 1)];
}

static void area_weights(const Weights *w) {
  const float start = (float)w->index * w->scale, end = (float)(w->index + 1) * w->scale;
  if (w->scale == 0) w->of[0] = 1;  // one pixel, with its corners aligned
  for (int64_t pixel = (int64_t)start; (float)pixel < end; pixel++)
    *clipped(w, pixel) += fminf((float)pixel + 1, end) - fmaxf((float)pixel, start);
}

// ResizeBicubic rounds the position to 1/1024 of a pixel, and its older form has a sharper kernel and repeats the edge.
static void bicubic_weights(const Weights *w, bool centred) {
  const float position = centred ? ((float)w->index + 0.5f) * w->scale - 0.5f : (float)w->index * w->scale;
  const double fraction = rintf((position - floorf(position)) * 1024) / 1024;
  for (int tap = -1; tap <= 2; tap++) {
    const int64_t pixel = (int64_t)floorf(position) + tap;
    if (!centred || (pixel >= 0 && pixel < w->from))
      *clipped(w, pixel) += (float)cubic(fabs(tap - fraction), centred ? -0.5 : -0.75);
  }
}

static void filter_weights(const Weights *w, Filter filter, bool antialias) {
  const float centre = ((float)w->index + 0.5f) * w->scale, stretch = antialias ? fmaxf(w->scale, 1) : 1;
  for (int64_t pixel = 0; pixel < w->from; pixel++) {
    const float distance = fabsf(((float)pixel + 0.5f - centre) * (1 / stretch));
    if (distance < filters[filter].radius) w->of[pixel] = (float)filters[filter].weight(distance);
  }
}

static Node *weight_matrix(Graph *graph, int64_t from, int64_t to, Filter filter, Corners corners, bool antialias) {
  void *data;
  Node *matrix = budget_add_constant(graph, KILN_FLOAT32, &SHAPE(to, from), &data);
  const float scale =
      corners == CORNERS_ALIGNED && to > 1 ? (float)(from - 1) / (float)(to - 1) : (float)from / (float)to;
  for (int64_t index = 0; matrix && index < to; index++) {
    const Weights weights = {(float *)data + index * from, from, index, scale};
    if (filter == FILTER_AREA) {
      area_weights(&weights);
    } else if (filter == FILTER_CUBIC && !antialias) {
      bicubic_weights(&weights, corners == CORNERS_HALF_PIXEL);
    } else {
      // ScaleAndTranslate inverts the opposite ratio, and the last bit decides whether a pixel at the radius counts.
      filter_weights(&(Weights){weights.of, from, index, 1 / ((float)to / (float)from)}, filter, antialias);
    }
    float sum = 0;
    for (int64_t pixel = 0; pixel < from; pixel++) sum += weights.of[pixel];
    for (int64_t pixel = 0; pixel < from && sum != 0; pixel++) weights.of[pixel] /= sum;
  }
  return matrix;
}

Node *op_resample(Graph *graph, Node *x, int64_t height, int64_t width, Filter filter, Corners corners,
                  bool antialias) {
  if (check_resize(x, height, width) != KILN_OK) return NULL;
  if (filter == FILTER_TRIANGLE && !antialias)
    return op_resize(graph, x, height, width, (ResizeAttributes){RESIZE_LINEAR, corners});
  Shape shape = x->shape;
  Node *rows = weight_matrix(graph, shape.dims[1], height, filter, corners, antialias);
  Node *columns = rows ? weight_matrix(graph, shape.dims[2], width, filter, corners, antialias) : NULL;
  shape.dims[1] = height;
  return op_matmul(graph, columns, op_reshape(graph, op_matmul(graph, rows, op_merge_axes(graph, x, 2, 4)), shape));
}
