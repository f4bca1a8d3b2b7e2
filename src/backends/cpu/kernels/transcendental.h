// Exponentials, logarithms and the error function on vectors, each to a few units in the last place. NaN stays NaN.
#ifndef KILN_BACKENDS_CPU_KERNELS_TRANSCENDENTAL_H
#define KILN_BACKENDS_CPU_KERNELS_TRANSCENDENTAL_H

#include <math.h>

#include "backends/cpu/kernels/vector.h"

#define ROUNDER 0x1.8p23f  // adding it rounds to an integer, which then fills the sum's low bits
#define LN2_HIGH 0x1.62ep-1f
#define LN2_LOW 0x1.0bfbe8p-15f

// Highest power first.
INLINE Vector vector_polynomial(Vector x, const float *coefficients, const int count) {
  Vector sum = vector_splat(coefficients[0]);
  UNROLL for (int i = 1; i < count; i++) sum = vector_fma(sum, x, vector_splat(coefficients[i]));
  return sum;
}

INLINE Vector power_of_two(Integers exponent) { return (Vector)((Bits)(exponent + 127) << 23); }

// Writes x as n ln 2 + r, and gives exp(r) - 1 by Taylor's series.
INLINE Vector reduced_expm1(Vector x, Integers *n) {
  static const float series[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2};
  const Vector shifted = vector_fma(x, vector_splat((float)M_LOG2E), vector_splat(ROUNDER)), whole = shifted - ROUNDER;
  *n = (Integers)((Bits)shifted << 22) >> 22;
  const Vector r = vector_fma(whole, vector_splat(-LN2_LOW), vector_fma(whole, vector_splat(-LN2_HIGH), x));
  return vector_fma(r * r, vector_polynomial(r, series, COUNT_OF(series)), r);
}

INLINE Vector vector_exp(Vector x) {
  Integers n;
  const Vector fraction = reduced_expm1(vector_clamp(x, vector_splat(-104), vector_splat(89)), &n) + 1;
  // In two factors, so that the ends of the range overflow and underflow as they should.
  return fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

// Right for x up to 88, and finite beyond.
INLINE Vector vector_expm1(Vector x) {
  Integers n;
  const Vector fraction = reduced_expm1(vector_clamp(x, vector_splat(-20), vector_splat(88)), &n);
  const Vector scale = power_of_two(n);
  return vector_fma(fraction, scale, scale - 1);
}

INLINE Vector vector_sigmoid(Vector x) { return 1 / (2 + vector_expm1(-x)); }

INLINE Vector vector_tanh(Vector x) {
  const Vector e = vector_expm1(vector_min(vector_splat(40), 2 * vector_abs(x)));
  return vector_with_sign(e / (e + 2), x);
}

// 2 atanh(s), which is log((1 + s) / (1 - s)), for s up to a third.
INLINE Vector log_of_ratio(Vector s) {
  static const float series[] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2};
  return s * vector_polynomial(s * s, series, COUNT_OF(series));
}

// Writes x as m 2^whole, and gives m, which is between the square roots of a half and of two.
INLINE Vector split_exponent(Vector x, Vector *whole) {
  const Integers n = (Integers)((Bits)x - (Bits)vector_splat((float)M_SQRT1_2)) >> 23;
  *whole = (Vector)(n + (Integers)vector_splat(ROUNDER)) - ROUNDER;
  return (Vector)((Bits)x - ((Bits)n << 23));
}

INLINE Vector vector_log(Vector x) {
  Vector whole;
  const Vector m = split_exponent(x, &whole);
  const Vector result = vector_fma(whole, vector_splat((float)M_LN2), log_of_ratio((m - 1) / (m + 1)));
  const Vector otherwise = vector_select((Integers)(x == 0), vector_splat(-INFINITY), vector_sqrt(x));
  return vector_select((Integers)((x > 0) & (x < INFINITY)), result, otherwise);
}

// Near zero, 1 + x would lose x's digits.
INLINE Vector vector_log1p(Vector x) {
  return vector_select((Integers)(vector_abs(x) < 0.5f), log_of_ratio(x / (x + 2)), vector_log(1 + x));
}

INLINE Vector vector_softplus(Vector x) {
  const Vector e = vector_exp(-vector_abs(x));
  return vector_max(vector_zero(), x) + log_of_ratio(e / (e + 2));
}

// erfc(|x|) to within 2e-7, by formula 7.1.26 of Abramowitz and Stegun.
INLINE Vector erfc_of_magnitude(Vector x) {
  static const float series[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  const Vector t = 1 / vector_fma(vector_abs(x), vector_splat(0.3275911f), vector_splat(1));
  return t * vector_polynomial(t, series, COUNT_OF(series)) * vector_exp(-x * x);
}

INLINE Vector vector_erf(Vector x) {
  static const float series[] = {1.0f / 216, -1.0f / 42, 1.0f / 10, -1.0f / 3, 1};
  const Vector near_zero = (float)M_2_SQRTPI * x * vector_polynomial(x * x, series, COUNT_OF(series));
  return vector_select((Integers)(vector_abs(x) < 0.4f), near_zero, vector_with_sign(1 - erfc_of_magnitude(x), x));
}

INLINE Vector vector_gelu(Vector x) {
  const Vector post_op = 0.5f * erfc_of_magnitude(x * (float)M_SQRT1_2);
  return x * vector_select((Integers)(x < 0), post_op, 1 - post_op);
}

#endif
