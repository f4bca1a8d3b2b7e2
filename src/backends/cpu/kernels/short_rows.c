// Reductions, softmax and normalisation of rows too short to fill vectors, such as each pixel's classes. A block of
// rows is transposed, so that each row has a lane and nothing is summed across lanes.
#include "backends/cpu/kernels/reduction.h"
#include "backends/cpu/kernels/transcendental.h"

// Vector i holds element i of each row.
typedef struct Block {
  Vector elements[MAX_SHORT_ROW];
  int32_t rows, length;
} Block;

INLINE void load_block(Block *block, const float *x, int64_t remaining, int32_t length) {
  block->rows = remaining < LANES ? (int32_t)remaining : LANES;
  block->length = length;
  if (remaining < LANES) memset(block->elements, 0, (size_t)length * sizeof(Vector));
  IN_SET(cpu_transpose)(x, length, block->rows, length, (float *)block->elements, LANES);
}

INLINE void store_block(const Block *block, float *out) {
  IN_SET(cpu_transpose)((const float *)block->elements, LANES, block->length, block->rows, out, block->length);
}

INLINE Vector reduce_block(const Block *block, Reduction reduction) {
  Vector total = identity_of(reduction);
  for (int32_t i = 0; i < block->length; i++) total = reduce(reduction, total, block->elements[i]);
  return reduction == REDUCE_MEAN ? total / (float)block->length : total;
}

static void reduce_rows(Reduction reduction, const float *x, int64_t rows, int32_t length, void *out) {
  Block block;
  for (int64_t row = 0; row < rows; row += LANES) {
    load_block(&block, x + row * length, rows - row, length);
    if (reduction != REDUCE_ARG_MIN && reduction != REDUCE_ARG_MAX) {
      vector_store_within((float *)out + row, reduce_block(&block, reduction), rows - row);
      continue;
    }
    Leader leader = leader_for(reduction);
    for (int32_t i = 0; i < length; i++) leader_meet(&leader, block.elements[i], i);
    leader_store(&leader, (int32_t *)out + row, rows - row);
  }
}

// The powers of the greatest elements are counted apart, as in axis.c.
INLINE void log_softmax_block(Block *block, Vector greatest) {
  Vector small = vector_zero(), ties = vector_splat(-1);
  for (int32_t i = 0; i < block->length; i++) {
    const Vector shifted = block->elements[i] -= greatest;
    ties += vector_select((Integers)(shifted == 0), vector_splat(1), vector_zero());
    small += vector_select((Integers)(shifted == 0), vector_zero(), vector_exp(shifted));
  }
  const Vector logarithm = vector_log1p(small + ties);
  for (int32_t i = 0; i < block->length; i++) block->elements[i] -= logarithm;
}

INLINE void softmax_block(Block *block, Vector greatest) {
  Vector sum = vector_zero();
  for (int32_t i = 0; i < block->length; i++) sum += block->elements[i] = vector_exp(block->elements[i] - greatest);
  const Vector scale = 1 / sum;
  for (int32_t i = 0; i < block->length; i++) block->elements[i] *= scale;
}

static void softmax(const float *x, int64_t rows, int32_t length, bool logarithm, float *out) {
  Block block;
  for (int64_t row = 0; row < rows; row += LANES) {
    load_block(&block, x + row * length, rows - row, length);
    const Vector greatest = reduce_block(&block, REDUCE_MAX);
    if (logarithm)
      log_softmax_block(&block, greatest);
    else
      softmax_block(&block, greatest);
    store_block(&block, out + row * length);
  }
}

INLINE void centre_block(Block *block) {
  const Vector mean = reduce_block(block, REDUCE_MEAN);
  for (int32_t i = 0; i < block->length; i++) block->elements[i] -= mean;
}

static void normalize(const float *x, int64_t rows, int32_t length, NormalizeAttributes attributes, float *out) {
  Block block;
  for (int64_t row = 0; row < rows; row += LANES) {
    load_block(&block, x + row * length, rows - row, length);
    // The second pass takes off what rounding left of the mean, which matters when the values are far from zero.
    for (int pass = 0; pass < 2 && !attributes.uncentred; pass++) centre_block(&block);
    Vector squares = vector_zero();
    for (int32_t i = 0; i < length; i++) squares = vector_fma(block.elements[i], block.elements[i], squares);
    const Vector scale = 1 / vector_sqrt(squares / (float)length + attributes.epsilon);
    for (int32_t i = 0; i < length; i++) block.elements[i] *= scale;
    store_block(&block, out + row * length);
  }
}

const ShortRowKernels IN_SET(cpu_short_row_kernels) = {reduce_rows, softmax, normalize};
