// The vector layer for NEON on 64-bit Arm. See vector.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_VECTOR_NEON_H
#define KILN_BACKENDS_CPU_KERNELS_VECTOR_NEON_H

#include <arm_neon.h>

#define SET_NAME "neon"
#define DOT_SET_NAME "neondot"
#define IN_SET(name) name##_neon
#define LANES 4
#define REGISTERS 32
typedef float Vector __attribute__((vector_size(16)));

INLINE Vector vector_splat(float value) { return vdupq_n_f32(value); }
INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
INLINE Vector vector_min(Vector a, Vector b) { return vminq_f32(a, b); }
INLINE Vector vector_max(Vector a, Vector b) { return vmaxq_f32(a, b); }
INLINE void vector_accumulate(Vector *accumulator, Vector a, Vector b) {
  *accumulator = vector_fma(a, b, *accumulator);
}
INLINE Vector vector_max_number(Vector a, Vector b) { return vmaxnmq_f32(a, b); }
INLINE Vector vector_sqrt(Vector a) { return vsqrtq_f32(a); }

INLINE void vector_store_first(float *to, Vector value, int count) {
  if (count & 2) vst1_f32(to, vget_low_f32(value));
  if (count & 1) to[count - 1] = count & 2 ? value[2] : value[0];
}

INLINE bool vector_any_sign(Vector a) { return vminvq_s32(vreinterpretq_s32_f32(a)) < 0; }
INLINE Vector vector_zip_low(Vector a, Vector b) { return vzip1q_f32(a, b); }
INLINE Vector vector_zip_high(Vector a, Vector b) { return vzip2q_f32(a, b); }

#endif
