// Paired GEMMs move a quarter of their multiplications to the adders, which on AMD's cores work beside the multipliers.
// A pixel is a row x of the left operand, a filter is a column w of the weights, and the depth is K. Of every four
// steps along K, the first two are a pair, and use Winograd's inner product (not his convolution):
//
//     x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// where the sums of x0 x1 and of w0 w1 are taken once for a pixel and once for a filter. This is accurate only when x
// and w have similar magnitudes. So the weights are equilibrated by rows and columns (see equilibrate.c), and every
// pixel is scaled to a mean square near 1.
//
// A packed pixel is its K scaled values, its sum of x0 x1, and the factor that undoes its scaling. A packed panel of
// weights is a row of the negated sums of w0 w1, its K rows, and a row of the factors that undo the columns' scaling.
#include "backends/cpu/kernels/tile.h"
#include "base/half.h"

#ifdef HAS_PAIRED_PRODUCTS

// The register tiles, each of some pixels (MR) by some vectors of filters (NR / LANES).
#define TILES(X) TILES_TO_8(X, 1) TILES_TO_8(X, 2) TILES_TO_7(X, 3) TILES_TO_5(X, 4)
static const int32_t max_tile_pixels[MAX_TILE_VECTORS + 1] = {0, 8, 8, 7, 5};
enum {
  PANEL_VECTORS = 3,  // the width of a panel that is fastest
  PREFETCHES = 3,     // for every four steps along K, of the memory that the caller needs next
};

// Accumulates (x0 + w1) (x1 + w0). `at` is the offset of x0 in each pixel, in bytes, and WORD is the size of a float.
INLINE void paired_update(Accumulators accumulators, const char *const *inputs, ptrdiff_t at, const float *weights,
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

// The microkernel. The cursor holds its position in the GEMM, and the packed pixels are a single K segment, which is a
// contiguous range of K.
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
    paired_update(accumulators, inputs, at, weights, pixels, vectors);
    rank1_update(accumulators, inputs, at + 2 * WORD, weights + 2 * columns, pixels, vectors);
    rank1_update(accumulators, inputs, at + 3 * WORD, weights + 3 * columns, pixels, vectors);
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
  run_tiles(gemm, tiles[vectors], max_tile_pixels[vectors], PREFETCHES);
}

// ---- Pixels

// Gathers a pixel's K segments, multiplied by `factor` and by the scales that were taken out of the weights' rows.
// Returns the sum of the squares.
INLINE float scale_pixel(const PixelPackingParams *params, const float *const *segments, float factor, float *out) {
  const float *scales = params->row_scales;
  Vector squares[2] = {{0}};
  for (int32_t segment = 0; segment < params->segment_count; segment++) {
    for (const float *x = segments[segment], *end = x + params->segment_length; x < end;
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

static bool pack_pixel(const PixelPackingParams *params, const float *const *segments, float *out) {
  typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vector))));
  const ptrdiff_t depth = (ptrdiff_t)params->segment_count * params->segment_length;
  // The range scale is a power of two that is divided out first, where the sum of squares would overflow or underflow.
  float range_scale = 1, squares = scale_pixel(params, segments, 1, out);
  if (__builtin_expect(!(squares > 0x1p-80f && squares < 0x1p100f), 0)) {
    range_scale = squares < 1 ? 0x1p-80f : 0x1p80f;
    squares = scale_pixel(params, segments, 1 / range_scale, out);
  }
  // The power of two nearest to the root of the mean square, and its inverse.
  const uint32_t exponent = ((float_bits(squares * params->inverse_depth) >> 23) + 128) / 2;
  const Vector inverse = vector_splat(float_from_bits((254 - exponent) << 23));
  Vector products[2] = {{0}};
  for (ptrdiff_t at = 0; at < depth; at += LANES) {
    const Vector value = vector_load(out + at) * inverse;
    vector_store(out + at, value);
    const Vector sum = vector_fma(value, (Vector)((Pairs)value >> 32), products[0]);
    products[0] = products[1];
    products[1] = sum;
  }
  // The even lanes hold the products x0 x1 of neighbours, and folding adds every fourth lane, which are the pairs.
  out[depth] = vector_fold(products[0] + products[1])[0];
  out[depth + 1] = squares == 0 ? 0 : range_scale * float_from_bits(exponent << 23);
  return !__builtin_isinf(squares);
}

// ---- Weights

// A packed weight is the original divided by its row's scale and its column's scale.
static void pack_panel(const float *matrix, ptrdiff_t row_stride, int32_t depth, int32_t columns,
                       const float *inverse_column_scales, const float *row_scales, float *out) {
  float *rows = out + columns;
  memset(out, 0, (size_t)columns * sizeof(float));
  for (ptrdiff_t k = 0; k < depth; k++, rows += columns) {
    const float inverse = row_scales[k] == 0 ? 0 : 1 / row_scales[k];
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
      const Vector value = vector_load(matrix + k * row_stride + j) * vector_load(inverse_column_scales + j) * inverse;
      vector_store(rows + j, value);
      if (k % 4 == 1) vector_store(out + j, vector_load(out + j) - value * vector_load(rows - columns + j));
    }
  }
  for (ptrdiff_t j = 0; j < columns; j += LANES)
    vector_store(rows + j, vector_inverse_or_zero(vector_load(inverse_column_scales + j)));
}

const PairedKernels IN_SET(cpu_paired_kernels) = {PANEL_VECTORS, pack_panel, pack_pixel, multiply};

#endif
