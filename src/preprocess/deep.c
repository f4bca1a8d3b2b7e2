// Follows backends/frame.h with the frame's own levels: where a library rounds, it rounds to those. Each channel is
// summed across into a ring of as many rows as there are taps down, and the ring is then summed down.
#include "preprocess/deep.h"

#include <math.h>

#include "preprocess/quad.h"

kiln_status deep_check_levels(const Preprocess *preprocess, const kiln_frame *frame) {
  if (preprocess_levels(preprocess) != LEVELS_UNKNOWN) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT,
              "the picture has more than 8 bits, and the scaling does not say whether it is for levels up to %d or up "
              "to 255. For the first, give --scale 1 with --mean and --std; for the second, add --preprocess raw",
              (int)frame->max_level);
}

size_t deep_scratch_bytes(const Cut *cut) {
  return ((size_t)cut->down.count * (size_t)cut->target.width + (size_t)cut->source.width) * sizeof(double);
}

// `channel` counts the input's channels.
static void read_row(const PixelRecipe *recipe, const kiln_frame *frame, kiln_box source, int32_t y, size_t channel,
                     double *levels) {
  const size_t size = sizeof(uint16_t), step = (size_t)frame_pixel_bytes(frame->pixels) * size;
  const size_t red = frame->pixels == KILN_BGR ? 2 * size : 0, green = size, blue = 2 * size - red;
  const size_t colours[] = {recipe->reversed ? blue : red, green, recipe->reversed ? red : blue};
  const uint8_t *pixel =
      (const uint8_t *)frame->data + (size_t)(source.y + y) * frame->stride + (size_t)source.x * step;
  for (int32_t x = 0; x < source.width; x++, pixel += step) {
    if (frame->pixels == KILN_GREY)
      levels[x] = load_level(pixel, size);
    else if (recipe->grey)
      levels[x] =
          grey_level(load_level(pixel + red, size), load_level(pixel + green, size), load_level(pixel + blue, size));
    else
      levels[x] = load_level(pixel + colours[channel], size);
  }
}

static double level_of_sum(double sum, bool round, int32_t white) {
  return round ? fmin(fmax(floor(sum * WEIGHT_UNIT + 0.5), 0), white) : sum * WEIGHT_UNIT;
}

static void sum_across(const Cut *cut, const double *levels, bool round, int32_t white, double *result) {
  const Taps taps = cut->across;
  for (size_t x = 0; x < (size_t)cut->target.width; x++) {
    double sum = 0;
    for (int32_t t = 0; t < taps.count; t++)
      sum += levels[taps.first[x] + t] * taps.weights[x * (size_t)taps.stride + t];
    result[x] = level_of_sum(sum, round, white);
  }
}

static size_t ring_start(const Cut *cut, int32_t y) {
  return (size_t)(y % cut->down.count) * (size_t)cut->target.width;
}

static double sum_down(const Cut *cut, const double *ring, size_t x, size_t y) {
  const Taps taps = cut->down;
  double sum = 0;
  for (int32_t t = 0; t < taps.count; t++)
    sum += ring[ring_start(cut, taps.first[y] + t) + x] * taps.weights[y * (size_t)taps.stride + t];
  return sum;
}

static void resample_channel(const Cutter *cutter, const kiln_frame *frame, const Cut *cut, size_t channel,
                             double *scratch, float *sample) {
  const PixelRecipe *recipe = &cutter->recipe;
  const int32_t white = (int32_t)frame->max_level;
  const double unit = preprocess_levels(&cutter->preprocess) == LEVELS_STORED ? 1 : (double)UINT8_MAX / white;
  const size_t pixel_step = recipe->planar ? 1 : (size_t)recipe->channels;
  float *plane = sample + channel * (recipe->planar ? (size_t)recipe->width * (size_t)recipe->height : 1);
  double *levels = scratch, *ring = scratch + cut->source.width;
  int32_t unread = 0;
  for (size_t y = 0; y < (size_t)cut->target.height; y++) {
    const int32_t first = cut->down.first[y];
    for (unread = unread > first ? unread : first; unread < first + cut->down.count; unread++) {
      read_row(recipe, frame, cut->source, unread, channel, levels);
      sum_across(cut, levels, recipe->round_between, white, ring + ring_start(cut, unread));
    }
    float *row = plane + (((size_t)cut->target.y + y) * (size_t)recipe->width + (size_t)cut->target.x) * pixel_step;
    for (size_t x = 0; x < (size_t)cut->target.width; x++) {
      const double level = level_of_sum(sum_down(cut, ring, x, y), recipe->round_result, white) * unit;
      const float value = (float)level * recipe->multiplier[channel] + recipe->offset[channel];
      row[x * pixel_step] = cutter->fills_integers ? rintf(value) : value;
    }
  }
}

void deep_resample(const Cutter *cutter, const kiln_frame *frame, const Cut *cut, void *scratch, float *sample) {
  for (size_t channel = 0; channel < (size_t)cutter->recipe.channels; channel++)
    resample_channel(cutter, frame, cut, channel, scratch, sample);
}
