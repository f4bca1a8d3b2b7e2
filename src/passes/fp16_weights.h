// Rounds the weights of a convolution or a dense layer to FP16, so that the errors within each filter cancel.
#ifndef KILN_PASSES_FP16_WEIGHTS_H
#define KILN_PASSES_FP16_WEIGHTS_H

#include "base/half.h"
#include "graph/convolution.h"
#include "graph/graph.h"

// The distance between the FP16 values around a float.
static inline float fp16_spacing(float value) {
  const float binade = float_from_bits(float_bits(value) & 0x7f800000);
  return (binade > HALF_LEAST_NORMAL ? binade : HALF_LEAST_NORMAL) * 0x1p-10f;
}

// The nearest FP16 value, as a float, in a form that compilers turn into vector code. Beside the addend, a float's last
// place is the FP16 spacing, so the addition does the rounding. The two products make what is out of range infinite.
static inline float round_to_fp16(float value) {
  const float spacing = fp16_spacing(value), addend = (spacing < 64 ? spacing : 64) * 0x1.8p23f;
  return (value + addend - addend) * 0x1p112f * 0x1p-112f;
}

// The kernel must be float32, and within the range of FP16. A weight that FP16 holds exactly, such as zero, stays.
kiln_status round_weights_to_fp16(const Convolution *c, Half *result);
// A new bias for a convolution that has one, less what the rounding of its kernel adds to each filter's mean result.
Node *bias_corrected_for_fp16(Graph *graph, const Convolution *c, const Half *rounded, const float *channel_means);

#endif
