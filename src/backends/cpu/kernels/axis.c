// Reductions, softmax, normalisation and interpolation.
#include "backends/cpu/kernels/reduction.h"
#include "backends/cpu/kernels/transcendental.h"

// Sums are kept for this many terms at a time, so that rounding errors stay small over a long axis.
enum { SUM_BLOCK = 256, COLUMN_VECTORS = 4 };

INLINE int64_t block_end(int64_t first, int64_t step, int64_t count) {
  return count - first < SUM_BLOCK * step ? count : first + SUM_BLOCK * step;
}

INLINE float reduce_row_by(const Reduction reduction, const float *x, int64_t count) {
  const Vector identity = identity_of(reduction);
  Vector total = identity;
  for (int64_t i = 0; i < count;) {
    Vector part = identity;
    for (const int64_t end = block_end(i, LANES, count); i < end; i += LANES)
      part = reduce(reduction, part, within(vector_load(x + i), count - i, identity));
    total = reduce(reduction, total, part);
  }
  if (reduction == REDUCE_SUM) return vector_sum(total);
  float result = total[0];
  for (int lane = 1; lane < LANES; lane++) {
    const float other = total[lane];
    if (isnan(other) || (reduction == REDUCE_MAX ? other > result : other < result)) result = other;
  }
  return result;
}

static float reduce_row(Reduction reduction, const float *x, int64_t count) {
  if (reduction == REDUCE_MAX) return reduce_row_by(REDUCE_MAX, x, count);
  if (reduction == REDUCE_MIN) return reduce_row_by(REDUCE_MIN, x, count);
  return reduce_row_by(REDUCE_SUM, x, count) / (reduction == REDUCE_MEAN ? (float)count : 1);
}

INLINE void reduce_vectors(Reduction reduction, const float *x, int64_t rows, ptrdiff_t row_stride, int64_t remaining,
                           float *out, const int vectors) {
  Vector totals[COLUMN_VECTORS], parts[COLUMN_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) totals[v] = identity_of(reduction);
  for (int64_t row = 0; row < rows;) {
    UNROLL for (int v = 0; v < vectors; v++) parts[v] = identity_of(reduction);
    for (const int64_t end = block_end(row, 1, rows); row < end; row++) {
      UNROLL for (int v = 0; v < vectors; v++) {
        parts[v] = reduce(reduction, parts[v], vector_load(x + row * row_stride + v * LANES));
      }
    }
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = reduce(reduction, totals[v], parts[v]);
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vector result = reduction == REDUCE_MEAN ? totals[v] / (float)rows : totals[v];
    vector_store_within(out + v * LANES, result, remaining - v * LANES);
  }
}

static void reduce_columns(Reduction reduction, const float *x, int64_t rows, ptrdiff_t row_stride, int64_t columns,
                           float *out) {
  int64_t c = 0;
  for (; c + COLUMN_VECTORS * LANES <= columns; c += COLUMN_VECTORS * LANES)
    reduce_vectors(reduction, x + c, rows, row_stride, columns - c, out + c, COLUMN_VECTORS);
  for (; c < columns; c += LANES) reduce_vectors(reduction, x + c, rows, row_stride, columns - c, out + c, 1);
}

// out = (x - centre) * scale + shift
static void rescale(const float *x, int64_t count, float centre, float scale, float shift, float *out) {
  for (int64_t i = 0; i < count; i += LANES)
    vector_store_within(out + i, (vector_load(x + i) - centre) * scale + shift, count - i);
}

// The logarithm of a sum of powers. Those of the greatest elements are 1, and are counted apart, since they would
// swallow the small ones that a probability near 1 depends on.
static float log_of_sum(const float *x, int64_t count, float greatest, float *scratch) {
  Vector ties = vector_zero();
  for (int64_t i = 0; i < count; i += LANES) {
    const Vector shifted = within(vector_load(x + i) - greatest, count - i, vector_splat(-1));
    const Integers is_greatest = (Integers)(shifted == 0);
    ties += vector_select(is_greatest, vector_splat(1), vector_zero());
    vector_store_within(scratch + i, vector_select(is_greatest, vector_zero(), vector_exp(shifted)), count - i);
  }
  return log1pf(reduce_row(REDUCE_SUM, scratch, count) + (vector_sum(ties) - 1));
}

static void softmax(const float *x, int64_t count, bool logarithm, float *out) {
  const float greatest = reduce_row(REDUCE_MAX, x, count);
  if (logarithm) {
    rescale(x, count, greatest, 1, -log_of_sum(x, count, greatest, out), out);
    return;
  }
  for (int64_t i = 0; i < count; i += LANES)
    vector_store_within(out + i, vector_exp(vector_load(x + i) - greatest), count - i);
  rescale(out, count, 0, 1 / reduce_row(REDUCE_SUM, out, count), 0, out);
}

static void normalize(const float *x, int64_t count, NormalizeAttributes attributes, float *out) {
  const float mean = attributes.uncentred ? 0 : reduce_row(REDUCE_MEAN, x, count);
  // The deviations' own mean is what rounding left of the true one, which matters when the values are far from zero.
  double sum = 0, squares = 0;
  for (int64_t i = 0; i < count;) {
    Vector part_sum = vector_zero(), part_squares = vector_zero();
    for (const int64_t end = block_end(i, LANES, count); i < end; i += LANES) {
      const Vector deviation = within(vector_load(x + i) - mean, count - i, vector_zero());
      part_sum += deviation;
      part_squares = vector_fma(deviation, deviation, part_squares);
    }
    sum += vector_sum(part_sum);
    squares += vector_sum(part_squares);
  }
  const double rest = attributes.uncentred ? 0 : sum / (double)count;
  const double variance = squares / (double)count - rest * rest;
  const double scale = 1 / sqrt((variance < 0 ? 0 : variance) + attributes.epsilon);
  rescale(x, count, mean, (float)scale, (float)(-rest * scale), out);
}

INLINE Vector between(Vector low, Vector high, float weight) {
  return vector_fma(high - low, vector_splat(weight), low);
}

static void blend(const float *const corners[4], float across, float down, int64_t count, float *out) {
  for (int64_t i = 0; i < count; i += LANES) {
    const Vector upper = between(vector_load(corners[0] + i), vector_load(corners[1] + i), across);
    const Vector lower = between(vector_load(corners[2] + i), vector_load(corners[3] + i), across);
    vector_store_within(out + i, between(upper, lower, down), count - i);
  }
}

INLINE void deviate_vectors(const float *x, int64_t rows, ptrdiff_t row_stride, int64_t remaining, float *out,
                            ptrdiff_t out_stride, const int vectors) {
  float means[COLUMN_VECTORS * LANES];
  Vector sums[COLUMN_VECTORS] = {{0}}, squares[COLUMN_VECTORS] = {{0}};
  reduce_vectors(REDUCE_MEAN, x, rows, row_stride, vectors * LANES, means, vectors);
  for (int64_t row = 0; row < rows; row++) {
    UNROLL for (int v = 0; v < vectors; v++) {
      const Vector deviation = vector_load(x + row * row_stride + v * LANES) - vector_load(means + v * LANES);
      sums[v] += deviation;
      squares[v] = vector_fma(deviation, deviation, squares[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    vector_store_within(out + v * LANES, vector_load(means + v * LANES), remaining - v * LANES);
    vector_store_within(out + out_stride + v * LANES, sums[v], remaining - v * LANES);
    vector_store_within(out + 2 * out_stride + v * LANES, squares[v], remaining - v * LANES);
  }
}

static void deviations(const float *x, int64_t rows, ptrdiff_t row_stride, int64_t columns, float *out) {
  int64_t c = 0;
  for (; c + COLUMN_VECTORS * LANES <= columns; c += COLUMN_VECTORS * LANES)
    deviate_vectors(x + c, rows, row_stride, columns - c, out + c, columns, COLUMN_VECTORS);
  for (; c < columns; c += LANES) deviate_vectors(x + c, rows, row_stride, columns - c, out + c, columns, 1);
}

const AxisKernels IN_SET(cpu_axis_kernels) = {reduce_row, reduce_columns, softmax, normalize, blend, deviations};
