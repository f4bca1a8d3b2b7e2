// The GEMM microkernel behind every dense convolution: pixels by vectors of filters, accumulated in registers.
#include "backends/cpu/kernels/tile.h"

// X(pixels, vectors) for each tile whose accumulators, one row of weights and one input fit the registers.
#if REGISTERS == 32
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_8(X, 2) TILES_TO_8(X, 3) TILES_TO_6(X, 4)
static const int32_t max_tile_pixels[] = {0, 8, 8, 8, 6};
#define PANEL_VECTORS 4
#else
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_6(X, 2) TILES_TO_4(X, 3)
static const int32_t max_tile_pixels[] = {0, 8, 6, 4};
#define PANEL_VECTORS 2
#endif

enum { MAX_CHAINS = 4 };

// A small tile keeps several sets of accumulators, or each multiply-add would wait for the one before it.
INLINE int chains_of(int pixels, int vectors) { return pixels * vectors <= 2 ? 4 : pixels * vectors <= 4 ? 2 : 1; }

// How many rows of weights one turn of the inner loop takes: enough to hide the loop's own instructions.
INLINE int rows_per_turn(int pixels, int vectors) {
  return chains_of(pixels, vectors) > 1 ? chains_of(pixels, vectors) : LANES < 16 && vectors < 3 ? 2 : 1;
}

// Enough that two tiles fetch a whole panel.
INLINE int prefetches_per_turn(int vectors) { return LANES == 16 && vectors > 2 ? 2 : 1; }

INLINE void multiply_tile(const Gemm *gemm, Cursor *cursor, const int pixels, const int vectors) {
  const int chains = chains_of(pixels, vectors), turn = rows_per_turn(pixels, vectors);
  const char *inputs[MAX_TILE_PIXELS];
  start_tile(gemm, cursor, inputs, pixels);
  prefetch_output(gemm, cursor->pixel, pixels, vectors);
  Accumulators accumulators[MAX_CHAINS];
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vector bias = gemm->epilogue.bias ? vector_load(gemm->epilogue.bias + v * LANES) : vector_zero();
    UNROLL for (int c = 0; c < chains; c++) {
      UNROLL for (int i = 0; i < pixels; i++) accumulators[c][i][v] = c ? vector_zero() : bias;
    }
  }
  const float *weights = gemm->weights;
  const ptrdiff_t columns = gemm->columns;
  for (int32_t segment = 0; segment < gemm->segment_count; segment++) {
    ptrdiff_t at = gemm->segment_offsets[segment];
    const ptrdiff_t end = at + gemm->segment_length * WORD;
    for (; at + turn * WORD <= end; at += turn * WORD) {
      prefetch_upcoming(cursor, prefetches_per_turn(vectors));
      UNROLL for (int t = 0; t < turn; t++, weights += columns) {
        rank1_update(accumulators[t % chains], inputs, at + t * WORD, weights, pixels, vectors);
      }
    }
    for (; turn > 1 && at < end; at += WORD, weights += columns)
      rank1_update(accumulators[0], inputs, at, weights, pixels, vectors);
  }
  UNROLL for (int c = 1; c < chains; c++) {
    UNROLL for (int i = 0; i < pixels; i++) {
      UNROLL for (int v = 0; v < vectors; v++) accumulators[0][i][v] += accumulators[c][i][v];
    }
  }
  apply_epilogue(&gemm->epilogue, cursor->pixel, 0, columns, accumulators[0], pixels, vectors);
}

DEFINE_TILE_TABLE(TILES)

static void multiply(const Gemm *gemm) {
  const int32_t vectors = (gemm->columns + LANES - 1) / LANES, most = max_tile_pixels[vectors];
  run_tiles(gemm, tiles[vectors], most, 4 * prefetches_per_turn(vectors) / rows_per_turn(most, vectors));
}

static float dot(const float *x, const float *y, int32_t count) {
  Vector accumulators[MAX_CHAINS] = {{0}};
  int32_t i = 0;
  for (; i + MAX_CHAINS * LANES <= count; i += MAX_CHAINS * LANES) {
    UNROLL for (int c = 0; c < MAX_CHAINS; c++) {
      accumulators[c] = vector_fma(vector_load(x + i + c * LANES), vector_load(y + i + c * LANES), accumulators[c]);
    }
  }
  for (; i < count; i += LANES)
    accumulators[0] += vector_keep_first(vector_load(x + i) * vector_load(y + i), count - i, vector_zero());
  return vector_sum((accumulators[0] + accumulators[1]) + (accumulators[2] + accumulators[3]));
}

static void dots(const Dots *d) {
  const Epilogue *epilogue = &d->epilogue;
  for (ptrdiff_t i = 0; i < d->pixels; i++) {
    for (ptrdiff_t j = 0; j < d->columns; j++) {
      float sum = dot(d->input + i * d->pixel_step, d->weights + j * d->depth, d->depth);
      if (epilogue->bias) sum += epilogue->bias[j];
      if (epilogue->residual) sum += ((const float *)epilogue->residual)[i * epilogue->residual_stride + j];
      ((float *)epilogue->out)[i * epilogue->out_stride + j] = sum < epilogue->low    ? epilogue->low
                                                               : sum > epilogue->high ? epilogue->high
                                                                                      : sum;
    }
  }
}

const GemmKernels IN_SET(cpu_gemm_kernels) = {PANEL_VECTORS, multiply, dots};
