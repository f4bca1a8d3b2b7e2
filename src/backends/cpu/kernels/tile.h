// What the GEMM kernels share: a tile of pixels by vectors of filters in registers, and how tiles follow each other.
#ifndef KILN_BACKENDS_CPU_KERNELS_TILE_H
#define KILN_BACKENDS_CPU_KERNELS_TILE_H

#include <math.h>

#include "backends/cpu/kernels/vector.h"

#define TILES_TO_4(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors)
#define TILES_TO_5(X, vectors) TILES_TO_4(X, vectors) X(5, vectors)
#define TILES_TO_6(X, vectors) TILES_TO_5(X, vectors) X(6, vectors)
#define TILES_TO_7(X, vectors) TILES_TO_6(X, vectors) X(7, vectors)
#define TILES_TO_8(X, vectors) TILES_TO_7(X, vectors) X(8, vectors)

#define CHEAP_PARTIAL_STORES (LANES == 16)
#define WORD ((ptrdiff_t)sizeof(float))
enum { CACHE_LINE = 64, LINE_VECTORS = CACHE_LINE / sizeof(Vector) };

typedef Vector Accumulators[MAX_TILE_PIXELS][MAX_TILE_VECTORS];

// How far a GEMM has come.
typedef struct Cursor {
  const char *input;
  int32_t pixel, left_in_row;
  const char *upcoming;
  ptrdiff_t upcoming_step;
} Cursor;

// Computes `count` tiles.
typedef void (*Tiles)(const Gemm *gemm, Cursor *cursor, int32_t count);

// Makes `tiles`, by vectors and pixels, from a file's multiply_tile and its list of X(pixels, vectors).
#define DEFINE_TILE_TABLE(list) \
  list(DEFINE_TILES) static const Tiles tiles[MAX_TILE_VECTORS + 1][MAX_TILE_PIXELS + 1] = {list(TILES_ENTRY)};
#define TILES_ENTRY(pixels, vectors) [vectors][pixels] = multiply_##pixels##x##vectors,
#define DEFINE_TILES(pixels, vectors)                                                                          \
  static void multiply_##pixels##x##vectors(const Gemm *gemm, Cursor *cursor, int32_t count) {                 \
    Cursor local = *cursor;                                                                                    \
    for (int32_t i = 0; i < count; i++, local.pixel += (pixels)) multiply_tile(gemm, &local, pixels, vectors); \
    *cursor = local;                                                                                           \
  }

INLINE void prefetch_upcoming(Cursor *cursor, const int lines) {
  UNROLL for (int i = 0; i < lines; i++, cursor->upcoming += cursor->upcoming_step) {
    __builtin_prefetch(cursor->upcoming, 0, 2);
  }
}

INLINE void start_tile(const Gemm *gemm, Cursor *cursor, const char **inputs, const int pixels) {
  UNROLL for (int i = 0; i < pixels; i++) {
    inputs[i] = cursor->input;
    cursor->input += gemm->pixel_step;
    if (--cursor->left_in_row == 0) {
      cursor->left_in_row = gemm->row_pixels;
      cursor->input += gemm->row_skip;
    }
  }
}

// Asks for the floats that the tile's end will touch.
INLINE void prefetch_output(const Gemm *gemm, ptrdiff_t pixel, const int pixels, const int vectors) {
  if (!gemm->far_output) return;
  const Epilogue *epilogue = &gemm->epilogue;
  const ptrdiff_t stride = epilogue->residual ? epilogue->residual_stride : epilogue->out_stride;
  const float *row = (const float *)(epilogue->residual ? epilogue->residual : epilogue->out) + pixel * stride;
  UNROLL for (int i = 0; i < pixels; i++, row += stride) {
    UNROLL for (int v = 0; v < vectors; v += LINE_VECTORS) __builtin_prefetch(row + v * LANES, 0, 3);
  }
}

INLINE float float_at(const char *input, ptrdiff_t offset) { return *(const float *)(input + offset); }

INLINE void rank1_update(Accumulators accumulators, const char *const *inputs, ptrdiff_t at, const float *weights,
                         const int pixels, const int vectors) {
  Vector row[MAX_TILE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) row[v] = vector_load(weights + v * LANES);
  UNROLL for (int i = 0; i < pixels; i++) {
    const Vector x = vector_splat(float_at(inputs[i], at));
    UNROLL for (int v = 0; v < vectors; v++) vector_accumulate(&accumulators[i][v], x, row[v]);
  }
}

// Hides a pointer's origin, or compilers keep one induction variable for each row of a tile, and spill them.
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

// A minimum or a maximum takes a multiplier's turn, which a short K cannot spare.
INLINE void clamp_tile(const Epilogue *epilogue, Accumulators accumulators, const int pixels, const int vectors) {
  if (epilogue->low > -INFINITY) {
    UNROLL for (int i = 0; i < pixels; i++) {
      UNROLL for (int v = 0; v < vectors; v++) accumulators[i][v] =
          vector_max(vector_splat(epilogue->low), accumulators[i][v]);
    }
  }
  if (epilogue->high < INFINITY) {
    UNROLL for (int i = 0; i < pixels; i++) {
      UNROLL for (int v = 0; v < vectors; v++) accumulators[i][v] =
          vector_min(vector_splat(epilogue->high), accumulators[i][v]);
    }
  }
}

// Apart, so that every tile does not carry a copy for each of its pixels.
OUTLINE void store_ends(float *out, ptrdiff_t stride, const Vector *ends, int pixels, int count) {
  for (ptrdiff_t i = 0; i < pixels; i++) vector_store_first(out + i * stride, ends[i], count);
}

// The tile lies at that pixel and column, and `remaining` counts the columns from there on.
INLINE void store_tile(const Epilogue *epilogue, ptrdiff_t pixel, ptrdiff_t column, int64_t remaining,
                       Accumulators accumulators, const int pixels, const int vectors) {
  const ptrdiff_t stride = epilogue->out_stride, last = vectors - 1;
  float *out = (float *)epilogue->out + pixel * stride + column;
  const bool whole = remaining >= vectors * LANES;
  Vector ends[MAX_TILE_PIXELS];
  if (CHEAP_PARTIAL_STORES || __builtin_expect(whole, 1)) {
    UNROLL for (int i = 0; i < pixels; i++, out += stride) {
      OPAQUE(out);
      UNROLL for (int v = 0; v < last; v++) vector_store(out + v * LANES, accumulators[i][v]);
      vector_store_within(out + last * LANES, accumulators[i][last], whole ? LANES : remaining - last * LANES);
    }
    return;
  }
  UNROLL for (int i = 0; i < pixels; i++) {
    UNROLL for (int v = 0; v < last; v++) vector_store(out + i * stride + v * LANES, accumulators[i][v]);
    ends[i] = accumulators[i][last];
  }
  store_ends(out + last * LANES, stride, ends, pixels, (int)(remaining - last * LANES));
}

// All of an Epilogue but the bias.
INLINE void apply_epilogue(const Epilogue *epilogue, ptrdiff_t pixel, ptrdiff_t column, int64_t remaining,
                           Accumulators accumulators, const int pixels, const int vectors) {
  if (epilogue->residual) {
    const float *residual = (const float *)epilogue->residual + pixel * epilogue->residual_stride + column;
    UNROLL for (int i = 0; i < pixels; i++, residual += epilogue->residual_stride) {
      OPAQUE(residual);
      UNROLL for (int v = 0; v < vectors; v++) accumulators[i][v] += vector_load(residual + v * LANES);
    }
  }
  clamp_tile(epilogue, accumulators, pixels, vectors);
  store_tile(epilogue, pixel, column, remaining, accumulators, pixels, vectors);
}

// The pixels are shared evenly among the fewest tiles, so that no tile is left too small to keep the multipliers busy.
// `tiles` is indexed by pixels, and a tile prefetches `lines` lines for every four rows of weights.
static inline void run_tiles(const Gemm *gemm, const Tiles *tiles, int32_t max_tile_pixels, int32_t lines) {
  const int32_t count = (gemm->pixels + max_tile_pixels - 1) / max_tile_pixels;
  const int32_t pixels = gemm->pixels / count, larger = gemm->pixels % count;
  Cursor cursor = {gemm->input, 0, gemm->row_pixels, (const char *)gemm->weights, 0};
  if (gemm->upcoming_bytes) {
    const size_t chances =
        (size_t)count * (size_t)gemm->segment_count * (size_t)gemm->segment_length * (size_t)lines / 4;
    const size_t step = (gemm->upcoming_bytes + chances) / (chances + 1);
    cursor.upcoming = gemm->upcoming;
    cursor.upcoming_step = step < CACHE_LINE ? (ptrdiff_t)step : CACHE_LINE;
  }
  if (larger) tiles[pixels + 1](gemm, &cursor, larger);
  tiles[pixels](gemm, &cursor, count - larger);
}

#endif
