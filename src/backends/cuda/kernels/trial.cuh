// The tuner's own kernel, which makes inputs and compares results without moving them to the host.
#pragma once
#include "common.cuh"

struct TrialJob {
  char *data;
  const char *expected;  // null asks for `data` to be filled with numbers between -1 and 1
  u64 count;
  u32 element_bytes, seed;
  float allowed;  // differences above this are counted
};

// Quantised values count as fractions of their range.
DEVICE float element_at(const TrialJob &job, const char *data, u64 i) {
  if (job.element_bytes == 1) return ((const signed char *)data)[i] / 128.0f;
  return job.element_bytes == 2 ? to_float(((const half *)data)[i]) : ((const float *)data)[i];
}

// Each warp leaves its largest difference, its largest expected magnitude and that count. Elements that should stay
// untouched hold NaN on both sides.
DEVICE void run_trial_job(const TrialJob &job, float *maxima) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  float difference = 0, magnitude = job.element_bytes == 1, strays = 0;
  wait_for_inputs();
  for (u64 i = thread; i < job.count; i += gridDim.x * blockDim.x) {
    if (!job.expected) {
      u32 bits = ((u32)i + job.seed) * 0x9e3779b1u;
      bits = (bits ^ bits >> 15) * 0x85ebca6bu;
      const float value = (float)((bits ^ bits >> 13) >> 8) / (1 << 23) - 1;
      if (job.element_bytes == 1) job.data[i] = (signed char)(value * 127);
      if (job.element_bytes == 2) put((half *)job.data + i, value);
      if (job.element_bytes == 4) put((float *)job.data + i, value);
      continue;
    }
    const float got = element_at(job, job.data, i), want = element_at(job, job.expected, i);
    if (want - want == 0) {
      magnitude = fmaxf(magnitude, fabsf(want));
      difference = fmaxf(difference, got == got ? fabsf(got - want) : 3e38f);
      strays += fabsf(got - want) > job.allowed;
    } else if (want != want && got == got) {
      difference = 3e38f;
    }
  }
  for (int lanes = 16; lanes; lanes /= 2) {
    difference = fmaxf(difference, shuffle_xor(difference, lanes));
    magnitude = fmaxf(magnitude, shuffle_xor(magnitude, lanes));
    strays += shuffle_xor(strays, lanes);
  }
  if (thread % 32 == 0) store<4>(maxima + thread / 32 * 4, Floats<4>{{difference, magnitude, strays}});
}
