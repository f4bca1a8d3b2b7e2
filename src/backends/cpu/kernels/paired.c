// GEMMs that move a quarter of their multiplications to the adders, which on AMD's cores work beside the
// multipliers. In each group of four rows, the first two use Winograd's inner product:
//
//     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// where the sums of x0 x1 and of w0 w1 are taken once for a pixel and once for a filter. This is accurate only when x
// and w are of a size. So the weights are balanced (see balance.c), and every pixel is scaled to a mean square near 1.
#include "backends/cpu/kernels/tile.h"
#include "base/half.h"

#ifdef HAS_PAIRED_PRODUCTS

#define TILES(X) TILES_TO_8(X, 1) TILES_TO_8(X, 2) TILES_TO_7(X, 3) TILES_TO_5(X, 4)
static const int32_t most_pixels[MAX_TILE_VECTORS + 1] = {0, 8, 8, 7, 5};
enum { PANEL_VECTORS = 3, PREFETCHES = 3 };

INLINE void add_pair(Accumulators accumulators, const char *const *inputs, ptrdiff_t at, const float *weights,
                     const int pixels, const int vectors) {
  Vector first[MAX_TILE_VECTORS], second[MAX_TILE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) {
    first[v] = vector_load(weights + v * LANES);
    second[v] = vector_load(weights + (vectors + v) * LANES);
  }
  UNROLL for (int i = 0; i < pixels; i++) {
    const Vector x0 = vector_splat(float_at(inputs[i], at)), x1 = vector_splat(float_at(inputs[i], at + WORD));
    UNROLL for (int v = 0; v < vectors; v++) vector_accumulate(&accumulators[i][v], x0 + second[v], x1 + first[v]);
  }
}

INLINE void multiply_tile(const Gemm *gemm, Cursor *cursor, const int pixels, const int vectors) {
  const ptrdiff_t end = gemm->segment_length * WORD, columns = vectors * LANES;
  const char *inputs[MAX_TILE_PIXELS];
  const float *weights = gemm->weights;
  start_tile(gemm, cursor, inputs, pixels);
  prefetch_output(gemm, cursor->pixel, pixels, vectors);
  Accumulators accumulators;
  UNROLL for (int i = 0; i < pixels; i++) {
    UNROLL for (int v = 0; v < vectors; v++) accumulators[i][v] =
        vector_load(weights + v * LANES) - float_at(inputs[i], end);
  }
  weights += columns;
  for (ptrdiff_t at = 0; at < end; at += 4 * WORD, weights += 4 * columns) {
    prefetch_upcoming(cursor, PREFETCHES);
    add_pair(accumulators, inputs, at, weights, pixels, vectors);
    add_row(accumulators, inputs, at + 2 * WORD, weights + 2 * columns, pixels, vectors);
    add_row(accumulators, inputs, at + 3 * WORD, weights + 3 * columns, pixels, vectors);
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vector scale = vector_load(weights + v * LANES);
    const Vector bias = gemm->epilogue.bias ? vector_load(gemm->epilogue.bias + v * LANES) : vector_zero();
    UNROLL for (int i = 0; i < pixels; i++) accumulators[i][v] =
        vector_fma(accumulators[i][v], scale * float_at(inputs[i], end + WORD), bias);
  }
  apply_epilogue(&gemm->epilogue, cursor->pixel, 0, columns, accumulators, pixels, vectors);
}

DEFINE_TILE_TABLE(TILES)

static void multiply(const Gemm *gemm) {
  const int32_t vectors = gemm->columns / LANES;
  run_tiles(gemm, tiles[vectors], most_pixels[vectors], PREFETCHES);
}

// ---- Pixels

INLINE float weigh_pixel(const PairedPixel *pixel, const float *const *segments, float factor, float *out) {
  const float *scales = pixel->row_scales;
  Vector squares[2] = {{0}};
  for (int32_t segment = 0; segment < pixel->segment_count; segment++) {
    for (const float *x = segments[segment], *end = x + pixel->segment_length; x < end;
         x += LANES, scales += LANES, out += LANES) {
      const Vector value = vector_load(x) * factor * vector_load(scales);
      vector_store(out, value);
      const Vector sum = vector_fma(value, value, squares[0]);
      squares[0] = squares[1];
      squares[1] = sum;
    }
  }
  return vector_sum(squares[0] + squares[1]);
}

static bool pack_pixel(const PairedPixel *pixel, const float *const *segments, float *out) {
  typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vector))));
  const ptrdiff_t depth = (ptrdiff_t)pixel->segment_count * pixel->segment_length;
  float size = 1, squares = weigh_pixel(pixel, segments, 1, out);
  if (__builtin_expect(!(squares > 0x1p-80f && squares < 0x1p100f), 0)) {
    size = squares < 1 ? 0x1p-80f : 0x1p80f;
    squares = weigh_pixel(pixel, segments, 1 / size, out);
  }
  // The power of two nearest to the root of the mean square, and its inverse.
  const uint32_t exponent = ((float_bits(squares * pixel->inverse_depth) >> 23) + 128) / 2;
  const Vector inverse = vector_splat(float_from_bits((254 - exponent) << 23));
  Vector products[2] = {{0}};
  for (ptrdiff_t at = 0; at < depth; at += LANES) {
    const Vector value = vector_load(out + at) * inverse;
    vector_store(out + at, value);
    const Vector sum = vector_fma(value, (Vector)((Pairs)value >> 32), products[0]);
    products[0] = products[1];
    products[1] = sum;
  }
  out[depth] = vector_fold(products[0] + products[1])[0];
  out[depth + 1] = squares == 0 ? 0 : size * float_from_bits(exponent << 23);
  return !__builtin_isinf(squares);
}

// ---- Weights

static void pack_panel(const float *matrix, ptrdiff_t row_stride, int32_t depth, int32_t columns,
                       const float *column_inverses, const float *row_scales, float *out) {
  float *rows = out + columns;
  memset(out, 0, (size_t)columns * sizeof(float));
  for (ptrdiff_t k = 0; k < depth; k++, rows += columns) {
    const float inverse = row_scales[k] == 0 ? 0 : 1 / row_scales[k];
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
      const Vector value = vector_load(matrix + k * row_stride + j) * vector_load(column_inverses + j) * inverse;
      vector_store(rows + j, value);
      if (k % 4 == 1) vector_store(out + j, vector_load(out + j) - value * vector_load(rows - columns + j));
    }
  }
  for (ptrdiff_t j = 0; j < columns; j += LANES)
    vector_store(rows + j, vector_inverse_or_zero(vector_load(column_inverses + j)));
}

const PairedKernels IN_SET(cpu_paired_kernels) = {PANEL_VECTORS, pack_panel, pack_pixel, multiply};

#endif
