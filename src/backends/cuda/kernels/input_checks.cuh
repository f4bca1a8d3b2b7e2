// Kernels that only check an input against its limits (graph/input_limits.h).
#pragma once
#include "checks.cuh"

// `limits` has a low and a high one for each channel.
template <int CHANNELS, class Element>
DEVICE void check_range(const Element *values, u32 count, const float *limits, bool takes_nan, char *flag) {
  bool failed = false;
  wait_for_inputs();
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    failed |= is_outside((float)values[i], limits[i % CHANNELS * 2], limits[i % CHANNELS * 2 + 1], takes_nan);
  fail_check_if(failed, flag);
}

// A warp takes a sample. It stops at the first value that is large enough, which is nearly always in its first round.
DEVICE void check_peaks(const float *values, u32 length, float least_peak, char *flag) {
  const float *sample = values + (size_t)blockIdx.x * length;
  float peak = 0;
  wait_for_inputs();
  for (u32 first = 0; first < length && peak < least_peak; first += 32) {
    if (first + threadIdx.x < length) peak = fmaxf(peak, fabsf(sample[first + threadIdx.x]));
    UNROLL for (int lanes = 16; lanes; lanes /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, lanes));
  }
  fail_check_if(peak > 0 && peak < least_peak, flag);
}
