// The matrix product behind every dense convolution: a tile of pixels by vectors of filters, summed in registers.
#include "backends/cpu/kernels/vector.h"

// X(pixels, vectors) for each tile whose sums, one row of weights and one input fit the registers.
#define TILES_TO_4(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors)
#define TILES_TO_6(X, vectors) TILES_TO_4(X, vectors) X(5, vectors) X(6, vectors)
#define TILES_TO_8(X, vectors) TILES_TO_6(X, vectors) X(7, vectors) X(8, vectors)
#if REGISTERS == 32
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_8(X, 2) TILES_TO_8(X, 3) TILES_TO_6(X, 4)
#define TILE_PIXELS 0, 8, 8, 8, 6
#define PANEL_VECTORS 4
#else
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_6(X, 2) TILES_TO_4(X, 3)
#define TILE_PIXELS 0, 8, 6, 4
#define PANEL_VECTORS 2
#endif

enum { CACHE_LINE = 64, MAX_CHAINS = 4 };

// How far a product has come.
typedef struct Cursor {
  const float *input;
  int32_t pixel, left_in_row;
  const char *upcoming;
  ptrdiff_t upcoming_step;
} Cursor;

typedef Vector Sums[MAX_TILE_PIXELS][MAX_TILE_VECTORS];

// A small tile keeps several sets of sums, or each multiply-add would wait for the one before it.
INLINE int chains_of(int pixels, int vectors) { return pixels * vectors <= 2 ? 4 : pixels * vectors <= 4 ? 2 : 1; }

// How many rows of weights one turn of the inner loop takes: enough to hide the loop's own instructions.
INLINE int rows_per_turn(int pixels, int vectors) {
  return chains_of(pixels, vectors) > 1 ? chains_of(pixels, vectors) : LANES < 16 || vectors < 3 ? 2 : 1;
}

INLINE void accumulate(Sums sums, const float *const *inputs, ptrdiff_t at, const float *weights, const int pixels,
                       const int vectors) {
  Vector row[MAX_TILE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) row[v] = vector_load(weights + v * LANES);
  UNROLL for (int i = 0; i < pixels; i++) {
    const Vector x = vector_splat(inputs[i][at]);
    UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = vector_fma(x, row[v], sums[i][v]);
  }
}

INLINE void finish_tile(const Product *product, Sums sums, ptrdiff_t first, const int pixels, const int vectors) {
  const Finish *finish = &product->finish;
  if (finish->residual) {
    const float *residual = finish->residual + first * finish->residual_stride;
    UNROLL for (int i = 0; i < pixels; i++, residual += finish->residual_stride) {
      UNROLL for (int v = 0; v < vectors; v++) sums[i][v] += vector_load(residual + v * LANES);
    }
  }
  const Vector low = vector_splat(finish->low), high = vector_splat(finish->high);
  const ptrdiff_t stride = finish->out_stride;
  const int last = product->columns - (vectors - 1) * LANES;
  float *out = finish->out + first * stride;
  UNROLL for (int i = 0; i < pixels; i++, out += stride) {
    UNROLL for (int v = 0; v < vectors; v++) {
      vector_store_within(out + v * LANES, vector_clamp(sums[i][v], low, high), v < vectors - 1 ? LANES : last);
    }
  }
}

INLINE void multiply_tile(const Product *product, Cursor *cursor, const int pixels, const int vectors) {
  const int chains = chains_of(pixels, vectors), turn = rows_per_turn(pixels, vectors);
  const float *inputs[MAX_TILE_PIXELS];
  UNROLL for (int i = 0; i < pixels; i++) {
    inputs[i] = cursor->input;
    cursor->input += product->pixel_step;
    if (--cursor->left_in_row == 0) {
      cursor->left_in_row = product->row_pixels;
      cursor->input += product->row_skip;
    }
  }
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
    const ptrdiff_t end = at + product->run_length;
    for (; at + turn <= end; at += turn) {
      __builtin_prefetch(cursor->upcoming, 0, 2);
      cursor->upcoming += cursor->upcoming_step;
      UNROLL for (int t = 0; t < turn; t++, weights += columns) {
        accumulate(sums[t % chains], inputs, at + t, weights, pixels, vectors);
      }
    }
    for (; turn > 1 && at < end; at++, weights += columns) accumulate(sums[0], inputs, at, weights, pixels, vectors);
  }
  UNROLL for (int c = 1; c < chains; c++) {
    UNROLL for (int i = 0; i < pixels; i++) { UNROLL for (int v = 0; v < vectors; v++) sums[0][i][v] += sums[c][i][v]; }
  }
  finish_tile(product, sums[0], cursor->pixel, pixels, vectors);
  cursor->pixel += pixels;
}

#define DEFINE(pixels, vectors)                                                                      \
  static void multiply_##pixels##x##vectors(const Product *product, Cursor *cursor, int32_t count) { \
    Cursor local = *cursor;                                                                          \
    for (int32_t i = 0; i < count; i++) multiply_tile(product, &local, pixels, vectors);             \
    *cursor = local;                                                                                 \
  }
TILES(DEFINE)

#define ENTRY(pixels, vectors) [vectors][pixels] = multiply_##pixels##x##vectors,
static void (*const tiles[MAX_TILE_VECTORS + 1][MAX_TILE_PIXELS + 1])(const Product *, Cursor *,
                                                                      int32_t) = {TILES(ENTRY)};

// The pixels are shared evenly among the fewest tiles, so that no tile is left too small to keep the multipliers busy.
static void multiply(const Product *product) {
  const int32_t vectors = (product->columns + LANES - 1) / LANES;
  const int32_t most = IN_SET(cpu_product_kernels).tile_pixels[vectors];
  const int32_t count = (product->pixels + most - 1) / most;
  const int32_t pixels = product->pixels / count, larger = product->pixels % count;
  Cursor cursor = {product->input, 0, product->row_pixels, (const char *)product->weights, 0};
  if (product->upcoming_bytes) {
    const size_t turns = (size_t)count * product->run_count * product->run_length / rows_per_turn(pixels, vectors);
    const size_t step = (product->upcoming_bytes + turns) / (turns + 1);
    cursor.upcoming = product->upcoming;
    cursor.upcoming_step = step < CACHE_LINE ? (ptrdiff_t)step : CACHE_LINE;
  }
  if (larger) tiles[vectors][pixels + 1](product, &cursor, larger);
  tiles[vectors][pixels](product, &cursor, count - larger);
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
      if (finish->residual) sum += finish->residual[i * finish->residual_stride + j];
      finish->out[i * finish->out_stride + j] = sum < finish->low    ? finish->low
                                                : sum > finish->high ? finish->high
                                                                     : sum;
    }
  }
}

const ProductKernels IN_SET(cpu_product_kernels) = {PANEL_VECTORS, {TILE_PIXELS}, multiply, dots};
