// The matrix product behind every dense convolution: a tile of pixels by vectors of filters, summed in registers.
#include "backends/cpu/kernels/tile.h"

// X(pixels, vectors) for each tile whose sums, one row of weights and one input fit the registers.
#if REGISTERS == 32
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_8(X, 2) TILES_TO_8(X, 3) TILES_TO_6(X, 4)
static const int32_t most_pixels[] = {0, 8, 8, 8, 6};
#define PANEL_VECTORS 4
#else
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_6(X, 2) TILES_TO_4(X, 3)
static const int32_t most_pixels[] = {0, 8, 6, 4};
#define PANEL_VECTORS 2
#endif

enum { MAX_CHAINS = 4 };

// A small tile keeps several sets of sums, or each multiply-add would wait for the one before it.
INLINE int chains_of(int pixels, int vectors) { return pixels * vectors <= 2 ? 4 : pixels * vectors <= 4 ? 2 : 1; }

// How many rows of weights one turn of the inner loop takes: enough to hide the loop's own instructions.
INLINE int rows_per_turn(int pixels, int vectors) {
  return chains_of(pixels, vectors) > 1 ? chains_of(pixels, vectors) : LANES < 16 && vectors < 3 ? 2 : 1;
}

// Enough that two tiles fetch a whole panel.
INLINE int prefetches_per_turn(int vectors) { return LANES == 16 && vectors > 2 ? 2 : 1; }

INLINE void multiply_tile(const Product *product, Cursor *cursor, const int pixels, const int vectors) {
  const int chains = chains_of(pixels, vectors), turn = rows_per_turn(pixels, vectors);
  const char *inputs[MAX_TILE_PIXELS];
  start_tile(product, cursor, inputs, pixels);
  prefetch_output(product, cursor->pixel, pixels, vectors);
  Sums sums[MAX_CHAINS];
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vector bias = product->finish.bias ? vector_load(product->finish.bias + v * LANES) : vector_zero();
    UNROLL for (int c = 0; c < chains; c++) {
      UNROLL for (int i = 0; i < pixels; i++) sums[c][i][v] = c ? vector_zero() : bias;
    }
  }
  const float *weights = product->weights;
  const ptrdiff_t columns = product->columns;
  for (int32_t run = 0; run < product->run_count; run++) {
    ptrdiff_t at = product->run_offsets[run];
    const ptrdiff_t end = at + product->run_length * WORD;
    for (; at + turn * WORD <= end; at += turn * WORD) {
      prefetch_upcoming(cursor, prefetches_per_turn(vectors));
      UNROLL for (int t = 0; t < turn; t++, weights += columns) {
        add_row(sums[t % chains], inputs, at + t * WORD, weights, pixels, vectors);
      }
    }
    for (; turn > 1 && at < end; at += WORD, weights += columns) add_row(sums[0], inputs, at, weights, pixels, vectors);
  }
  UNROLL for (int c = 1; c < chains; c++) {
    UNROLL for (int i = 0; i < pixels; i++) { UNROLL for (int v = 0; v < vectors; v++) sums[0][i][v] += sums[c][i][v]; }
  }
  finish_tile(&product->finish, cursor->pixel, 0, columns, sums[0], pixels, vectors);
}

DEFINE_TILE_TABLE(TILES)

static void multiply(const Product *product) {
  const int32_t vectors = (product->columns + LANES - 1) / LANES, most = most_pixels[vectors];
  run_tiles(product, tiles[vectors], most, 4 * prefetches_per_turn(vectors) / rows_per_turn(most, vectors));
}

static float dot(const float *x, const float *y, int32_t count) {
  Vector sums[MAX_CHAINS] = {{0}};
  int32_t i = 0;
  for (; i + MAX_CHAINS * LANES <= count; i += MAX_CHAINS * LANES) {
    UNROLL for (int c = 0; c < MAX_CHAINS; c++) {
      sums[c] = vector_fma(vector_load(x + i + c * LANES), vector_load(y + i + c * LANES), sums[c]);
    }
  }
  for (; i < count; i += LANES)
    sums[0] += vector_keep_first(vector_load(x + i) * vector_load(y + i), count - i, vector_zero());
  return vector_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void dots(const Dots *d) {
  const Finish *finish = &d->finish;
  for (ptrdiff_t i = 0; i < d->pixels; i++) {
    for (ptrdiff_t j = 0; j < d->columns; j++) {
      float sum = dot(d->input + i * d->pixel_step, d->weights + j * d->depth, d->depth);
      if (finish->bias) sum += finish->bias[j];
      if (finish->residual) sum += ((const float *)finish->residual)[i * finish->residual_stride + j];
      ((float *)finish->out)[i * finish->out_stride + j] = sum < finish->low    ? finish->low
                                                           : sum > finish->high ? finish->high
                                                                                : sum;
    }
  }
}

const ProductKernels IN_SET(cpu_product_kernels) = {PANEL_VECTORS, multiply, dots};
