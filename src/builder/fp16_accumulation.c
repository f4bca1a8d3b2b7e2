// A depthwise convolution has few multiply-adds, and its errors repeat over an even region, so it is computed exactly
// as the kernel does. A GEMM has too many for that, and the order of its sums depends on the tuning, so its errors are
// drawn at random.
#include "builder/fp16_accumulation.h"

#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/half.h"
#include "base/numbers.h"
#include "passes/fp16_weights.h"

enum {
  BLOCK = 8,
  MOST_TAPS_IN_FP16 = 9,  // a larger window moves its accumulators to FP32 after each column
  GEMM_RUN = 16           // products that `gemm` sums in FP16: from 8 to 32, as tuned
};
// The root mean square of the relative error of rounding to FP16, for values that are spread evenly over a logarithm.
#define FP16_RELATIVE_NOISE 2.1e-4f

// ---- Depthwise

static inline void accumulate(const float *restrict x, const float *restrict w, float *restrict partial,
                              int32_t count) {
  for (int32_t i = 0; i < count; i++) partial[i] = round_to_fp16(x[i] * w[i] + partial[i]);
}

// One output pixel, for `count` channels from `channel` on.
static inline void convolve_block(const Convolution *c, const float *image, const float *weights, const int32_t at[2],
                                  int32_t channel, int32_t count, float *result) {
  const Window *window = &c->window;
  const bool one_sum = window->size[0] * window->size[1] <= MOST_TAPS_IN_FP16;
  float total[BLOCK] = {0}, partial[BLOCK] = {0};
  for (int32_t column = 0; column < window->size[1]; column++) {
    const int64_t x = (int64_t)at[1] * window->stride[1] - window->before[1] + (int64_t)column * window->dilation[1];
    for (int32_t row = 0; x >= 0 && x < c->width && row < window->size[0]; row++) {
      const int64_t y = (int64_t)at[0] * window->stride[0] - window->before[0] + (int64_t)row * window->dilation[0];
      if (y < 0 || y >= c->height) continue;
      accumulate(image + (y * c->width + x) * c->channels + channel,
                 weights + ((int64_t)row * window->size[1] + column) * c->channels + channel, partial, count);
    }
    if (one_sum && column < window->size[1] - 1) continue;
    for (int32_t i = 0; i < BLOCK; i++) total[i] += partial[i], partial[i] = 0;
  }
  const float *bias = c->bias ? c->bias->data : NULL;
  for (int32_t i = 0; i < count; i++) result[channel + i] = total[i] + (bias ? bias[channel + i] : 0);
}

void depthwise_with_fp16_accumulators(const Convolution *c, const float *input, const float *weights, float *result) {
  const int64_t pixels = (int64_t)c->out_height * c->out_width;
  for (int64_t i = 0; i < c->batch * pixels; i++, result += c->channels) {
    const float *image = input + i / pixels * c->height * c->width * c->channels;
    const int32_t at[] = {(int32_t)(i % pixels / c->out_width), (int32_t)(i % c->out_width)};
    int32_t channel = 0;
    for (; channel + BLOCK <= c->channels; channel += BLOCK)
      convolve_block(c, image, weights, at, channel, BLOCK, result);
    if (channel < c->channels) convolve_block(c, image, weights, at, channel, c->channels - channel, result);
  }
}

// ---- GEMM

// sums += factor * values^2, in blocks of a fixed length, which compilers turn into vector code.
static void add_squares(const float *restrict values, float factor, float *restrict sums, int32_t count) {
  int32_t i = 0;
  for (; i + BLOCK <= count; i += BLOCK)
    for (int32_t j = 0; j < BLOCK; j++) sums[i + j] += factor * values[i + j] * values[i + j];
  for (; i < count; i++) sums[i] += factor * values[i] * values[i];
}

// The accumulator of a run of n products is rounded n times, and holds half of their energy on average. So a filter's
// error has the variance FP16_RELATIVE_NOISE^2 * n / 2 * sum((x w)^2), where x^2 is taken as its channel's mean.
kiln_status add_fp16_gemm_noise(const Convolution *c, const float *input, const float *weights, Random *random,
                                float *result) {
  float *energies = HEAP_NEW(float, (size_t)c->channels + (size_t)c->filters);
  if (!energies) return error_status();
  float *amplitudes = energies + c->channels;
  const int64_t pixels = (int64_t)c->batch * c->height * c->width, depth = node_elements(c->kernel) / c->filters;
  for (int64_t i = 0; i < pixels; i++) add_squares(input + i * c->channels, 1 / (float)pixels, energies, c->channels);
  for (int64_t k = 0; k < depth; k++)
    add_squares(weights + k * c->filters, energies[k % c->channels], amplitudes, c->filters);
  // The two lanes of a half2 share the depth. Noise that is even from -a to a has the variance a^2 / 3.
  const float run = (float)min64(GEMM_RUN, divide_up(depth, 2));
  for (int32_t f = 0; f < c->filters; f++)
    amplitudes[f] = isfinite(amplitudes[f]) ? FP16_RELATIVE_NOISE * sqrtf(3 * run / 2 * amplitudes[f]) : 0;

  for (int64_t i = 0; i < (int64_t)c->batch * c->out_height * c->out_width; i++) {
    for (int32_t first = 0; first < c->filters; first += BLOCK) {
      uint64_t bits = random_bits(random);
      for (int32_t f = first; f < first + BLOCK && f < c->filters; f++, bits >>= 8)
        *result++ += amplitudes[f] * ((float)(bits & UINT8_MAX) * (2.0f / UINT8_MAX) - 1);
    }
  }
  free(energies);
  return KILN_OK;
}

// ---- Attention

// Each term of a weighted sum errs by FP16_RELATIVE_NOISE of itself, and so does the sum if its terms have random
// signs. If they do not, this overstates the error.
void add_fp16_attention_noise(size_t count, Random *random, float *result) {
  const float amplitude = FP16_RELATIVE_NOISE * sqrtf(3);
  for (size_t i = 0; i < count; i++) result[i] *= 1 + random_uniform(random, -amplitude, amplitude);
}
