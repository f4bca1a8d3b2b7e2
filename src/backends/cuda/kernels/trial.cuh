// The tuner's own kernel, which makes inputs and compares results without moving them to the host.
#pragma once
#include "common.cuh"

struct TrialJob {
  char *data;
  const char *expected;  // null asks for `data` to be filled with numbers between -1 and 1
  u64 count;
  u32 halves, seed;
};

// Each warp leaves its largest difference and its largest expected magnitude. Elements that should stay untouched hold
// NaN on both sides.
DEVICE void run_trial_job(const TrialJob &job, float *maxima) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  float difference = 0, magnitude = 0;
  wait_for_inputs();
  for (u64 i = thread; i < job.count; i += gridDim.x * blockDim.x) {
    if (!job.expected) {
      u32 bits = ((u32)i + job.seed) * 0x9e3779b1u;
      bits = (bits ^ bits >> 15) * 0x85ebca6bu;
      const float value = (float)((bits ^ bits >> 13) >> 8) / (1 << 23) - 1;
      job.halves ? put((half *)job.data + i, value) : put((float *)job.data + i, value);
      continue;
    }
    const float got = job.halves ? to_float(((const half *)job.data)[i]) : ((const float *)job.data)[i];
    const float want = job.halves ? to_float(((const half *)job.expected)[i]) : ((const float *)job.expected)[i];
    if (want - want == 0) {
      magnitude = fmaxf(magnitude, fabsf(want));
      difference = fmaxf(difference, got == got ? fabsf(got - want) : 3e38f);
    } else if (want != want && got == got) {
      difference = 3e38f;
    }
  }
  for (int lanes = 16; lanes; lanes /= 2) {
    difference = fmaxf(difference, shuffle_xor(difference, lanes));
    magnitude = fmaxf(magnitude, shuffle_xor(magnitude, lanes));
  }
  if (thread % 32 == 0) store<2>(maxima + thread / 32 * 2, Floats<2>{{difference, magnitude}});
}
