// Integer operations for NEON, with or without dot products. See integers.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_NEON_H
#define KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_NEON_H

#define WORD_ELEMENTS 4
#define INPUT_OFFSET 0

INLINE void integers_dot(Integers *accumulator, Integers input, Integers weights) {
  const int8x16_t x = (int8x16_t)input, w = (int8x16_t)weights;
#ifdef DOT_PRODUCTS
  *accumulator = (Integers)vdotq_s32((int32x4_t)*accumulator, x, w);
#else
  // Two products fit 16 bits, since no weight is -128.
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w));
  *accumulator = (Integers)vpadalq_s16((int32x4_t)*accumulator, pairs);
#endif
}

INLINE Vector integers_to_floats(Integers x) { return vcvtq_f32_s32((int32x4_t)x); }
INLINE Integers integers_nearest(Vector x) { return (Integers)vcvtnq_s32_f32(x); }
INLINE Integers integers_load_bytes(const int8_t *from) {
  return (Integers)vmovl_s16(vget_low_s16(vmovl_s8(vld1_s8(from))));
}

INLINE Bytes integers_to_bytes(Integers x) {
  const int16x4_t shorts = vqmovn_s32((int32x4_t)x);
  const int8x8_t bytes = vqmovn_s16(vcombine_s16(shorts, shorts));
  return (Bytes)vcombine_s8(bytes, bytes);
}

#endif
