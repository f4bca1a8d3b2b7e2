// What happens to a query's scores between attention's two GEMMs.
#include "backends/cpu/kernels/integer/integers.h"
#include "backends/cpu/kernels/reduction.h"
#include "backends/cpu/kernels/transcendental.h"

static void add_bias(float *scores, int64_t count, const float *bias, int64_t step) {
  for (int64_t i = 0; i < count; i += LANES)
    vector_store(scores + i, vector_load(scores + i) + (step ? vector_load(bias + i) : vector_splat(*bias)));
}

// A constant mask has no room after it, so it is never read past its end.
static void mask_scores(float *scores, int64_t count, const uint8_t *mask, int64_t step, float masked_score) {
  if (!step && *mask) return;
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    const Vector kept = step ? vector_load_int8((const int8_t *)mask + i) : vector_zero();
    vector_store(scores + i, vector_select((Integers)(kept == 0), vector_splat(masked_score), vector_load(scores + i)));
  }
  for (; i < count; i++) scores[i] = mask[i * step] ? scores[i] : masked_score;
}

// The greatest score that is not NaN. Two chains hide the latency of a maximum.
INLINE float peak_of(const float *scores, int64_t count) {
  Vector even = vector_splat(-INFINITY), odd = even;
  int64_t i = 0;
  for (; i + LANES < count; i += 2 * LANES) {
    even = vector_max_number(vector_load(scores + i), even);
    odd = vector_max_number(vector_load(scores + i + LANES), odd);
  }
  if (i < count) even = vector_max_number(vector_load(scores + i), even);
  Vector peaks = vector_max(even, odd);
  UNROLL for (int width = LANES; width > 1; width /= 2) {
    peaks = vector_max(vector_zip_low(peaks, peaks), vector_zip_high(peaks, peaks));
  }
  return peaks[0];
}

// exp(x) for x up to 0. What would be subnormal is 0.
INLINE Vector decay(Vector x) {
  Integers n;
  const Vector fraction = reduced_expm1(vector_max(vector_splat(-88), x), &n), scale = power_of_two(n);
  return vector_fma(fraction, scale, scale);
}

static float weigh(float *scores, int64_t count) {
  const int64_t last = (count - 1) / LANES * LANES;
  vector_store(scores + last, within(vector_load(scores + last), count - last, vector_splat(-INFINITY)));
  const float peak = peak_of(scores, count), shift = peak == -INFINITY ? 0 : peak;
  Vector sum = vector_zero();
  for (int64_t i = 0; i < count; i += LANES) {
    const Vector weights = decay(vector_load(scores + i) - shift);
    vector_store(scores + i, weights);
    sum += weights;
  }
  return vector_sum(sum);
}

const AttentionKernels IN_SET(cpu_attention_kernels) = {add_bias, mask_scores, weigh};
