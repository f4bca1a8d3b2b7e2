// Integer operations for any processor. See integers.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_PORTABLE_H
#define KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_PORTABLE_H

#define WORD_ELEMENTS 2
#define INPUT_OFFSET 0

// Adding it rounds a small float to an integer, which then fills the sum's low bits.
#define INTEGER_ROUNDER 0x1.8p23f

INLINE Integers low_halves(Integers x) { return (Integers)((Bits)x << 16) >> 16; }

// Unsigned, since the lanes past a panel's end hold anything and may wrap.
INLINE void integers_dot(Integers *accumulator, Integers input, Integers weights) {
  *accumulator = (Integers)((Bits)*accumulator + (Bits)(low_halves(input) * low_halves(weights)) +
                            (Bits)((input >> 16) * (weights >> 16)));
}

INLINE Vector integers_to_floats(Integers x) {
  Vector result = {0};
  UNROLL for (int i = 0; i < LANES; i++) result[i] = (float)x[i];
  return result;
}

INLINE Integers integers_nearest(Vector x) {
  const Vector shifted = vector_clamp(x, vector_splat(-0x1p20f), vector_splat(0x1p20f)) + INTEGER_ROUNDER;
  return (Integers)((Bits)shifted << 10) >> 10;
}

OUTLINE Integers integers_load_bytes(const int8_t *from) {
  Integers result = {0};
  UNROLL for (int i = 0; i < LANES; i++) result[i] = (int32_t)from[i];
  return result;
}

INLINE Integers integers_load_shorts(const int8_t *from) {
  int16_t shorts[2 * LANES];
  for (int i = 0; i < 2 * LANES; i++) shorts[i] = (int16_t)from[i];
  Integers result;
  memcpy(&result, shorts, sizeof result);
  return result;
}

OUTLINE Bytes integers_to_bytes(Integers x) {
  const Integers below = x<INT8_MIN, above = x> INT8_MAX;
  x = (x & ~(below | above)) | (below & INT8_MIN) | (above & INT8_MAX);
  Bytes result = {0};
  UNROLL for (int i = 0; i < LANES; i++) result[i] = (int8_t)x[i];
  return result;
}

#endif
