// The transforms of Winograd's minimal filtering, for any even number of points.
//
// A tile is interpolated at 0, at pairs +p and -p, and at infinity, in that order. Pairs share the even and the odd
// half of each sum. Roots close to 1 and to each other's inverses keep rounding errors smallest, and short binary
// fractions keep the coefficients exact.
#include "backends/cpu/kernels/vector.h"

enum { MAX_POINTS = 10, MAX_PAIRS = MAX_POINTS / 2 - 1, MAX_TAPS = 7 };

// By the number of pairs.
static const float roots[MAX_PAIRS + 1][MAX_PAIRS] = {
    {0}, {1}, {0.625f, 1.5f}, {0.5f, 1, 2}, {0.375f, 0.8125f, 1.25f, 2.5f}};

// The coefficients, lowest first, of the product of (z - p^2) over the pairs other than `skipped`.
INLINE void expand_roots(const int pairs, const int skipped, float *coefficients) {
  UNROLL for (int k = 0; k <= pairs; k++) coefficients[k] = k == 0;
  UNROLL for (int j = 0; j < pairs; j++) {
    if (j == skipped) continue;
    UNROLL for (int k = pairs; k >= 0; k--) {
      coefficients[k] = (k ? coefficients[k - 1] : 0) - roots[pairs][j] * roots[pairs][j] * coefficients[k];
    }
  }
}

// The sum of coefficients[k] * x[2 k], where the last coefficient is 1.
INLINE Vector every_other(const Vector *x, const float *coefficients, const int degree) {
  Vector sum = x[2 * degree];
  UNROLL for (int k = 0; k < degree; k++) sum = vector_fma(x[2 * k], vector_splat(coefficients[k]), sum);
  return sum;
}

INLINE void to_points(const Vector *x, Vector *y, const int points) {
  const int pairs = points / 2 - 1;
  float coefficients[MAX_PAIRS + 1];
  expand_roots(pairs, -1, coefficients);
  y[0] = every_other(x, coefficients, pairs);
  y[points - 1] = every_other(x + 1, coefficients, pairs);
  UNROLL for (int j = 0; j < pairs; j++) {
    expand_roots(pairs, j, coefficients);
    const Vector odd = every_other(x + 1, coefficients, pairs - 1), even = every_other(x + 2, coefficients, pairs - 1);
    y[1 + 2 * j] = even + odd * roots[pairs][j];
    y[2 + 2 * j] = even - odd * roots[pairs][j];
  }
}

INLINE void from_points(const Vector *x, Vector *y, const int points, const int outputs) {
  const int pairs = points / 2 - 1;
  UNROLL for (int j = 0; j < pairs; j++) {
    const Vector halves[2] = {x[1 + 2 * j] + x[2 + 2 * j], x[1 + 2 * j] - x[2 + 2 * j]};
    float power = 1;
    UNROLL for (int i = 0; i < outputs; i++, power *= roots[pairs][j]) {
      if (j > 0)
        y[i] = halves[i % 2] * power + y[i];
      else
        y[i] = i == 0 ? halves[0] + x[0] : i == outputs - 1 ? halves[1] * power + x[points - 1] : halves[i % 2] * power;
    }
  }
}

INLINE float transform_input(const float *const *pixels, int32_t channels, float *out, ptrdiff_t point_stride,
                             const int axes, const int points) {
  Vector all_squares = vector_zero();
  for (ptrdiff_t c = 0; c < channels; c += LANES) {
    Vector half[MAX_POINTS][MAX_POINTS], x[MAX_POINTS], y[MAX_POINTS], squares[2] = {{0}};
    const int rows = axes == 2 ? points : 1;
    UNROLL for (int column = 0; column < points; column++) {
      UNROLL for (int row = 0; row < rows; row++) y[row] = x[row] = vector_load(pixels[row * points + column] + c);
      UNROLL for (int row = 0; row < rows; row++) squares[row % 2] = vector_fma(x[row], x[row], squares[row % 2]);
      if (axes == 2) to_points(x, y, points);
      UNROLL for (int row = 0; row < rows; row++) half[row][column] = y[row];
    }
    float *to = out + c;
    UNROLL for (int row = 0; row < rows; row++) {
      to_points(half[row], y, points);
      UNROLL for (int column = 0; column < points; column++, to += point_stride) vector_store(to, y[column]);
    }
    all_squares += vector_keep_first(squares[0] + squares[1], channels - c, vector_zero());
  }
  return vector_sum(all_squares);
}

static float sum_squares(const float *pixel, int32_t channels) {
  Vector squares = vector_zero();
  for (ptrdiff_t c = 0; c < channels; c += LANES) {
    const Vector x = vector_keep_first(vector_load(pixel + c), channels - c, vector_zero());
    squares = vector_fma(x, x, squares);
  }
  return vector_sum(squares);
}

INLINE void store_row(const WinogradOutput *tile, ptrdiff_t row, ptrdiff_t c, const Vector *accumulators,
                      const int outputs) {
  const Epilogue *epilogue = &tile->epilogue;
  const Vector bias = epilogue->bias ? vector_load(epilogue->bias + c) : vector_zero();
  const Vector low = vector_splat(epilogue->low), high = vector_splat(epilogue->high);
  const ptrdiff_t residual = row * tile->residual_row_stride + c;
  float *out = (float *)epilogue->out + row * tile->out_row_stride + c;
  UNROLL for (int i = 0; i < outputs; i++) {
    if (i >= tile->columns) break;
    Vector sum = accumulators[i] + bias;
    if (epilogue->residual)
      sum += vector_load((const float *)epilogue->residual + residual + i * epilogue->residual_stride);
    vector_store_within(out + i * epilogue->out_stride, vector_clamp(sum, low, high), tile->channels - c);
  }
}

INLINE void transform_output(const WinogradOutput *restrict tile, const int axes, const int points, const int outputs) {
  for (ptrdiff_t c = 0; c < tile->channels; c += LANES) {
    Vector half[MAX_POINTS][MAX_POINTS], x[MAX_POINTS], y[MAX_POINTS];
    const float *from = tile->products + c;
    if (axes == 1) {
      UNROLL for (int i = 0; i < points; i++, from += tile->point_stride) half[0][i] = vector_load(from);
    } else {
      UNROLL for (int column = 0; column < points; column++) {
        UNROLL for (int row = 0; row < points; row++) {
          x[row] = vector_load(from + (row * points + column) * tile->point_stride);
        }
        from_points(x, y, points, outputs);
        UNROLL for (int row = 0; row < outputs; row++) half[row][column] = y[row];
      }
    }
    for (int row = 0; row < (axes == 2 ? tile->rows : 1); row++) {
      from_points(half[row], y, points, outputs);
      store_row(tile, row, c, y, outputs);
    }
  }
}

// What each tap contributes to each point: its power of the root, over the product of the distances to the others.
static void weight_matrix(int points, int taps, float matrix[MAX_POINTS][MAX_TAPS]) {
  double at[MAX_POINTS] = {0};
  for (int i = 1; i < points - 1; i++) at[i] = (i % 2 ? 1.0 : -1.0) * roots[points / 2 - 1][(i - 1) / 2];
  for (int i = 0; i < points - 1; i++) {
    double value = 1;
    for (int j = 0; j < points - 1; j++) value /= j == i ? 1 : at[i] - at[j];
    for (int k = 0; k < taps; k++, value *= at[i]) matrix[i][k] = (float)value;
  }
  for (int k = 0; k < taps; k++) matrix[points - 1][k] = k == taps - 1;
}

INLINE Vector mix(const float *coefficients, const Vector *x, int count) {
  Vector sum = vector_zero();
  for (int k = 0; k < count; k++) sum = vector_fma(vector_splat(coefficients[k]), x[k], sum);
  return sum;
}

static void transform_weights(WinogradTile tile, const float *kernel, ptrdiff_t tap_stride, ptrdiff_t channel_stride,
                              int32_t channels, int32_t columns, float *out) {
  const int taps = tile.points - tile.outputs + 1, tap_rows = tile.axes == 2 ? taps : 1;
  const ptrdiff_t point_stride = (ptrdiff_t)channels * columns;
  float matrix[MAX_POINTS][MAX_TAPS];
  weight_matrix(tile.points, taps, matrix);
  for (ptrdiff_t c = 0; c < channels; c++) {
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
      Vector x[MAX_TAPS], half[MAX_POINTS][MAX_TAPS];
      for (ptrdiff_t row = 0; row < tap_rows; row++) {
        for (ptrdiff_t k = 0; k < taps; k++)
          x[k] = vector_load_within(kernel + (row * taps + k) * tap_stride + c * channel_stride + j, columns - j);
        for (int column = 0; column < tile.points; column++) half[column][row] = mix(matrix[column], x, taps);
      }
      float *to = out + c * columns + j;
      for (int row = 0; row < (tile.axes == 2 ? tile.points : 1); row++) {
        for (int column = 0; column < tile.points; column++, to += point_stride)
          vector_store_within(to, tile.axes == 2 ? mix(matrix[row], half[column], taps) : half[column][0], columns - j);
      }
    }
  }
}

// X(axes, points): the input's transform does not depend on the window.
#define INPUTS(X) X(2, 4) X(2, 6) X(2, 8) X(1, 6) X(1, 8) X(1, 10)
#define DEFINE_INPUT(axes, points)                                                                                   \
  static float input_##axes##_##points(const float *const *pixels, int32_t channels, float *out, ptrdiff_t stride) { \
    return transform_input(pixels, channels, out, stride, axes, points);                                             \
  }
INPUTS(DEFINE_INPUT)

#define DEFINE_OUTPUT(axes, points, outputs)                                     \
  static void output_##axes##_##points##_##outputs(const WinogradOutput *tile) { \
    transform_output(tile, axes, points, outputs);                               \
  }
WINOGRAD_TILES(DEFINE_OUTPUT)

#define ENTRY(axes, points, outputs) {input_##axes##_##points, output_##axes##_##points##_##outputs},
const WinogradKernels IN_SET(cpu_winograd_kernels) = {{WINOGRAD_TILES(ENTRY)}, transform_weights, sum_squares};
