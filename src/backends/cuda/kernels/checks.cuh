// Run-time checks (backends/checks.h). Each has a flag in mapped host memory, which a kernel writes only on failure.
// That store is predicated, so a check that passes costs a few instructions and no branch.
#pragma once
#include "common.cuh"

DEVICE void fail_check_if(bool failed, char *flag) {
  if (failed) *flag = 1;
}

DEVICE bool is_finite(float x) { return fabsf(x) < __uint_as_float(0x7f800000u); }
DEVICE bool exceeds_fp16(float x) { return fabsf(x) >= 65520.0f; }  // false for NaN

// The greater magnitude in each place, of two pairs of halves. NaN is passed over.
DEVICE u32 max_magnitudes(u32 x, u32 y) { return max_halves(abs_halves(x), abs_halves(y)); }

template <int PAIRS>
DEVICE u32 max_magnitudes(const Pack<u32, PAIRS> &pairs) {
  u32 greatest = pairs.at[0];
  UNROLL for (int i = 1; i < PAIRS; i++) greatest = max_magnitudes(greatest, pairs.at[i]);
  return greatest;
}

// Checks N values that an epilogue stores as halves, from channel `channel` on, of a pixel that has CHANNELS.
// With MAY_BE_INFINITE, an infinity such as the logarithm of zero is no overflow, since float32 gives it too.
template <int N, int CHANNELS, bool MAY_BE_INFINITE, class Values>
DEVICE void check_fp16_range(char *flag, int channel, const Values &x) {
  if (__CUDA_ARCH__ >= 800 && N > 1 && CHANNELS % N == 0 && !MAY_BE_INFINITE) {
    // This rounds as the store does, so the compiler does that once, and the halves are tested two at a time.
    StoredPairs<N> stored;
    stored.set(x);
    return fail_check_if(has_infinite_half(max_magnitudes(stored.pairs)), flag);
  }
  bool failed = false;
  UNROLL for (int i = 0; i < N; i++) {
    const bool exists = CHANNELS % N == 0 || channel + i < CHANNELS;
    failed |= exists && exceeds_fp16(element(x, i)) && (!MAY_BE_INFINITE || is_finite(element(x, i)));
  }
  fail_check_if(failed, flag);
}
