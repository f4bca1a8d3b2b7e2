// The int8 GEMM with half the multiplications, for AVX2 cores that have one multiplier of integers and several
// adders. Each pair of words takes Winograd's inner product, which in integers is exact:
//
//     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// The sum of x0 x1 is taken once for a pixel, and that of w0 w1 is in the filter's offset.
#include "backends/cpu/kernels/integer/integers.h"

#ifdef HAS_PAIRED_INTEGERS

#define TILES(X) TILES_TO_8(X, 1) TILES_TO_4(X, 2) X(1, 3) X(2, 3)
static const int32_t max_tile_pixels[] = {0, 8, 4, 2};

INLINE Integers add_shorts(Integers a, Integers b) { return (Integers)_mm256_add_epi16((__m256i)a, (__m256i)b); }

INLINE void multiply_tile(const Gemm *gemm, Cursor *cursor, const int pixels, const int vectors) {
  const char *inputs[MAX_TILE_PIXELS];
  start_tile(gemm, cursor, inputs, pixels);
  IntegerAccumulators accumulators;
  UNROLL for (int i = 0; i < pixels; i++) {
    const Bits own = (Bits)word_splat(gemm->pixel_sums + cursor->pixel + i);
    UNROLL for (int v = 0; v < vectors; v++) {
      accumulators[i][v] = (Integers)((Bits)integers_load(gemm->requantization.offsets + v * LANES) - own);
    }
  }
  const int32_t *weights = gemm->weights;
  const ptrdiff_t columns = gemm->columns;
  for (int32_t segment = 0; segment < gemm->segment_count; segment++) {
    ptrdiff_t at = gemm->segment_offsets[segment];
    for (const ptrdiff_t end = at + gemm->segment_length * WORD; at < end; at += 2 * WORD, weights += 2 * columns) {
      prefetch_upcoming(cursor, 1);
      Integers first[MAX_TILE_VECTORS], second[MAX_TILE_VECTORS];
      UNROLL for (int v = 0; v < vectors; v++) {
        first[v] = integers_load(weights + v * LANES);
        second[v] = integers_load(weights + columns + v * LANES);
      }
      UNROLL for (int i = 0; i < pixels; i++) {
        const Integers x0 = word_splat(inputs[i] + at), x1 = word_splat(inputs[i] + at + WORD);
        UNROLL for (int v = 0; v < vectors; v++) {
          integers_dot(&accumulators[i][v], add_shorts(x0, second[v]), add_shorts(x1, first[v]));
        }
      }
    }
  }
  apply_integer_epilogue(gemm, cursor->pixel, accumulators, pixels, vectors);
}

DEFINE_TILE_TABLE(TILES)

static void multiply(const Gemm *gemm) {
  const int32_t vectors = (gemm->columns + LANES - 1) / LANES;
  run_tiles(gemm, tiles[vectors], max_tile_pixels[vectors], 2);
}

static void sum_pixels(const Gemm *gemm, int32_t *sums) {
  Cursor cursor = {gemm->input, 0, gemm->row_pixels};
  for (int32_t pixel = 0; pixel < gemm->pixels; pixel++) {
    const char *input;
    start_tile(gemm, &cursor, &input, 1);
    __m128i sum = _mm_setzero_si128();
    for (int32_t segment = 0; segment < gemm->segment_count; segment++) {
      const char *at = input + gemm->segment_offsets[segment];
      for (const char *end = at + gemm->segment_length * WORD; at < end; at += PAIRED_SEGMENT_WORDS * WORD) {
        const __m128i words = _mm_loadu_si128((const __m128i *)at);
        sum = _mm_add_epi32(sum, _mm_madd_epi16(words, _mm_srli_epi64(words, 32)));
      }
    }
    sums[pixel] = _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum)));
  }
}

const PairedIntegerKernels IN_SET(cpu_paired_integer_kernels) = {sum_pixels, multiply};

#endif
