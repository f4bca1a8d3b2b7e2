// Run-time checks (backends/checks.h). Each has a flag in mapped host memory, which a kernel writes only on failure.
// That store is predicated, so a check that passes costs a few instructions and no branch.
#pragma once
#include "common.cuh"

constexpr u32 INFINITE_HALF2 = 0x7c007c00u;

DEVICE void fail_check_if(bool failed, char *flag) {
  if (failed) *flag = 1;
}

DEVICE bool is_finite(float x) { return fabsf(x) < __uint_as_float(0x7f800000u); }
DEVICE bool exceeds_fp16(float x) { return fabsf(x) >= 65520.0f; }  // false for NaN

DEVICE bool is_outside(float x, float low, float high, bool takes_nan) {
  return takes_nan ? x < low || x > high : !(x >= low && x <= high);
}

// The greater magnitude in each place, of two half2 values. NaN is passed over.
DEVICE u32 max_magnitudes(u32 x, u32 y) { return max_half2(abs_half2(x), abs_half2(y)); }

// The same of `amax` and more pairs.
template <int PAIRS>
DEVICE u32 max_magnitudes(u32 amax, const Pack<u32, PAIRS> &pairs) {
  UNROLL for (int i = 0; i < PAIRS; i++) amax = max_magnitudes(amax, pairs.at[i]);
  return amax;
}

// N values that an epilogue stores as fp16, from channel `channel` on, of a pixel that has CHANNELS. With
// MAY_BE_INFINITE, an infinity such as the logarithm of zero is no overflow, since float32 gives it too.
template <int N, int CHANNELS, bool MAY_BE_INFINITE>
struct Fp16Range {
  // Whole vectors are tested a half2 at a time. They are rounded as the store does, so the compiler does that once.
  static constexpr bool IN_PAIRS = __CUDA_ARCH__ >= 800 && N > 1 && CHANNELS % N == 0 && !MAY_BE_INFINITE;

  template <class Values>
  static DEVICE Pack<u32, divide_up(N, 2)> rounded(const Values &x) {
    StoredHalf2<N> stored;
    stored.set(x);
    return stored.pairs;
  }

  template <class Values>
  static DEVICE bool overflows(int channel, const Values &x) {
    bool failed = false;
    UNROLL for (int i = 0; i < N; i++) {
      const bool exists = CHANNELS % N == 0 || channel + i < CHANNELS;
      failed |= exists && exceeds_fp16(element(x, i)) && (!MAY_BE_INFINITE || is_finite(element(x, i)));
    }
    return failed;
  }

  template <class Values>
  static DEVICE void check(char *flag, int channel, const Values &x) {
    if (!IN_PAIRS) return fail_check_if(overflows(channel, x), flag);
    const auto pairs = rounded(x);
    u32 amax = pairs.at[0];
    UNROLL for (int i = 1; i < N / 2; i++) amax = max_magnitudes(amax, pairs.at[i]);
    fail_check_if(has_infinite_half(amax), flag);
  }

  // For a kernel whose vectors are short, so that a test of each would cost too much. It keeps the greatest magnitudes
  // in a register, and tests that once at its end.
  template <class Values>
  static DEVICE void check(u32 *amax, int channel, const Values &x) {
    if (IN_PAIRS) *amax = max_magnitudes(*amax, rounded(x));
    if (!IN_PAIRS && overflows(channel, x)) *amax = INFINITE_HALF2;
  }
};
