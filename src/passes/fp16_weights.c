// Neighbouring pixels are nearly equal, and rectified channels are all positive, so the rounding errors of a filter's
// weights add up in its result, and in the same way at every pixel. Error diffusion makes them sum to nearly zero:
// what the earlier weights have lost is carried into the next. The taps of one channel follow each other, since their
// inputs are the most alike. What is then left of the mean error is taken out of the bias.
#include "passes/fp16_weights.h"

#include <math.h>
#include <stdlib.h>

#include "passes/affine.h"

enum { BLOCK = 8 };
// As a share of the bias. The means may come from generated samples, and where real inputs are far smaller the result
// is little more than the bias.
#define MOST_BIAS_CORRECTION 0x1p-9f

// A weight takes on a share of the carried error, but moves by no more than so many of its own FP16 spacings, because a
// small weight may well multiply a large input.
typedef struct Diffusion {
  float share, most_spacings;
} Diffusion;

static const Diffusion over_taps = {1, 4};
// Channels may have any scales, and are less alike than pixels, so here a weight goes only to one of its two
// neighbours.
static const Diffusion over_channels = {0.25f, 0.49f};

static inline void round_block(const float *restrict weights, Diffusion diffusion, float *restrict carried,
                               float *restrict rounded, int32_t count) {
  for (int32_t f = 0; f < count; f++) {
    const float weight = weights[f], most = diffusion.most_spacings * fp16_spacing(weight);
    float nudge = diffusion.share * carried[f];
    nudge = nudge < most ? nudge : most;
    nudge = nudge > -most ? nudge : -most;
    // Zeros and the other weights that FP16 holds stay as they are.
    const uint32_t is_inexact = -(uint32_t)(round_to_fp16(weight) != weight);
    rounded[f] = round_to_fp16(weight + float_from_bits(float_bits(nudge) & is_inexact));
    carried[f] += weight - rounded[f];
  }
}

kiln_status round_weights_to_fp16(const Convolution *c, Half *result) {
  const int64_t taps = (int64_t)c->window.size[0] * c->window.size[1], channels = c->channels / c->groups;
  const Diffusion diffusion = taps > 1 ? over_taps : over_channels;
  float *carried = HEAP_NEW(float, 2 * (size_t)c->filters);
  if (!carried) return error_status();
  float *rounded = carried + c->filters;
  for (int64_t i = 0; i < channels * taps; i++) {
    const int64_t first = (i % taps * channels + i / taps) * c->filters;  // the kernel is [tap, channel, filter]
    const float *weights = (const float *)c->kernel->data + first;
    int32_t f = 0;
    for (; f + BLOCK <= c->filters; f += BLOCK) round_block(weights + f, diffusion, carried + f, rounded + f, BLOCK);
    round_block(weights + f, diffusion, carried + f, rounded + f, c->filters - f);
    fp16_from_floats(rounded, result + first, (size_t)c->filters);
  }
  free(carried);
  return KILN_OK;
}

static inline void add_errors(const float *restrict weights, const float *restrict rounded, float mean,
                              float *restrict mean_error, int32_t count) {
  for (int32_t f = 0; f < count; f++) mean_error[f] += (rounded[f] - weights[f]) * mean;
}

Node *bias_corrected_for_fp16(Graph *graph, const Convolution *c, const Half *rounded, const float *channel_means) {
  void *data;
  Node *bias = graph_add_constant(graph, KILN_FLOAT32, &c->bias->shape, &data);
  float *row = bias ? HEAP_NEW(float, c->filters) : NULL, *mean_error = data;
  if (!row) return NULL;
  bias->layer = c->bias->layer;
  for (int64_t k = 0; k < kernel_rows(c); k++) {
    const float *weights = (const float *)c->kernel->data + k * c->filters;
    fp16_to_floats(rounded + k * c->filters, row, (size_t)c->filters);
    int32_t f = 0;
    for (; c->groups == 1 && f + BLOCK <= c->filters; f += BLOCK)
      add_errors(weights + f, row + f, channel_means[k % c->channels], mean_error + f, BLOCK);
    for (; f < c->filters; f++)
      add_errors(weights + f, row + f, channel_means[kernel_channel(c, k, f)], mean_error + f, 1);
  }
  free(row);
  for (int32_t f = 0; f < c->filters; f++) {
    const float old = (float)constant_at(c->bias, f), most = MOST_BIAS_CORRECTION * fabsf(old);
    mean_error[f] = isfinite(mean_error[f]) ? old - fmaxf(-most, fminf(mean_error[f], most)) : old;
  }
  return bias;
}
