// The vector layer for AVX2 with FMA. See vector.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_VECTOR_AVX2_H
#define KILN_BACKENDS_CPU_KERNELS_VECTOR_AVX2_H

#include <immintrin.h>

#define SET_NAME "avx2"
#define DOT_SET_NAME "avxvnni"
#define IN_SET(name) name##_avx2
#define LANES 8
#define REGISTERS 16
#ifndef DOT_PRODUCTS
#define HAS_PAIRED_INTEGERS
#endif
typedef float Vector __attribute__((vector_size(32)));

INLINE Vector vector_splat(float value) { return _mm256_set1_ps(value); }
INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
INLINE void vector_accumulate(Vector *accumulator, Vector a, Vector b) {
  Vector result = *accumulator;
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(result) : "x"(a), "x"(b));
  *accumulator = result;
}
INLINE Vector vector_min(Vector a, Vector b) { return _mm256_min_ps(a, b); }
INLINE Vector vector_max(Vector a, Vector b) { return _mm256_max_ps(a, b); }
INLINE Vector vector_sqrt(Vector a) { return _mm256_sqrt_ps(a); }

// In pieces, because AMD's processors before Zen 4 take tens of cycles for a masked store.
INLINE void vector_store_first(float *to, Vector value, int count) {
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
  }
  if (count & 2) {
    memcpy(to + (count & 4), &rest, 2 * sizeof(float));
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) to[count - 1] = rest[0];
}

INLINE bool vector_any_sign(Vector a) { return _mm256_movemask_ps(a) != 0; }
INLINE Vector vector_zip_low(Vector a, Vector b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
INLINE Vector vector_zip_high(Vector a, Vector b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

#endif
