// The vector layer for AVX-512. See vector.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_VECTOR_AVX512_H
#define KILN_BACKENDS_CPU_KERNELS_VECTOR_AVX512_H

#ifdef THROUGH_SIMDE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#else
#include <immintrin.h>
#endif

#define SET_NAME "avx512"
#define DOT_SET_NAME "avx512vnni"
#define IN_SET(name) name##_avx512
#define LANES 16
#define REGISTERS 32
#define HAS_PAIRED_PRODUCTS
typedef float Vector __attribute__((vector_size(64)));

INLINE Vector vector_splat(float value) { return _mm512_set1_ps(value); }
INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vector vector_min(Vector a, Vector b) { return _mm512_min_ps(a, b); }
INLINE Vector vector_max(Vector a, Vector b) { return _mm512_max_ps(a, b); }
INLINE Vector vector_sqrt(Vector a) { return _mm512_sqrt_ps(a); }

// Given the intrinsic, compilers shuffle and spill a full tile's registers.
INLINE void vector_accumulate(Vector *accumulator, Vector a, Vector b) {
#ifdef THROUGH_SIMDE
  *accumulator = vector_fma(a, b, *accumulator);
#else
  Vector result = *accumulator;
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  *accumulator = result;
#endif
}

INLINE void vector_store_first(float *to, Vector value, int count) {
#ifdef THROUGH_SIMDE
  memcpy(to, &value, (size_t)count * sizeof(float));  // SIMDe 0.7 has no masked store
#else
  _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
#endif
}

INLINE bool vector_any_sign(Vector a) {
  return _mm512_test_epi32_mask(_mm512_castps_si512(a), _mm512_set1_epi32(INT32_MIN)) != 0;
}
INLINE Vector vector_zip_low(Vector a, Vector b) {
  return _mm512_permutex2var_ps(a, _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0), b);
}
INLINE Vector vector_zip_high(Vector a, Vector b) {
  return _mm512_permutex2var_ps(a, _mm512_set_epi32(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8), b);
}

#endif
