// Quantising and dequantising int8. A quantised value q stands for scale * (q - ZERO_POINT). Conversions add a magic
// bias, 1.5 * 2^23, whose last place is 1, and read the bits of that float, because the instructions that convert run
// at an eighth of the speed of those that add.
#pragma once
#include "checks.cuh"

constexpr float MAGIC_BIAS = 12582912.0f;
constexpr u32 MAGIC_BIAS_BITS = 0x4b400000u;

// Loads give the quantised values as floats, less a zero point if one is named.
template <int N>
struct StoredInt8x4 {
  Pack<u32, N / 4> words;
  template <int ZERO_POINT = 0>
  DEVICE Floats<N> get() const {
    Floats<N> x;
    UNROLL for (int i = 0; i < N; i++) {
      x.at[i] = __uint_as_float(byte_perm(words.at[i / 4] ^ 0x80808080u, MAGIC_BIAS_BITS, 0x7650 + i % 4)) -
                (MAGIC_BIAS + 128 + ZERO_POINT);
    }
    return x;
  }
};
template <int N>
struct Stored<signed char, N> {
  Pack<signed char, N> values;
  template <int ZERO_POINT = 0>
  DEVICE Floats<N> get() const {
    Floats<N> x;
    UNROLL for (int i = 0; i < N; i++) x.at[i] = (float)(values.at[i] - ZERO_POINT);
    return x;
  }
};
template <>
struct Stored<signed char, 4> : StoredInt8x4<4> {};
template <>
struct Stored<signed char, 8> : StoredInt8x4<8> {};
template <>
struct Stored<signed char, 16> : StoredInt8x4<16> {};

template <int ZERO_POINT, int N>
DEVICE Floats<N> dequantize(Floats<N> x, float scale) {
  UNROLL for (int i = 0; i < N; i++) x.at[i] = (x.at[i] - ZERO_POINT) * scale;
  return x;
}

template <int ZERO_POINT, int N>
DEVICE Floats<N> dequantize(const Stored<signed char, N> &stored, float scale) {
  return dequantize<0>(stored.template get<ZERO_POINT>(), scale);
}

// The magic bias plus the quantised value, less 1 if ZERO_POINT is odd: ties must go to an even distance from it.
template <int ZERO_POINT>
DEVICE float add_magic_bias(float x, float inverse_scale) {
  const float shifted = fmaf(x, inverse_scale, MAGIC_BIAS + (ZERO_POINT & ~1));
  return fminf(fmaxf(shifted, MAGIC_BIAS - 128 - (ZERO_POINT & 1)), MAGIC_BIAS + 127 - (ZERO_POINT & 1));
}

template <int ZERO_POINT>
DEVICE int quantize(float x, float inverse_scale) {
  return (int)(__float_as_uint(add_magic_bias<ZERO_POINT>(x, inverse_scale)) - MAGIC_BIAS_BITS) + (ZERO_POINT & 1);
}

// Quantises and dequantises again.
template <int ZERO_POINT>
DEVICE float fake_quantize(float x, float inverse_scale, float scale) {
  return (add_magic_bias<ZERO_POINT>(x, inverse_scale) - (MAGIC_BIAS + (ZERO_POINT & ~1))) * scale;
}

// A mean of quantised values often lies halfway between two, give or take the noise of its arithmetic. Rounding first
// to 1/1024 of a step removes that noise, so that such ties go to even. Up to 1024 values, nothing else is so near.
template <int N>
DEVICE Floats<N> snap_mean(Floats<N> x, float inverse_scale, float scale) {
  constexpr float FINE_BIAS = MAGIC_BIAS / 1024;
  UNROLL for (int i = 0; i < N; i++) x.at[i] =
      (fmaf(x.at[i], inverse_scale, FINE_BIAS) + (MAGIC_BIAS - FINE_BIAS) - MAGIC_BIAS) * scale;
  return x;
}

template <int ZERO_POINT>
DEVICE u32 requantize_int8x4(const float *x, float inverse_scale) {
#ifdef ROUNDS_INT8_QUICKLY
  // After a ReLU, ZERO_POINT is the lowest value, and unsigned bytes save adding it.
  if (ZERO_POINT % 2 == 0) {
    float moved[4];
    UNROLL for (int i = 0; i < 4; i++) moved[i] =
        ZERO_POINT % 128 ? fmaf(x[i], inverse_scale, ZERO_POINT) : x[i] * inverse_scale;
    return ZERO_POINT == -128 ? pack_rounded_int8x4<false>(moved) ^ 0x80808080u : pack_rounded_int8x4<true>(moved);
  }
#endif
  // Packing saturates, so it is enough that the floats are not negative, which would reverse the order of their bits.
  const auto quantized = [&](int i) {
    const float shifted = fmaxf(fmaf(x[i], inverse_scale, MAGIC_BIAS), 0);
    return (int)(__float_as_uint(shifted) - MAGIC_BIAS_BITS) + ZERO_POINT;
  };
  return pack_int8x4(quantized(0), quantized(1), quantized(2), quantized(3));
}

// As store_channels.
template <int N, int CHANNELS, int ZERO_POINT>
DEVICE void store_requantized(signed char *pixel, int channel, const Floats<N> &x, float inverse_scale) {
  if (CHANNELS % N == 0 && N >= 4) {
    Pack<u32, divide_up(N, 4)> words;
    UNROLL for (int i = 0; i < N / 4; i++) words.at[i] = requantize_int8x4<ZERO_POINT>(x.at + 4 * i, inverse_scale);
    *(Pack<u32, divide_up(N, 4)> *)(pixel + channel) = words;
    return;
  }
  UNROLL for (int i = 0; i < N; i++) {
    if (CHANNELS % N == 0 || channel + i < CHANNELS)
      pixel[channel + i] = (signed char)quantize<ZERO_POINT>(x.at[i], inverse_scale);
  }
}
