// Tests an input's values against its limits.
#include "graph/input_limits.h"

#include <math.h>

static inline int32_t is_outside(float x, InputAttributes limits) {
  return (x < limits.low) | (x > limits.high) | ((x != x) & !limits.takes_nan);
}

static bool leaves_channel_limits(const Node *input, const float *values, size_t first, size_t count) {
  const size_t channels = (size_t)shape_last(&input->shape);
  int32_t any = 0;
  for (size_t i = 0, channel = count ? first % channels : 0; i < count;
       i++, channel = channel + 1 < channels ? channel + 1 : 0) {
    const float *pair = input->channel_limits + 2 * channel;
    any |= is_outside(values[i], (InputAttributes){pair[0], pair[1], input->as.input.takes_nan});
  }
  return any;
}

// Blocks of a fixed length, with a result for each place in them, are what compilers turn into vector code.
static bool floats_leave_range(const Node *input, const float *values, size_t first, size_t count) {
  enum { BLOCK = 8 };
  if (input->channel_limits) return leaves_channel_limits(input, values, first, count);
  const InputAttributes limits = input->as.input;
  int32_t outside[BLOCK] = {0}, any = 0;
  for (; count >= BLOCK; count -= BLOCK, values += BLOCK)
    for (int i = 0; i < BLOCK; i++) outside[i] |= is_outside(values[i], limits);
  for (size_t i = 0; i < count; i++) any |= is_outside(values[i], limits);
  for (int i = 0; i < BLOCK; i++) any |= outside[i];
  return any;
}

bool input_leaves_range(const Node *input, const void *values, size_t first, size_t count) {
  enum { CHUNK = 256 };
  if (!input_has_range(input)) return false;
  if (input->type == KILN_FLOAT32) return floats_leave_range(input, values, first, count);
  for (size_t done = 0; done < count; done += CHUNK) {
    float floats[CHUNK];
    const size_t part = count - done < CHUNK ? count - done : CHUNK;
    elements_convert(input->type, (const char *)values + done * type_size(input->type), KILN_FLOAT32, floats, part);
    if (floats_leave_range(input, floats, first + done, part)) return true;
  }
  return false;
}

bool input_underflows(const Node *input, const float *values) {
  if (!input_has_least_peak(input)) return false;
  const int64_t length = shape_product(&input->shape, input_sample_axis(input), input->shape.rank).size;
  for (const float *sample = values; sample < values + node_elements(input); sample += length) {
    float peak = 0;
    for (int64_t i = 0; i < length && peak < input->as.input.least_peak; i++) peak = fmaxf(peak, fabsf(sample[i]));
    if (peak > 0 && peak < input->as.input.least_peak) return true;
  }
  return false;
}
