// What the product kernels share: a tile of pixels by vectors of filters in registers, and how tiles follow each other.
#ifndef KILN_BACKENDS_CPU_KERNELS_TILE_H
#define KILN_BACKENDS_CPU_KERNELS_TILE_H

#include <math.h>

#include "backends/cpu/kernels/vector.h"

#define TILES_TO_4(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors)
#define TILES_TO_5(X, vectors) TILES_TO_4(X, vectors) X(5, vectors)
#define TILES_TO_6(X, vectors) TILES_TO_5(X, vectors) X(6, vectors)
#define TILES_TO_7(X, vectors) TILES_TO_6(X, vectors) X(7, vectors)
#define TILES_TO_8(X, vectors) TILES_TO_7(X, vectors) X(8, vectors)

enum { CACHE_LINE = 64, LINE_VECTORS = CACHE_LINE / sizeof(Vector) };

typedef Vector Sums[MAX_TILE_PIXELS][MAX_TILE_VECTORS];

// How far a product has come.
typedef struct Cursor {
  const float *input;
  int32_t pixel, left_in_row;
  const char *upcoming;
  ptrdiff_t upcoming_step;
} Cursor;

// Computes `count` tiles.
typedef void (*Tiles)(const Product *product, Cursor *cursor, int32_t count);

#define DEFINE_TILES(name, tile, pixels, vectors)                                                        \
  static void name##_##pixels##x##vectors(const Product *product, Cursor *cursor, int32_t count) {       \
    Cursor local = *cursor;                                                                              \
    for (int32_t i = 0; i < count; i++, local.pixel += (pixels)) tile(product, &local, pixels, vectors); \
    *cursor = local;                                                                                     \
  }

INLINE void prefetch_upcoming(Cursor *cursor, const int lines) {
  UNROLL for (int i = 0; i < lines; i++, cursor->upcoming += cursor->upcoming_step) {
    __builtin_prefetch(cursor->upcoming, 0, 2);
  }
}

// Finds the tile's inputs, and asks for the memory that its end will touch.
INLINE void start_tile(const Product *product, Cursor *cursor, const float **inputs, const int pixels,
                       const int vectors) {
  UNROLL for (int i = 0; i < pixels; i++) {
    inputs[i] = cursor->input;
    cursor->input += product->pixel_step;
    if (--cursor->left_in_row == 0) {
      cursor->left_in_row = product->row_pixels;
      cursor->input += product->row_skip;
    }
  }
  if (!product->far_output) return;
  const Finish *finish = &product->finish;
  const ptrdiff_t stride = finish->residual ? finish->residual_stride : finish->out_stride;
  const float *row = (finish->residual ? finish->residual : finish->out) + cursor->pixel * stride;
  UNROLL for (int i = 0; i < pixels; i++, row += stride) {
    UNROLL for (int v = 0; v < vectors; v += LINE_VECTORS) __builtin_prefetch(row + v * LANES, 0, 3);
  }
}

INLINE void add_row(Sums sums, const float *const *inputs, ptrdiff_t at, const float *weights, const int pixels,
                    const int vectors) {
  Vector row[MAX_TILE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) row[v] = vector_load(weights + v * LANES);
  UNROLL for (int i = 0; i < pixels; i++) {
    const Vector x = vector_splat(inputs[i][at]);
    UNROLL for (int v = 0; v < vectors; v++) vector_accumulate(&sums[i][v], x, row[v]);
  }
}

// Hides a pointer's origin, or compilers keep one induction variable for each row of a tile, and spill them.
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

// All of a Finish but the bias, for the tile at that pixel and column. `remaining` counts columns from there on.
INLINE void finish_tile(const Finish *finish, ptrdiff_t pixel, ptrdiff_t column, int64_t remaining, Sums sums,
                        const int pixels, const int vectors) {
  if (finish->residual) {
    const float *residual = finish->residual + pixel * finish->residual_stride + column;
    UNROLL for (int i = 0; i < pixels; i++, residual += finish->residual_stride) {
      OPAQUE(residual);
      UNROLL for (int v = 0; v < vectors; v++) sums[i][v] += vector_load(residual + v * LANES);
    }
  }
  // A minimum or a maximum takes a multiplier's turn, which a short sum cannot spare.
  if (finish->low > -INFINITY) {
    UNROLL for (int i = 0; i < pixels; i++) {
      UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = vector_max(vector_splat(finish->low), sums[i][v]);
    }
  }
  if (finish->high < INFINITY) {
    UNROLL for (int i = 0; i < pixels; i++) {
      UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = vector_min(vector_splat(finish->high), sums[i][v]);
    }
  }
  const ptrdiff_t stride = finish->out_stride, last = vectors - 1;
  float *out = finish->out + pixel * stride + column;
  UNROLL for (int i = 0; i < pixels; i++, out += stride) {
    OPAQUE(out);
    UNROLL for (int v = 0; v < last; v++) vector_store(out + v * LANES, sums[i][v]);
    vector_store_within(out + last * LANES, sums[i][last], remaining - last * LANES);
  }
}

// The pixels are shared evenly among the fewest tiles, so that no tile is left too small to keep the multipliers busy.
// `tiles` is indexed by pixels, and a tile prefetches `lines` lines for every four rows of weights.
static inline void run_tiles(const Product *product, const Tiles *tiles, int32_t most_pixels, int32_t lines) {
  const int32_t count = (product->pixels + most_pixels - 1) / most_pixels;
  const int32_t pixels = product->pixels / count, larger = product->pixels % count;
  Cursor cursor = {product->input, 0, product->row_pixels, (const char *)product->weights, 0};
  if (product->upcoming_bytes) {
    const size_t chances = (size_t)count * (size_t)product->run_count * (size_t)product->run_length * (size_t)lines / 4;
    const size_t step = (product->upcoming_bytes + chances) / (chances + 1);
    cursor.upcoming = product->upcoming;
    cursor.upcoming_step = step < CACHE_LINE ? (ptrdiff_t)step : CACHE_LINE;
  }
  if (larger) tiles[pixels + 1](product, &cursor, larger);
  tiles[pixels](product, &cursor, count - larger);
}

#endif
