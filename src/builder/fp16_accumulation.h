// What GPU kernels lose by accumulating or weighing in FP16, for the simulator. docs/cuda.md says which kernels do.
#ifndef KILN_BUILDER_FP16_ACCUMULATION_H
#define KILN_BUILDER_FP16_ACCUMULATION_H

#include "base/random.h"
#include "graph/convolution.h"

// The operands are floats that hold FP16 values.
// Computes a depthwise convolution as the `tile` kernel does, rounding after every tap.
void depthwise_with_fp16_accumulators(const Convolution *c, const float *input, const float *weights, float *result);
// Adds to the exact `result` of an ungrouped convolution errors as large as those of the `gemm` kernel on a GPU without
// tensor cores.
kiln_status add_fp16_gemm_noise(const Convolution *c, const float *input, const float *weights, Random *random,
                                float *result);
// Adds to the exact `result` of attention errors as large as those of rounding its weights for the tensor cores.
void add_fp16_attention_noise(size_t count, Random *random, float *result);

#endif
