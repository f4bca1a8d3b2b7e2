// The int8 GEMM, with exact int32 accumulators.
#include "backends/cpu/kernels/integer/integers.h"

#if defined(VECTOR_PORTABLE)
#define TILES(X) TILES_TO_4(X, 1) TILES_TO_4(X, 2) X(1, 3) X(2, 3)
static const int32_t max_tile_pixels[] = {0, 4, 4, 2};
#define PANEL_VECTORS 2
#elif REGISTERS == 32
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_8(X, 2) TILES_TO_7(X, 3) TILES_TO_6(X, 4)
static const int32_t max_tile_pixels[] = {0, 8, 8, 7, 6};
#define PANEL_VECTORS 4
#else
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_6(X, 2) X(1, 3) X(2, 3) X(3, 3)
static const int32_t max_tile_pixels[] = {0, 8, 6, 3};
#define PANEL_VECTORS 2
#endif

enum { PREFETCHES = LANES == 16 ? 2 : 1 };

INLINE void multiply_tile(const Gemm *gemm, Cursor *cursor, const int pixels, const int vectors) {
  const char *inputs[MAX_TILE_PIXELS];
  start_tile(gemm, cursor, inputs, pixels);
  IntegerAccumulators accumulators;
  UNROLL for (int v = 0; v < vectors; v++) {
    UNROLL for (int i = 0; i < pixels; i++) accumulators[i][v] =
        integers_load(gemm->requantization.offsets + v * LANES);
  }
  const int32_t *weights = gemm->weights;
  const ptrdiff_t columns = gemm->columns;
  for (int32_t segment = 0; segment < gemm->segment_count; segment++) {
    ptrdiff_t at = gemm->segment_offsets[segment];
    for (const ptrdiff_t end = at + gemm->segment_length * WORD; at < end; at += WORD, weights += columns) {
      prefetch_upcoming(cursor, PREFETCHES);
      Integers row[MAX_TILE_VECTORS];
      UNROLL for (int v = 0; v < vectors; v++) row[v] = integers_load(weights + v * LANES);
      UNROLL for (int i = 0; i < pixels; i++) {
        const Integers x = word_splat(inputs[i] + at);
        UNROLL for (int v = 0; v < vectors; v++) integers_dot(&accumulators[i][v], x, row[v]);
      }
    }
  }
  apply_integer_epilogue(gemm, cursor->pixel, accumulators, pixels, vectors);
}

DEFINE_TILE_TABLE(TILES)

static void multiply(const Gemm *gemm) {
  const int32_t vectors = (gemm->columns + LANES - 1) / LANES;
  run_tiles(gemm, tiles[vectors], max_tile_pixels[vectors], 4 * PREFETCHES);
}

static void spread(const int8_t *from, int64_t count, char *to) {
  for (int64_t i = 0; i < count; i += (int64_t)LANES * WORD_ELEMENTS, to += sizeof(Integers)) {
#if WORD_ELEMENTS == 2
    const Integers words = integers_load_shorts(from + i);
#else
    const Bits words = (Bits)integers_load(from + i) ^ (INPUT_OFFSET * 0x01010101u);
#endif
    memcpy(to, &words, sizeof words);
  }
}

const IntegerKernels IN_DOT_SET(cpu_integer_kernels) = {PANEL_VECTORS, WORD_ELEMENTS, INPUT_OFFSET, spread, multiply};
