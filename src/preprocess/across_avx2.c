// Each half of a vector takes two taps, and a weight is multiplied as two signed halves of 16 bits.
#include "preprocess/across_avx2.h"

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx2"))) static void sum_row(Taps taps, const uint8_t *row, size_t pixel_bytes, size_t positions,
                                                    IntQuad *sums) {
  // Shuffles that put in each word the same channel of two pixels, and the same half of their two weights.
  const __m256i first_tap = _mm256_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2),
                channel = _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3);
  const __m256i first_byte =
      _mm256_add_epi32(_mm256_mullo_epi32(first_tap, _mm256_set1_epi32((int)pixel_bytes)), channel);
  const __m256i pair_pixels = _mm256_add_epi32(_mm256_mullo_epi32(first_byte, _mm256_set1_epi32(0x10001)),
                                               _mm256_set1_epi32((int)(0x80008000u | pixel_bytes << 16)));
  const __m256i pair_lows =
      _mm256_add_epi32(_mm256_mullo_epi32(first_tap, _mm256_set1_epi32(0x04040404)), _mm256_set1_epi32(0x05040100));
  const __m256i pair_highs = _mm256_add_epi8(pair_lows, _mm256_set1_epi8(2));
  const __m256i borrow = _mm256_set1_epi32(0x8000);  // makes up for a low half that reads as negative

  for (size_t x = 0; x < positions; x++) {
    const uint8_t *pixel = row + (size_t)taps.first[x] * pixel_bytes;
    const int32_t *weight = taps.weights + x * (size_t)taps.stride;
    __m256i low = _mm256_setzero_si256(), high = low;
    for (const int32_t *end = weight + taps.stride; weight < end; weight += 4, pixel += 4 * pixel_bytes) {
      const __m256i levels =
          _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)pixel)), pair_pixels);
      const __m256i weights = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)weight));
      low = _mm256_add_epi32(low, _mm256_madd_epi16(levels, _mm256_shuffle_epi8(weights, pair_lows)));
      high = _mm256_add_epi32(
          high, _mm256_madd_epi16(levels, _mm256_shuffle_epi8(_mm256_add_epi32(weights, borrow), pair_highs)));
    }
    const __m256i halves = _mm256_add_epi32(low, _mm256_slli_epi32(high, 16));
    sums[x] = (IntQuad)_mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  }
}

bool across_avx2(Taps taps, const uint8_t *row, size_t pixel_bytes, size_t positions, IntQuad *sums) {
  if (!__builtin_cpu_supports("avx2")) return false;
  sum_row(taps, row, pixel_bytes, positions, sums);
  return true;
}

#else
bool across_avx2(Taps taps, const uint8_t *row, size_t pixel_bytes, size_t positions, IntQuad *sums) {
  (void)taps, (void)row, (void)pixel_bytes, (void)positions, (void)sums;
  return false;
}
#endif
