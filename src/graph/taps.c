// The filters of TensorFlow's resizing, in its own float arithmetic.
#include "graph/taps.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "graph/resize.h"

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
  int64_t room, count, from, index;
  float scale;
} Taps;

// Past its room, it only counts.
static void add_tap(Taps *taps, int64_t pixel, double weight) {
  if (taps->count < taps->room) {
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

static void find_taps(Taps *taps, int64_t to, const TapsAttributes *how) {
  const int64_t from = taps->from;
  taps->scale =
      how->corners == CORNERS_ALIGNED && to > 1 ? (float)(from - 1) / (float)(to - 1) : (float)from / (float)to;
  if (how->filter == FILTER_NEAREST) {
    add_tap(taps, resize_taps(&(ResizeAttributes){RESIZE_NEAREST, how->corners}, from, to, taps->index).low, 1);
  } else if (how->filter == FILTER_AREA) {
    area_taps(taps);
  } else if (how->filter == FILTER_CUBIC && !how->antialias) {
    bicubic_taps(taps, how->corners == CORNERS_HALF_PIXEL);
  } else {
    // ScaleAndTranslate inverts the opposite ratio, and the last bit decides whether a pixel at the radius counts.
    taps->scale = 1 / ((float)to / (float)from);
    filter_taps(taps, how->filter, how->antialias);
  }
}

// Scales the weights to a sum of 1, and fills the row with an index outside the axis, which gathers zeros.
static void finish_taps(const Taps *taps) {
  float sum = 0;
  for (int64_t i = 0; i < taps->count; i++) sum += taps->weights[i];
  for (int64_t i = 0; i < taps->count && sum != 0; i++) taps->weights[i] /= sum;
  for (int64_t i = taps->count; i < taps->room; i++) taps->pixels[i] = -1, taps->weights[i] = 0;
}

static int64_t count_taps(const TapsAttributes *how, int64_t to) {
  int64_t most = 1;
  for (int64_t index = 0; index < to; index++) {
    Taps taps = {.from = how->from, .index = index};
    find_taps(&taps, to, how);
    most = max64(most, taps.count);
  }
  return most;
}

// The bounds for free sizes leave a pixel to spare wherever the rounding of floats may add one.
Size taps_room(SizeTable *sizes, const TapsAttributes *how, Size to) {
  const Size from = how->from;
  if (!size_is_free(from) && !size_is_free(to)) return count_taps(how, to);
  if (how->filter == FILTER_NEAREST) return 1;
  if (how->filter == FILTER_CUBIC && !how->antialias) return 4;
  if (how->filter == FILTER_AREA) {
    const Size steps = size_maximum(sizes, size_subtract(sizes, to, how->corners == CORNERS_ALIGNED), 1);
    return size_add(sizes, size_floor_divide(sizes, from, steps), 3);
  }
  const float radius = filters[how->filter].radius;
  if (!how->antialias) return 2 * (int64_t)ceilf(radius) + 1;
  const Size reach = size_multiply(sizes, size_maximum(sizes, from, to), (int64_t)ceilf(radius));
  return size_minimum(sizes, from, size_add(sizes, size_multiply(sizes, size_floor_divide(sizes, reach, to), 2), 5));
}

kiln_status taps_fill(const Node *node, void *elements) {
  const TapsAttributes *how = &node->as.taps;
  const int64_t to = node->shape.dims[0], room = node->shape.dims[1];
  int32_t *pixels = HEAP_NEW(int32_t, room);
  float *weights = pixels ? HEAP_NEW(float, room) : NULL;
  kiln_status status = weights ? KILN_OK : error_status();
  for (int64_t index = 0; status == KILN_OK && index < to; index++) {
    Taps taps = {pixels, weights, room, 0, how->from, index};
    find_taps(&taps, to, how);
    if (taps.count > room) {
      status = fail(KILN_ERROR_FORMAT, "a resize has too little room for its taps");
      break;
    }
    finish_taps(&taps);
    for (int64_t i = 0; i < room; i++)
      node_store(node, &(double){how->gives_weights ? (double)weights[i] : (double)pixels[i]},
                 (size_t)(index * room + i), 1, elements);
  }
  free(weights);
  free(pixels);
  return status;
}
