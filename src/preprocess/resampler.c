// Follows backends/frame.h on the CPU. A quad holds one pixel in colour, or four grey ones.
#include "preprocess/resampler.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "preprocess/quad.h"
#include "preprocess/rows.h"

// So that a constant tap count unrolls the loops.
#define SPECIALISED static inline __attribute__((always_inline))

// One cut being made. A source row is summed across once, into a ring that holds as many rows as there are taps down.
typedef struct Pass {
  const PixelRecipe *recipe;
  const Cut *cut;
  RowReader reader;
  RowFormat format;
  size_t quads;  // in a row of the ring
  Quad *ring;
  const Quad **rows;  // those of the ring, in the order of the taps
  size_t channel_step, pixel_step;
} Pass;

SPECIALISED void colours_across(const Pass *pass, const uint8_t *row, int32_t count, Quad *result) {
  const Taps taps = pass->cut->across;
  const size_t step = (size_t)pass->format.pixel_bytes, quads = pass->quads;
  const bool round = pass->recipe->round_across;
  for (size_t x = 0; x < quads; x++) {
    const uint8_t *pixel = row + (size_t)taps.first[x] * step;
    const float *weights = taps.weights + x * (size_t)taps.stride;
    Quad sum = quad_from_bytes(pixel) * weights[0];
    for (int32_t t = 1; t < count; t++) sum += quad_from_bytes(pixel + (size_t)t * step) * weights[t];
    result[x] = round ? quad_round(sum) : sum;
  }
}

static void grey_across(const Pass *pass, const uint8_t *row, Quad *result) {
  const Taps taps = pass->cut->across;
  const size_t width = (size_t)pass->cut->target.width;
  float *levels = (float *)result;
  result[pass->quads - 1] = (Quad){0};
  for (size_t x = 0; x < width; x++) {
    const uint8_t *pixel = row + taps.first[x];
    const float *weights = taps.weights + x * (size_t)taps.stride;
    Quad sum = quad_from_bytes(pixel) * quad_load(weights);
    for (int32_t t = 4; t < taps.stride; t += 4) sum += quad_from_bytes(pixel + t) * quad_load(weights + t);
    levels[x] = (sum[0] + sum[2]) + (sum[1] + sum[3]);
  }
  if (pass->recipe->round_across)
    for (size_t x = 0; x < pass->quads; x++) result[x] = quad_round(result[x]);
}

static Quad *ring_row(const Pass *pass, int32_t y) {
  return pass->ring + (size_t)(y % pass->cut->down.count) * pass->quads;
}

static void sum_across(const Pass *pass, int32_t y) {
  const uint8_t *row = row_read(&pass->reader, pass->cut->source.y + y);
  const int32_t count = pass->cut->across.count;
  if (pass->recipe->grey)
    grey_across(pass, row, ring_row(pass, y));
  else if (count == 2)
    colours_across(pass, row, 2, ring_row(pass, y));
  else
    colours_across(pass, row, count, ring_row(pass, y));
}

SPECIALISED Quad sum_down(const Quad *const *rows, const float *weights, int32_t count, size_t x, bool round) {
  Quad sum = rows[0][x] * weights[0];
  for (int32_t t = 1; t < count; t++) sum += rows[t][x] * weights[t];
  return round ? quad_round(sum) : sum;
}

SPECIALISED void colours_down(const Pass *pass, const float *weights, int32_t count, float *restrict target) {
  const PixelRecipe *recipe = pass->recipe;
  const size_t first = recipe->reversed == pass->format.blue_first ? 0 : 2, last = 2 - first;
  const Quad multiplier = {recipe->multiplier[first], recipe->multiplier[1], recipe->multiplier[last]};
  const Quad offset = {recipe->offset[first], recipe->offset[1], recipe->offset[last]};
  for (size_t x = 0; x < pass->quads; x++, target += pass->pixel_step) {
    const Quad pixel = sum_down(pass->rows, weights, count, x, recipe->round_down) * multiplier + offset;
    target[first * pass->channel_step] = pixel[0];
    target[pass->channel_step] = pixel[1];
    target[last * pass->channel_step] = pixel[2];
  }
}

static void grey_down(const Pass *pass, const float *weights, float *restrict target) {
  const PixelRecipe *recipe = pass->recipe;
  const size_t width = (size_t)pass->cut->target.width;
  for (size_t x = 0; x < width; x += 4) {
    const Quad levels = sum_down(pass->rows, weights, pass->cut->down.count, x / 4, recipe->round_down);
    for (size_t c = 0; c < (size_t)recipe->channels; c++) {
      const Quad values = levels * recipe->multiplier[c] + recipe->offset[c];
      for (size_t i = 0; i < 4 && x + i < width; i++)
        target[(x + i) * pass->pixel_step + c * pass->channel_step] = values[i];
    }
  }
}

static void fill_padding(const Pass *pass, float *sample) {
  const PixelRecipe *recipe = pass->recipe;
  for (size_t c = 0; c < (size_t)recipe->channels; c++) {
    const float value = recipe->padding * recipe->multiplier[c] + recipe->offset[c];
    for (size_t i = 0; i < (size_t)recipe->width * (size_t)recipe->height; i++)
      sample[i * pass->pixel_step + c * pass->channel_step] = value;
  }
}

static void make_sample(const Pass *pass, float *sample) {
  const kiln_box target = pass->cut->target;
  const Taps taps = pass->cut->down;
  if (target.width != pass->recipe->width || target.height != pass->recipe->height) fill_padding(pass, sample);
  for (int32_t y = 0, unread = 0; y < target.height; y++) {
    const int32_t first = taps.first[y];
    for (unread = unread > first ? unread : first; unread < first + taps.count; unread++) sum_across(pass, unread);
    for (int32_t t = 0; t < taps.count; t++) pass->rows[t] = ring_row(pass, first + t);
    const float *weights = taps.weights + (size_t)y * (size_t)taps.stride;
    float *row = sample + ((size_t)(target.y + y) * (size_t)pass->recipe->width + (size_t)target.x) * pass->pixel_step;
    if (pass->recipe->grey)
      grey_down(pass, weights, row);
    else if (taps.count == 2)
      colours_down(pass, weights, 2, row);
    else
      colours_down(pass, weights, taps.count, row);
  }
}

static kiln_status prepare_pass(Resampler *resampler, const kiln_frame *frame, const Cut *cut, Pass *pass) {
  const PixelRecipe *recipe = &resampler->cutter.recipe;
  const size_t quads = (size_t)divide_up(cut->target.width, recipe->grey ? 4 : 1), taps = (size_t)cut->down.count;
  const size_t bytes = taps * (quads * sizeof(Quad) + sizeof(Quad *)) + row_scratch_bytes(cut->source.width);
  if (bytes > resampler->scratch_bytes) {
    free(resampler->scratch);
    resampler->scratch = heap_array(bytes, 1);
    resampler->scratch_bytes = resampler->scratch ? bytes : 0;
  }
  if (!resampler->scratch) return error_status();
  *pass = (Pass){recipe, cut, .quads = quads, .ring = resampler->scratch};
  pass->rows = (const Quad **)(pass->ring + taps * quads);
  pass->reader = (RowReader){frame, cut->source.x, cut->source.width, recipe->grey, (uint8_t *)(pass->rows + taps)};
  pass->format = row_format(&pass->reader);
  pass->channel_step = recipe->planar ? (size_t)recipe->width * (size_t)recipe->height : 1;
  pass->pixel_step = recipe->planar ? 1 : (size_t)recipe->channels;
  return KILN_OK;
}

kiln_status resampler_init(Resampler *resampler, const Preprocess *preprocess, const Shape *shape) {
  *resampler = (Resampler){0};
  TRY(cutter_init(&resampler->cutter, preprocess, shape));
  const PixelRecipe *recipe = &resampler->cutter.recipe;
  resampler->sample_floats = (size_t)recipe->width * (size_t)recipe->height * (size_t)recipe->channels;
  return KILN_OK;
}

void resampler_free(Resampler *resampler) {
  cutter_free(&resampler->cutter);
  free(resampler->scratch);
}

kiln_status resampler_run(Resampler *resampler, const kiln_frame *frame, const kiln_box *boxes, int32_t box_count,
                          float *samples) {
  kiln_frame checked;
  TRY(frame_check(frame, &checked));
  if (checked.place != KILN_HOST)
    return fail(KILN_ERROR_ARGUMENT, "a frame in device memory needs an engine on the GPU");
  TRY(cutter_plan(&resampler->cutter, &checked, boxes, box_count));
  for (size_t i = 0; i < resampler->cutter.cuts.count; i++) {
    Pass pass;
    TRY(prepare_pass(resampler, &checked, &resampler->cutter.cuts.items[i], &pass));
    make_sample(&pass, samples + i * resampler->sample_floats);
  }
  return KILN_OK;
}
