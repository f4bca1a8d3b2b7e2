// Follows backends/frame.h on the CPU. A quad holds one pixel in colour, or four grey ones.
#include "preprocess/resampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/types.h"
#include "preprocess/across_avx2.h"
#include "preprocess/deep.h"
#include "preprocess/rows.h"

// So that a constant tap count unrolls the loops.
#define SPECIALISED static inline __attribute__((always_inline))

// One cut being made. Each source row enters a ring once, which holds as many rows as there are taps down. It enters
// summed across or, when the sum down comes first, as pixels.
typedef struct Pass {
  const PixelRecipe *recipe;
  const Cut *cut;
  RowReader reader;
  RowFormat format;
  size_t quads, ring_quads;  // in a row that is summed across, and in a row of the ring
  Quad *ring, *spare;
  Quad **rows;     // those of the ring, in the order of the taps
  float *weights;  // of those rows
  size_t channel_step, pixel_step;
} Pass;

static Quad levels_of_sum(IntQuad sum, bool round) {
  if (!round) return quad_from_ints(sum) * WEIGHT_UNIT;
  return quad_clamp(quad_from_ints((sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS));
}

static void sums_to_levels(const Pass *pass, Quad *row) {
  const bool round = pass->recipe->round_between;
  for (Quad *end = row + pass->quads; row < end; row++) *row = levels_of_sum((IntQuad)*row, round);
}

SPECIALISED void colours_across(const Pass *pass, const uint8_t *row, int32_t count, Quad *result) {
  const Taps taps = pass->cut->across;
  const size_t step = (size_t)pass->format.pixel_bytes, quads = pass->quads;
  const bool round = pass->recipe->round_between;
  for (size_t x = 0; x < quads; x++) {
    const uint8_t *pixel = row + (size_t)taps.first[x] * step;
    const int32_t *weights = taps.weights + x * (size_t)taps.stride;
    IntQuad sum = weigh_bytes(pixel, four_times(weights[0]));
    for (int32_t t = 1; t < count; t++) sum += weigh_bytes(pixel + (size_t)t * step, four_times(weights[t]));
    result[x] = levels_of_sum(sum, round);
  }
}

static int32_t grey_sum(Taps taps, const uint8_t *row, size_t x) {
  const uint8_t *pixel = row + taps.first[x];
  const int32_t *weights = taps.weights + x * (size_t)taps.stride;
  IntQuad sum = {0};
  for (int32_t t = 0; t < taps.stride; t += 4) sum += weigh_bytes(pixel + t, load_ints(weights + t));
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

static void grey_across(const Pass *pass, const uint8_t *row, Quad *result) {
  const size_t width = (size_t)pass->cut->target.width;
  for (size_t x = 0; x < pass->quads * 4; x++) {
    const int32_t sum = x < width ? grey_sum(pass->cut->across, row, x) : 0;
    memcpy((int32_t *)result + x, &sum, sizeof sum);
  }
  sums_to_levels(pass, result);
}

static void sum_across(const Pass *pass, const uint8_t *row, Quad *result) {
  const int32_t count = pass->cut->across.count;
  if (pass->recipe->grey)
    grey_across(pass, row, result);
  else if (count == 2)
    colours_across(pass, row, 2, result);
  else if (count > 2 &&
           across_avx2(pass->cut->across, row, (size_t)pass->format.pixel_bytes, pass->quads, (IntQuad *)result))
    sums_to_levels(pass, result);
  else
    colours_across(pass, row, count, result);
}

SPECIALISED Quad sum_down(Quad *const *rows, const float *weights, int32_t count, size_t x, bool round) {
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
    const Quad pixel = sum_down(pass->rows, weights, count, x, recipe->round_result) * multiplier + offset;
    target[first * pass->channel_step] = pixel[0];
    target[pass->channel_step] = pixel[1];
    target[last * pass->channel_step] = pixel[2];
  }
}

static void grey_down(const Pass *pass, const float *weights, int32_t count, float *restrict target) {
  const PixelRecipe *recipe = pass->recipe;
  const size_t width = (size_t)pass->cut->target.width;
  for (size_t x = 0; x < width; x += 4) {
    const Quad levels = sum_down(pass->rows, weights, count, x / 4, recipe->round_result);
    for (size_t c = 0; c < (size_t)recipe->channels; c++) {
      const Quad values = levels * recipe->multiplier[c] + recipe->offset[c];
      for (size_t i = 0; i < 4 && x + i < width; i++)
        target[(x + i) * pass->pixel_step + c * pass->channel_step] = values[i];
    }
  }
}

static void fill_padding(const Pass *pass, float *sample) {
  const PixelRecipe *recipe = pass->recipe;
  if (pass->cut->target.width == recipe->width && pass->cut->target.height == recipe->height) return;
  for (size_t c = 0; c < (size_t)recipe->channels; c++) {
    const float value = recipe->padding * recipe->multiplier[c] + recipe->offset[c];
    for (size_t i = 0; i < (size_t)recipe->width * (size_t)recipe->height; i++)
      sample[i * pass->pixel_step + c * pass->channel_step] = value;
  }
}

static void finish_row(const Pass *pass, const float *weights, int32_t count, float *target) {
  if (pass->recipe->grey)
    grey_down(pass, weights, count, target);
  else if (count == 2)
    colours_down(pass, weights, 2, target);
  else
    colours_down(pass, weights, count, target);
}

static Quad *ring_row(const Pass *pass, int32_t y) {
  return pass->ring + (size_t)(y % pass->cut->down.count) * pass->ring_quads;
}

static size_t source_row_bytes(const Pass *pass) {
  return (size_t)pass->reader.width * (size_t)pass->format.pixel_bytes;
}

static void enter_row(const Pass *pass, int32_t y) {
  const uint8_t *row = row_read(&pass->reader, pass->cut->source.y + y);
  if (pass->cut->down_first)
    memcpy(ring_row(pass, y), row, source_row_bytes(pass));
  else
    sum_across(pass, row, ring_row(pass, y));
}

// The ring's rows, summed down, are a row of pixels again. Summed across, that is finished as a lone tap.
static void finish_down_first(const Pass *pass, const int32_t *weights, float *target) {
  const int32_t count = pass->cut->down.count;
  uint8_t *line = pass->reader.scratch;
  for (size_t x = 0; x < source_row_bytes(pass); x += 4) {
    IntQuad sum = {0};
    for (int32_t t = 0; t < count; t++) sum += weigh_bytes((const uint8_t *)pass->rows[t] + x, four_times(weights[t]));
    const int32_t levels = narrow_to_bytes(quad_truncate(levels_of_sum(sum, true)));
    memcpy(line + x, &levels, sizeof levels);
  }
  pass->rows[0] = pass->spare;
  sum_across(pass, line, pass->spare);
  finish_row(pass, &(const float){1}, 1, target);
}

static void make_sample(const Pass *pass, float *sample) {
  const kiln_box target = pass->cut->target;
  const Taps taps = pass->cut->down;
  for (int32_t y = 0, unread = 0; y < target.height; y++) {
    const int32_t first = taps.first[y];
    for (unread = unread > first ? unread : first; unread < first + taps.count; unread++) enter_row(pass, unread);
    const int32_t *weights = taps.weights + (size_t)y * (size_t)taps.stride;
    for (int32_t t = 0; t < taps.count; t++) {
      pass->rows[t] = ring_row(pass, first + t);
      pass->weights[t] = (float)weights[t] * WEIGHT_UNIT;
    }
    float *row = sample + ((size_t)(target.y + y) * (size_t)pass->recipe->width + (size_t)target.x) * pass->pixel_step;
    if (pass->cut->down_first)
      finish_down_first(pass, weights, row);
    else
      finish_row(pass, pass->weights, taps.count, row);
  }
}

static Pass describe_pass(const PixelRecipe *recipe, const kiln_frame *frame, const Cut *cut) {
  Pass pass = {recipe, cut, {frame, cut->source.x, cut->source.width, recipe->grey}};
  pass.format = row_format(&pass.reader);
  pass.quads = (size_t)divide_up(cut->target.width, recipe->grey ? 4 : 1);
  pass.ring_quads = cut->down_first ? source_row_bytes(&pass) / sizeof(Quad) + 1 : pass.quads;
  pass.channel_step = recipe->planar ? (size_t)recipe->width * (size_t)recipe->height : 1;
  pass.pixel_step = recipe->planar ? 1 : (size_t)recipe->channels;
  return pass;
}

static kiln_status reserve_scratch(Resampler *resampler, size_t bytes) {
  if (bytes > resampler->scratch_bytes) {
    free(resampler->scratch);
    resampler->scratch = heap_array(bytes, 1);
    resampler->scratch_bytes = resampler->scratch ? bytes : 0;
  }
  return resampler->scratch ? KILN_OK : error_status();
}

static kiln_status lend_scratch(Resampler *resampler, Pass *pass) {
  const size_t taps = (size_t)pass->cut->down.count, quads = pass->quads + taps * pass->ring_quads;
  TRY(reserve_scratch(resampler, quads * sizeof(Quad) + taps * (sizeof(Quad *) + sizeof(float)) +
                                     row_scratch_bytes(pass->reader.width)));
  pass->spare = resampler->scratch;
  pass->ring = pass->spare + pass->quads;
  pass->rows = (Quad **)(pass->spare + quads);
  pass->weights = (float *)(pass->rows + taps);
  pass->reader.scratch = (uint8_t *)(pass->weights + taps);
  return KILN_OK;
}

// The conversion to the input's type would drop a fraction, and would refuse a value beyond a quantised input's range.
static void quantize_sample(const Resampler *resampler, float *sample) {
  const TypeTraits *traits = type_traits(resampler->cutter.type);
  const float least = (float)traits->least, greatest = (float)traits->greatest;
  for (size_t i = 0; i < resampler->sample_floats; i++) {
    const float value = floorf(sample[i] + 0.5f);
    sample[i] = value < least ? least : value > greatest ? greatest : value;
  }
}

static kiln_status resample(Resampler *resampler, const kiln_frame *frame, const Cut *cut, float *sample) {
  Pass pass = describe_pass(&resampler->cutter.recipe, frame, cut);
  fill_padding(&pass, sample);
  if (frame->max_level) {
    TRY(deep_check_levels(&resampler->cutter.preprocess, frame));
    TRY(reserve_scratch(resampler, deep_scratch_bytes(cut)));
    deep_resample(&resampler->cutter, frame, cut, resampler->scratch, sample);
  } else {
    TRY(lend_scratch(resampler, &pass));
    make_sample(&pass, sample);
  }
  if (resampler->cutter.fills_integers && preprocess_changes_levels(&resampler->cutter.preprocess))
    quantize_sample(resampler, sample);
  return KILN_OK;
}

static size_t count_floats(const PixelRecipe *recipe) {
  return (size_t)recipe->width * (size_t)recipe->height * (size_t)recipe->channels;
}

kiln_status resampler_init(Resampler *resampler, const Preprocess *preprocess, const Shape *shape, kiln_type type) {
  *resampler = (Resampler){0};
  TRY(cutter_init(&resampler->cutter, preprocess, shape, type));
  resampler->sample_floats = count_floats(&resampler->cutter.recipe);
  return KILN_OK;
}

kiln_status resampler_fit(Resampler *resampler, const kiln_frame *frame, const kiln_box *box) {
  TRY(cutter_fit(&resampler->cutter, frame, box));
  resampler->sample_floats = count_floats(&resampler->cutter.recipe);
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
    return fail(KILN_ERROR_ARGUMENT,
                "a frame in device memory needs an engine on the GPU, with a float32 or uint8 input");
  TRY(cutter_plan(&resampler->cutter, &checked, boxes, box_count));
  for (size_t i = 0; i < resampler->cutter.cuts.count; i++)
    TRY(resample(resampler, &checked, &resampler->cutter.cuts.items[i], samples + i * resampler->sample_floats));
  return KILN_OK;
}
