// Rounding, sines and powers on vectors. A lane that is out of a fast formula's range goes to the C library by itself,
// so no result depends on its neighbours.
#ifndef KILN_BACKENDS_CPU_KERNELS_ELEMENTARY_H
#define KILN_BACKENDS_CPU_KERNELS_ELEMENTARY_H

#include <float.h>

#include "backends/cpu/kernels/transcendental.h"

#define ALL_LANES (~(Integers){0})

OUTLINE Vector replace_lanes(Vector result, Integers which, float (*function)(float), Vector x) {
  for (int i = 0; i < LANES; i++)
    if (which[i]) result[i] = function(x[i]);
  return result;
}

OUTLINE Vector replace_pairs(Vector result, Integers which, float (*function)(float, float), Vector x, Vector y) {
  for (int i = 0; i < LANES; i++)
    if (which[i]) result[i] = function(x[i], y[i]);
  return result;
}

INLINE Vector each_lane(float (*function)(float), Vector x) { return replace_lanes(x, ALL_LANES, function, x); }
INLINE Vector each_pair(float (*function)(float, float), Vector x, Vector y) {
  return replace_pairs(x, ALL_LANES, function, x, y);
}

// ---- Rounding

INLINE Vector vector_sign(Vector x) {
  return vector_select((Integers)(vector_abs(x) > 0), vector_with_sign(vector_splat(1), x), x);
}

// To the nearest even. Floats from 2^23 on have no fraction, so adding that much rounds a smaller one.
INLINE Vector vector_round(Vector x) {
  const Vector size = vector_abs(x);
  return vector_select((Integers)(size < 0x1p23f), vector_with_sign(size + 0x1p23f - 0x1p23f, x), x);
}

INLINE Vector vector_floor(Vector x) {
  const Vector nearest = vector_round(x);
  return vector_select((Integers)(nearest > x), nearest - 1, nearest);
}

// ---- Sines

// sin(x + quarter_turns * pi / 2). The first three parts of pi / 2 are so short that their multiples are exact.
INLINE Vector shifted_sine(Vector x, const uint32_t quarter_turns, float (*exact)(float)) {
  static const float half_pi[] = {0x1.92p0f, 0x1.fbp-12f, 0x1.51p-22f, 0x1.0b4612p-34f};
  static const float sines[] = {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6};
  static const float cosines[] = {1.0f / 40320, -1.0f / 720, 1.0f / 24, -1.0f / 2, 1};
  const Vector shifted = vector_fma(x, vector_splat((float)M_2_PI), vector_splat(ROUNDER)), whole = shifted - ROUNDER;
  Vector r = x;
  UNROLL for (size_t i = 0; i < COUNT_OF(half_pi); i++) r = vector_fma(whole, vector_splat(-half_pi[i]), r);
  const Vector square = r * r,
               sine = r * vector_fma(square, vector_polynomial(square, sines, COUNT_OF(sines)), vector_splat(1));
  const Bits quadrant = (Bits)shifted + quarter_turns;
  const Vector size =
      vector_select((Integers)((quadrant & 1) == 0), sine, vector_polynomial(square, cosines, COUNT_OF(cosines)));
  const Vector result = (Vector)((Bits)size ^ (quadrant & 2) << 30);
  const Integers far = (Integers)(vector_abs(x) > 0x1p15f);
  return vector_any(far) ? replace_lanes(result, far, exact, x) : result;
}

INLINE Vector vector_sin(Vector x) { return shifted_sine(x, 0, sinf); }
INLINE Vector vector_cos(Vector x) { return shifted_sine(x, 1, cosf); }

// ---- Powers

// x^y for a positive, normal x, as a fraction and the power of two that multiplies it. It is computed in float64, so
// that a power that a float can hold, such as 10^4, is exact. Compilers turn the loop into vector code.
INLINE Vector fraction_of_power(Vector x, Vector y, Vector *exponent) {
  static const double logarithm[] = {2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2};
  static const double exponential[] = {1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
                                       1.0 / 24,     1.0 / 6,     0.5,        1,         1};
  float m[LANES], n[LANES], power[LANES], fractions[LANES], exponents[LANES];
  Vector whole;
  vector_store(m, split_exponent(x, &whole));
  vector_store(n, whole);
  vector_store(power, y);
  for (int i = 0; i < LANES; i++) {
    const double s = (m[i] - 1.0) / (m[i] + 1.0);
    double series = logarithm[0], fraction = exponential[0];
    UNROLL for (size_t k = 1; k < COUNT_OF(logarithm); k++) series = series * (s * s) + logarithm[k];
    const double bits = power[i] * (n[i] + s * series * M_LOG2E), rounded = bits + 0x1.8p52 - 0x1.8p52;
    UNROLL for (size_t k = 1; k < COUNT_OF(exponential); k++) fraction =
        fraction * ((bits - rounded) * M_LN2) + exponential[k];
    fractions[i] = (float)fraction;
    exponents[i] = (float)rounded;
  }
  *exponent = vector_load(exponents);
  return vector_load(fractions);
}

OUTLINE Vector any_power(Vector x, Vector y) {
  const Vector size = vector_abs(x);
  Vector exponent;
  const Vector fraction = fraction_of_power(size, y, &exponent);
  const Vector power = fraction * power_of_two((Integers)((Bits)(exponent + ROUNDER) << 22) >> 22);
  const Integers is_whole = (Integers)(vector_round(y) == y),
                 is_odd = is_whole & (Integers)(vector_round(y / 2) != y / 2);
  const Integers vanishes = (Integers)((x == 0) & (y > 0));
  const Integers is_usual =
      (Integers)((size >= FLT_MIN) & (size < INFINITY) & (vector_abs(exponent) < 126)) & ((Integers)(x > 0) | is_whole);
  const Vector result = vector_with_sign(vector_select(vanishes, vector_zero(), power), (Vector)(is_odd & (Integers)x));
  const Integers rest = ~(is_usual | vanishes);
  return vector_any(rest) ? replace_pairs(result, rest, powf, x, y) : result;
}

INLINE Vector vector_pow(Vector x, Vector y) {
  const Vector product = vector_select((Integers)(y == 2), x * x, x * x * x);
  const Integers others = (Integers)((y != 2) & (y != 3));
  return vector_any(others) ? vector_select(others, any_power(x, y), product) : product;
}

#endif
