// Integer operations for AVX2 and AVX-512, with or without VNNI. See integers.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_X86_H
#define KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_X86_H

#ifdef DOT_PRODUCTS
#define WORD_ELEMENTS 4
#define INPUT_OFFSET 128
#else
// The multiplication of bytes that these processors have saturates, so elements are widened.
#define WORD_ELEMENTS 2
#define INPUT_OFFSET 0
#endif

INLINE void integers_dot(Integers *accumulator, Integers input, Integers weights) {
  Integers result = *accumulator;
#if defined(DOT_PRODUCTS) && LANES == 16
  __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(result) : "v"(input), "v"(weights));
#elif defined(DOT_PRODUCTS)
  __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(result) : "x"(input), "x"(weights));
#else
  Integers products;
  __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(result), "=v"(products)
                   : "v"(input), "v"(weights));
#endif
  *accumulator = result;
}

#if LANES == 16

INLINE Vector integers_to_floats(Integers x) { return _mm512_cvtepi32_ps((__m512i)x); }
INLINE Integers integers_nearest(Vector x) { return (Integers)_mm512_cvtps_epi32(x); }
INLINE Integers integers_load_bytes(const int8_t *from) {
  return (Integers)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from));
}
INLINE Integers integers_load_shorts(const int8_t *from) {
  return (Integers)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
}
INLINE Bytes integers_to_bytes(Integers x) { return (Bytes)_mm512_cvtsepi32_epi8((__m512i)x); }
INLINE void bytes_store_first(int8_t *to, Bytes bytes, int count) {
  _mm_mask_storeu_epi8(to, (__mmask16)((1u << count) - 1), (__m128i)bytes);
}

#else

INLINE Vector integers_to_floats(Integers x) { return _mm256_cvtepi32_ps((__m256i)x); }
INLINE Integers integers_nearest(Vector x) { return (Integers)_mm256_cvtps_epi32(x); }
INLINE Integers integers_load_bytes(const int8_t *from) {
  return (Integers)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from));
}
INLINE Integers integers_load_shorts(const int8_t *from) {
  return (Integers)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
}
INLINE Bytes integers_to_bytes(Integers x) {
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  return (Bytes)_mm_packs_epi16(shorts, shorts);
}

#endif
#endif
