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

// Of the finite elements.
typedef struct Statistics {
  PixelRange extent;
  size_t non_zero, fractional;
  size_t at_low, at_high;  // how many have the least value, and the greatest
} Statistics;

static Statistics statistics_of(const kiln_buffer *array) {
  Statistics found = {{INFINITY, -INFINITY}};
  const size_t size = type_size(array->type), count = array->bytes / size;
  double values[256];
  for (size_t done = 0; done < count; done += COUNT_OF(values)) {
    const size_t run = (size_t)min64((int64_t)(count - done), COUNT_OF(values));
    elements_to_doubles(array->type, (const char *)array->data + done * size, run, values);
    for (size_t i = 0; i < run; i++) {
      const double value = values[i];
      if (!isfinite(value)) continue;
      if (value <= found.extent.low) {
        found.at_low = value < found.extent.low ? 1 : found.at_low + 1;
        found.extent.low = value;
      }
      if (value >= found.extent.high) {
        found.at_high = value > found.extent.high ? 1 : found.at_high + 1;
        found.extent.high = value;
      }
      found.non_zero += value != 0;
      found.fractional += fabs(value) < INT32_MAX && value != (int32_t)value;
    }
  }
  return found;
}

static double width_of(PixelRange range) { return range.high - range.low; }

// How far `inner` reaches beyond `outer`, in widths of `outer`.
static double overshoot(PixelRange inner, PixelRange outer) {
  return fmax(outer.low - inner.low, inner.high - outer.high) / width_of(outer);
}

// Noise spills over both ends and never repeats its extremes, whereas a picture has many pixels of its darkest level.
static bool may_be_noise(const Statistics *found, PixelRange own) {
  return found->extent.low < own.low && found->extent.high > own.high && found->at_low == 1 && found->at_high == 1;
}

// Data that keeps within a preset's range and fills half of it may have been made for that one.
static bool is_from_another_preset(const Statistics *found, PixelRange own) {
  Preprocess preset;
  for (size_t i = 0; preprocess_preset(i, &preset); i++) {
    const PixelRange range = preprocess_range(&preset, UINT8_MAX);
    if (overshoot(found->extent, range) > 1e-3 || 2 * width_of(found->extent) < width_of(range)) continue;
    if (overshoot(found->extent, own) > CLEARLY_OUTSIDE && !may_be_noise(found, own)) return true;
    // A mask or a black frame is just as narrow, but its levels are mostly whole.
    if (width_of(range) <= FAR_NARROWER * width_of(own) && width_of(own) >= UINT8_MAX &&
        2 * found->fractional > found->non_zero)
      return true;
  }
  return false;
}

// A scaling that was only read from the model's ops says what pictures need, and nothing of other data.
static bool scaling_was_given(const Plan *plan) {
  static const char *const flags[] = {"preprocess", "scale", "mean", "std"};
  for (size_t i = 0; i < plan->settings.count; i++)
    for (size_t j = 0; j < COUNT_OF(flags); j++)
      if (strcmp(plan->settings.items[i].flag, flags[j]) == 0) return true;
  return false;
}

kiln_status array_check_range(const Plan *plan, const kiln_buffer *array) {
  if (ports_fed(plan->graph) != 1 || !scaling_was_given(plan)) return KILN_OK;
  const Node *input = plan->graph->inputs.items[0].node;
  TRY(array_check_type(&plan->preprocess, input, array->type));  // whose complaint is more to the point
  if (!node_is_real(input) || array_is_pixels(&plan->preprocess, input, array->type)) return KILN_OK;
  const Statistics found = statistics_of(array);
  const PixelRange own = preprocess_range(&plan->preprocess, preprocess_white(&plan->preprocess));
  if (overshoot(found.extent, own) <= FAR_OUTSIDE && !is_from_another_preset(&found, own)) return KILN_OK;
  return fail(KILN_ERROR_SHAPE,
              "its values run from %.4g to %.4g, but the preprocessing's range is %.4g to %.4g, and an array of %s is "
              "fed as it is; give the pixels as uint8, from 0 to 255, or scale them as the preprocessing does",
              found.extent.low, found.extent.high, own.low, own.high, type_name(array->type));
}

kiln_status kiln_array_check_range(const kiln_engine *engine, const kiln_buffer *array) {
  return array_check_range(&engine->plan, array);
}
