// Int8 elements. A level q stands for scale * (q - ZERO). Conversions go through the bits of a float near 1.5 * 2^23,
// whose last place is 1, because the instructions that convert run at an eighth of the speed of those that add.
#pragma once
#include "checks.cuh"

constexpr float LEVEL_ORIGIN = 12582912.0f;
constexpr u32 LEVEL_ORIGIN_BITS = 0x4b400000u;

// Loads give plain levels, or levels less a zero point.
template <int N>
struct StoredLevels {
  Pack<u32, N / 4> words;
  template <int ZERO = 0>
  DEVICE Floats<N> get() const {
    Floats<N> x;
    UNROLL for (int i = 0; i < N; i++) {
      x.at[i] = __uint_as_float(pick_bytes(words.at[i / 4] ^ 0x80808080u, LEVEL_ORIGIN_BITS, 0x7650 + i % 4)) -
                (LEVEL_ORIGIN + 128 + ZERO);
    }
    return x;
  }
};
template <int N>
struct Stored<signed char, N> {
  Pack<signed char, N> levels;
  template <int ZERO = 0>
  DEVICE Floats<N> get() const {
    Floats<N> x;
    UNROLL for (int i = 0; i < N; i++) x.at[i] = (float)(levels.at[i] - ZERO);
    return x;
  }
};
template <>
struct Stored<signed char, 4> : StoredLevels<4> {};
template <>
struct Stored<signed char, 8> : StoredLevels<8> {};
template <>
struct Stored<signed char, 16> : StoredLevels<16> {};

template <int ZERO, int N>
DEVICE Floats<N> from_levels(Floats<N> x, float scale) {
  UNROLL for (int i = 0; i < N; i++) x.at[i] = (x.at[i] - ZERO) * scale;
  return x;
}

template <int ZERO, int N>
DEVICE Floats<N> from_levels(const Stored<signed char, N> &stored, float scale) {
  return from_levels<0>(stored.template get<ZERO>(), scale);
}

// The origin plus the nearest level, less 1 if ZERO is odd: ties must go to an even distance from ZERO.
template <int ZERO>
DEVICE float near_origin(float x, float inverse_scale) {
  const float shifted = fmaf(x, inverse_scale, LEVEL_ORIGIN + (ZERO & ~1));
  return fminf(fmaxf(shifted, LEVEL_ORIGIN - 128 - (ZERO & 1)), LEVEL_ORIGIN + 127 - (ZERO & 1));
}

template <int ZERO>
DEVICE int to_level(float x, float inverse_scale) {
  return (int)(__float_as_uint(near_origin<ZERO>(x, inverse_scale)) - LEVEL_ORIGIN_BITS) + (ZERO & 1);
}

// What the nearest level stands for.
template <int ZERO>
DEVICE float round_to_level(float x, float inverse_scale, float scale) {
  return (near_origin<ZERO>(x, inverse_scale) - (LEVEL_ORIGIN + (ZERO & ~1))) * scale;
}

// A mean of levels often lies halfway between two, give or take the noise of its arithmetic. Rounding first to 1/1024
// of a level removes that noise, so that such ties go to the even level. Up to 1024 terms, nothing else is so near.
template <int N>
DEVICE Floats<N> settle_mean(Floats<N> x, float inverse_scale, float scale) {
  constexpr float FINE_ORIGIN = LEVEL_ORIGIN / 1024;
  UNROLL for (int i = 0; i < N; i++) x.at[i] =
      (fmaf(x.at[i], inverse_scale, FINE_ORIGIN) + (LEVEL_ORIGIN - FINE_ORIGIN) - LEVEL_ORIGIN) * scale;
  return x;
}

template <int ZERO>
DEVICE u32 pack_levels(const float *x, float inverse_scale) {
#ifdef ROUNDS_BYTES_QUICKLY
  // After a ReLU, ZERO is the lowest level, and unsigned bytes save adding it.
  if (ZERO % 2 == 0) {
    float moved[4];
    UNROLL for (int i = 0; i < 4; i++) moved[i] = ZERO % 128 ? fmaf(x[i], inverse_scale, ZERO) : x[i] * inverse_scale;
    return ZERO == -128 ? pack_rounded_bytes<false>(moved) ^ 0x80808080u : pack_rounded_bytes<true>(moved);
  }
#endif
  // Packing saturates, so it is enough that the floats are not negative, which would reverse the order of their bits.
  const auto level = [&](int i) {
    const float shifted = fmaxf(fmaf(x[i], inverse_scale, LEVEL_ORIGIN), 0);
    return (int)(__float_as_uint(shifted) - LEVEL_ORIGIN_BITS) + ZERO;
  };
  return pack_bytes(level(0), level(1), level(2), level(3));
}

// As store_channels.
template <int N, int CHANNELS, int ZERO>
DEVICE void store_levels(signed char *pixel, int channel, const Floats<N> &x, float inverse_scale) {
  if (CHANNELS % N == 0 && N >= 4) {
    Pack<u32, divide_up(N, 4)> words;
    UNROLL for (int i = 0; i < N / 4; i++) words.at[i] = pack_levels<ZERO>(x.at + 4 * i, inverse_scale);
    *(Pack<u32, divide_up(N, 4)> *)(pixel + channel) = words;
    return;
  }
  UNROLL for (int i = 0; i < N; i++) {
    if (CHANNELS % N == 0 || channel + i < CHANNELS)
      pixel[channel + i] = (signed char)to_level<ZERO>(x.at[i], inverse_scale);
  }
}
