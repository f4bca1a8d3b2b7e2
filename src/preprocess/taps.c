// The resize modes. Each is a window of source pixels for an output position, and a weight for each of them.
#include "preprocess/taps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// The pixels from `start` up to `end`, before they are clipped to the source. Pixel j weighs shape((j - centre) *
// zoom), and the weights are then scaled to a sum of 1.
typedef struct Window {
  int64_t start, end;
  double centre, zoom;
} Window;

typedef struct Position {
  int32_t index;
  double step;     // source pixels to an output pixel
  double stepped;  // (index + 0.5) * step, summed up step by step
  Axis axis;
} Position;

static int64_t whole_below(double x) { return (int64_t)x - (x < (double)(int64_t)x); }

// Pillow widens its filter when it shrinks, so that every source pixel counts.
static Window pillow_window(Position at, double radius) {
  const double centre = (at.index + 0.5) * at.step, width = at.step > 1 ? at.step : 1;
  return (Window){(int64_t)(centre - radius * width + 0.5), (int64_t)(centre + radius * width + 0.5), centre - 0.5,
                  1 / width};
}

static Window pillow_bilinear(Position at) { return pillow_window(at, 1); }
static Window pillow_bicubic(Position at) { return pillow_window(at, 2); }

// Pillow's running sum decides the positions that fall exactly between two pixels.
static Window pillow_nearest(Position at) { return (Window){(int64_t)at.stepped, (int64_t)at.stepped + 1}; }

static Window two_neighbours(double centre) {
  return (Window){whole_below(centre), whole_below(centre) + 2, centre, 1};
}

static Window half_pixel_linear(Position at) { return two_neighbours((at.index + 0.5) * at.step - 0.5); }

// When it enlarges, OpenCV blends two neighbours, by how far the output pixel reaches into the second.
static Window opencv_area(Position at) {
  const double zoom = (double)at.axis.to / at.axis.from, step = 1 / zoom, start = at.index * step;
  if (!at.axis.enlarging) return (Window){(int64_t)start, -whole_below(-start - step), start + step / 2 - 0.5, zoom};
  const float reach = (float)(at.index + 1 - (double)((int64_t)start + 1) * zoom);
  return two_neighbours((double)(int64_t)start + (reach > 0 ? reach - floorf(reach) : 0));
}

static double triangle(double x, double zoom) {
  (void)zoom;
  return fabs(x) < 1 ? 1 - fabs(x) : 0;
}

// Keys's cubic with a = -0.5.
static double cubic(double x, double zoom) {
  (void)zoom;
  x = fabs(x);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// How much of a source pixel, `zoom` wide, the output pixel covers. At a zoom of 1 this is the triangle.
static double overlap(double x, double zoom) {
  const double covered = (1 + zoom) / 2 - fabs(x);
  return covered < 0 ? 0 : covered < zoom ? covered : zoom;
}

static const struct Mode {
  Window (*window)(Position at);
  double (*shape)(double x, double zoom);
  bool round_between, round_result;
} modes[] = {
    [SAMPLING_PILLOW_BILINEAR] = {pillow_bilinear, triangle, true, true},
    [SAMPLING_PILLOW_NEAREST] = {pillow_nearest, triangle, false, false},
    [SAMPLING_PILLOW_BICUBIC] = {pillow_bicubic, cubic, true, true},
    [SAMPLING_OPENCV_LINEAR] = {half_pixel_linear, triangle, false, true},
    [SAMPLING_OPENCV_AREA] = {opencv_area, overlap, false, true},
    [SAMPLING_TF_BILINEAR] = {half_pixel_linear, triangle, false, false},
};

void sampling_set_rounding(Sampling sampling, PixelRecipe *recipe) {
  recipe->round_between = modes[sampling].round_between;
  recipe->round_result = modes[sampling].round_result;
}

// The order shows only where the first sums are rounded and clipped, as Pillow's are. This is the rule of Pillow 13.
bool sampling_sums_down_first(Sampling sampling, const Cut *cut) {
  const int64_t rows_lost = cut->source.height - cut->target.height,
                columns_lost = cut->source.width - cut->target.width;
  return modes[sampling].round_between && rows_lost > max64(0, 2 * columns_lost);
}

static Position first_position(Axis axis) {
  const double step = (double)axis.from / axis.to;
  return (Position){0, step, step / 2, axis};
}

static Position next_position(Position at) { return (Position){at.index + 1, at.step, at.stepped + at.step, at.axis}; }

static Window window_at(const struct Mode *mode, Position at) {
  Window window = mode->window(at);
  window.start = max64(0, min64(window.start, at.axis.from - 1));
  window.end = max64(window.start + 1, min64(window.end, at.axis.from));
  return window;
}

static double weight_at(const struct Mode *mode, Window window, int64_t pixel) {
  return window.end - window.start == 1 ? 1 : mode->shape(((double)pixel - window.centre) * window.zoom, window.zoom);
}

static void fill_weights(const struct Mode *mode, Window window, int32_t *weights) {
  double sum = 0;
  for (int64_t pixel = window.start; pixel < window.end; pixel++) sum += weight_at(mode, window, pixel);
  const double scale = (1 << WEIGHT_BITS) / sum;
  for (int64_t pixel = window.start; pixel < window.end; pixel++) {
    const double weight = weight_at(mode, window, pixel) * scale;
    *weights++ = (int32_t)(weight + (weight < 0 ? -0.5 : 0.5));
  }
}

kiln_status tap_table_fill(TapTable *table, Sampling sampling, Axis axis) {
  if (axis_equal(table->axis, axis)) return KILN_OK;
  // At the same size every mode copies.
  const struct Mode *mode = &modes[axis.from == axis.to ? SAMPLING_PILLOW_NEAREST : sampling];
  int64_t count = 1;
  for (Position at = first_position(axis); at.index < axis.to; at = next_position(at)) {
    const Window window = window_at(mode, at);
    count = max64(count, window.end - window.start);
  }
  const size_t stride = (size_t)round_up(count, 4), total = stride * (size_t)axis.to;
  table->axis = (Axis){0};
  if (!list_reserve(&table->first.items, &table->first.capacity, (size_t)axis.to, sizeof(int32_t)) ||
      !list_reserve(&table->weights.items, &table->weights.capacity, total, sizeof(int32_t)))
    return error_status();
  memset(table->weights.items, 0, total * sizeof(int32_t));
  for (Position at = first_position(axis); at.index < axis.to; at = next_position(at)) {
    const Window window = window_at(mode, at);
    const int64_t first = min64(window.start, axis.from - count);
    table->first.items[at.index] = (int32_t)first;
    fill_weights(mode, window, table->weights.items + (size_t)at.index * stride + (window.start - first));
  }
  table->axis = axis;
  table->taps = (Taps){(int32_t)count, (int32_t)stride, table->first.items, table->weights.items};
  return KILN_OK;
}

void tap_table_free(TapTable *table) {
  free(table->first.items);
  free(table->weights.items);
  *table = (TapTable){0};
}
