// The sums around Strassen's seven products, which do the work of eight. Two pixels, each in two halves of its
// channels, are a 2x2 matrix A, and a panel's weights are a 2x2 matrix B, of halves of the channels and of the filters:
//
//     M0 = (A00 + A11) (B00 + B11)    M4 = (A00 + A01) B11             C00 = M0 + M3 - M4 + M6
//     M1 = (A10 + A11) B00            M5 = (A10 - A00) (B00 + B01)     C01 = M2 + M4
//     M2 = A00 (B01 - B11)            M6 = (A01 - A11) (B10 + B11)     C10 = M1 + M3
//     M3 = A11 (B10 - B00)                                             C11 = M0 - M1 + M2 + M5
//
// The weights are equilibrated (see equilibrate.c), so the inputs take their rows' scales and the outputs their
// columns'.
#include "backends/cpu/kernels/tile.h"

INLINE void store_operands(float *out, ptrdiff_t matrix_stride, const Vector operands[STRASSEN_PRODUCTS]) {
  UNROLL for (int i = 0; i < STRASSEN_PRODUCTS; i++) vector_store(out + i * matrix_stride, operands[i]);
}

static float sum_inputs(const float *const pair[2], const float *row_scales, int32_t half, float *out,
                        ptrdiff_t matrix_stride) {
  const float *first = pair[0], *second = pair[1];
  Vector squares = vector_zero();
  for (ptrdiff_t c = 0; c < half; c += LANES) {
    const Vector x[] = {vector_load(first + c), vector_load(first + half + c), vector_load(second + c),
                        vector_load(second + half + c)};
    const Vector left = vector_load(row_scales + c), right = vector_load(row_scales + half + c);
    const Vector a00 = x[0] * left, a01 = x[1] * right, a10 = x[2] * left, a11 = x[3] * right;
    squares += vector_fma(x[0], x[0], vector_fma(x[1], x[1], vector_fma(x[2], x[2], x[3] * x[3])));
    store_operands(out + c, matrix_stride, (Vector[]){a00 + a11, a10 + a11, a00, a11, a00 + a01, a10 - a00, a01 - a11});
  }
  return vector_sum(squares);
}

static void sum_weights(const float *matrix, ptrdiff_t row_stride, int32_t depth, int32_t columns,
                        const float *inverse_column_scales, const float *row_scales, float *out) {
  const ptrdiff_t rows = depth / 2, half = columns / 2;
  for (ptrdiff_t k = 0; k < rows; k++) {
    const float *upper = matrix + k * row_stride, *lower = upper + rows * row_stride;
    const Vector up = vector_inverse_or_zero(vector_splat(row_scales[k]));
    const Vector down = vector_inverse_or_zero(vector_splat(row_scales[rows + k]));
    for (ptrdiff_t j = 0; j < half; j += LANES, out += LANES) {
      const Vector left = vector_load(inverse_column_scales + j), right = vector_load(inverse_column_scales + half + j);
      const Vector b00 = vector_load(upper + j) * left * up, b01 = vector_load(upper + half + j) * right * up;
      const Vector b10 = vector_load(lower + j) * left * down, b11 = vector_load(lower + half + j) * right * down;
      store_operands(out, rows * half, (Vector[]){b00 + b11, b00, b01 - b11, b10 - b00, b11, b00 + b01, b10 + b11});
    }
  }
}

INLINE void store_pair(const StrassenOutput *block, const float *products, ptrdiff_t pixel, const int pixels) {
  const Epilogue *epilogue = &block->epilogue;
  const ptrdiff_t half = block->half;
  for (ptrdiff_t j = 0; j < half; j += LANES) {
    Vector m[STRASSEN_PRODUCTS];
    UNROLL for (int i = 0; i < STRASSEN_PRODUCTS; i++) m[i] = vector_load(products + i * block->matrix_stride + j);
    const Vector c[2][2] = {{m[0] + m[3] + (m[6] - m[4]), m[2] + m[4]}, {m[1] + m[3], m[0] - m[1] + (m[2] + m[5])}};
    UNROLL for (int side = 0; side < 2; side++) {
      const ptrdiff_t column = side * half + j;
      const Vector scale = vector_load(block->column_scales + column);
      const Vector bias = epilogue->bias ? vector_load(epilogue->bias + column) : vector_zero();
      Accumulators accumulators;
      UNROLL for (int i = 0; i < pixels; i++) accumulators[i][0] = vector_fma(c[i][side], scale, bias);
      apply_epilogue(epilogue, pixel, column, LANES, accumulators, pixels, 1);
    }
  }
}

static void sum_outputs(const StrassenOutput *given) {
  const StrassenOutput block = *given;  // which the stores cannot change
  const float *products = block.products;
  for (ptrdiff_t pixel = 0; pixel + 2 <= block.pixels; pixel += 2, products += block.half)
    store_pair(&block, products, pixel, 2);
  if (block.pixels % 2) store_pair(&block, products, block.pixels - 1, 1);
}

const StrassenKernels IN_SET(cpu_strassen_kernels) = {sum_inputs, sum_weights, sum_outputs};
