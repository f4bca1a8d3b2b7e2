// Noise, sharpening and augmentation take sound data somewhat outside the preprocessing's range, so leaving that range
// is not enough. An array is refused when it lies several ranges away, or when it bears the marks of another preset.
#include "builder/array_range.h"

#include <kiln/unstable/files.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/types.h"
#include "engine/engine.h"
#include "plan/ports.h"
#include "preprocess/arrays.h"

// As shares of the width of the preprocessing's range.
#define FAR_OUTSIDE 4.0
#define CLEARLY_OUTSIDE (1.0 / 6)
#define FAR_NARROWER (1.0 / 32)

typedef struct Chunk {
  double values[256];
  size_t count, done;
} Chunk;

// Reads on from a zeroed chunk, and gives false at the array's end.
static bool read_chunk(const kiln_buffer *array, Chunk *chunk) {
  const size_t size = type_size(array->type);
  chunk->count = (size_t)min64((int64_t)(array->bytes / size - chunk->done), COUNT_OF(chunk->values));
  if (!chunk->count) return false;
  elements_to_doubles(array->type, (const char *)array->data + chunk->done * size, chunk->count, chunk->values);
  chunk->done += chunk->count;
  return true;
}

// Of the finite elements. Sound data is read only by this.
static PixelRange extent_of(const kiln_buffer *array) {
  PixelRange extent = {INFINITY, -INFINITY};
  for (Chunk chunk = {0}; read_chunk(array, &chunk);) {
    for (const double *value = chunk.values; value < chunk.values + chunk.count; value++) {
      if (*value < extent.low && isfinite(*value)) extent.low = *value;
      if (*value > extent.high && isfinite(*value)) extent.high = *value;
    }
  }
  return extent;
}

// Noise spills over both ends and never repeats its extremes, whereas a picture has many pixels of its darkest level.
static bool may_be_noise(const kiln_buffer *array, PixelRange extent, PixelRange own) {
  if (extent.low >= own.low || extent.high <= own.high) return false;
  size_t extremes = 0;
  for (Chunk chunk = {0}; read_chunk(array, &chunk);)
    for (size_t i = 0; i < chunk.count; i++)
      extremes += chunk.values[i] == extent.low || chunk.values[i] == extent.high;
  return extremes == 2;
}

// Zeros are not counted, since many pictures are mostly black.
static bool is_mostly_fractions(const kiln_buffer *array) {
  int64_t balance = 0;
  for (Chunk chunk = {0}; read_chunk(array, &chunk);)
    for (size_t i = 0; i < chunk.count; i++)
      if (chunk.values[i] != 0 && isfinite(chunk.values[i]))
        balance += chunk.values[i] != floor(chunk.values[i]) ? 1 : -1;
  return balance > 0;
}

static double width_of(PixelRange range) { return range.high - range.low; }

// How far `inner` reaches beyond `outer`, in widths of `outer`.
static double overshoot(PixelRange inner, PixelRange outer) {
  return fmax(outer.low - inner.low, inner.high - outer.high) / width_of(outer);
}

// Data that keeps within a preset's range and fills half of it may have been made for that one.
static bool is_from_another_preset(const kiln_buffer *array, PixelRange extent, PixelRange own) {
  Preprocess preset;
  for (size_t i = 0; preprocess_preset(i, &preset); i++) {
    const PixelRange range = preprocess_range(&preset, UINT8_MAX);
    if (overshoot(extent, range) > 1e-3 || 2 * width_of(extent) < width_of(range)) continue;
    if (overshoot(extent, own) > CLEARLY_OUTSIDE && !may_be_noise(array, extent, own)) return true;
    // A mask or a black frame is just as narrow, but its levels are mostly whole.
    if (width_of(range) <= FAR_NARROWER * width_of(own) && width_of(own) >= UINT8_MAX && is_mostly_fractions(array))
      return true;
  }
  return false;
}

static bool scaling_was_given(const Plan *plan) {
  static const char *const flags[] = {"preprocess", "scale", "mean", "std"};
  for (size_t i = 0; i < plan->settings.count; i++)
    for (size_t j = 0; j < COUNT_OF(flags); j++)
      if (strcmp(plan->settings.items[i].flag, flags[j]) == 0) return true;
  return false;
}

// A scaling that was only read from the model's ops says what pictures need, and nothing of other data. But an INT8
// plan serves only the range that it was calibrated on, so there arrays and pictures must agree.
static bool range_is_binding(const Plan *plan) {
  return scaling_was_given(plan) || (plan->precision == KILN_PRECISION_INT8 && plan->preprocess.scaling_known);
}

kiln_status array_check_range(const Plan *plan, const kiln_buffer *array) {
  if (ports_fed(plan->graph) != 1 || !range_is_binding(plan)) return KILN_OK;
  const Node *input = plan->graph->inputs.items[0].node;
  TRY(array_check_type(&plan->preprocess, input, array->type));  // whose complaint is more to the point
  const bool are_integers = !node_is_real(input) && !type_is_real(array->type);
  if (are_integers || array_is_pixels(&plan->preprocess, input, array->type)) return KILN_OK;
  const PixelRange extent = extent_of(array);
  const PixelRange own = preprocess_range(&plan->preprocess, preprocess_white(&plan->preprocess));
  if (overshoot(extent, own) <= FAR_OUTSIDE && !is_from_another_preset(array, extent, own)) return KILN_OK;
  return fail(KILN_ERROR_SHAPE,
              "its values run from %.4g to %.4g, but the preprocessing's range is %.4g to %.4g, and an array of %s is "
              "fed as it is; give the pixels as uint8, from 0 to 255, or scale them as the preprocessing does%s",
              extent.low, extent.high, own.low, own.high, type_name(array->type),
              scaling_was_given(plan) ? "" : ". If the model was trained on such values, say so with --preprocess");
}

kiln_status kiln_array_check_range(const kiln_engine *engine, const kiln_buffer *array) {
  return array_check_range(&engine->plan, array);
}
