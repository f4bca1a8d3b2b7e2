// Transposes a matrix in tiles of a vector's width, each of which stays in registers.
#include "backends/cpu/kernels/vector.h"

// Only the first `most_columns` are stored, so the compiler drops the shuffles that lead to the others.
INLINE void transpose_tile(const float *from, ptrdiff_t from_stride, int64_t rows, int64_t columns, float *to,
                           ptrdiff_t to_stride, const int most_columns) {
  enum { HALF = LANES / 2, ROUNDS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };
  Vector tile[LANES], zipped[LANES];
  UNROLL for (int i = 0; i < LANES; i++) tile[i] = i < rows ? vector_load(from + i * from_stride) : vector_zero();
  UNROLL for (int round = 0; round < ROUNDS; round++) {
    UNROLL for (ptrdiff_t i = 0; i < HALF; i++) {
      zipped[2 * i] = vector_zip_low(tile[i], tile[i + HALF]);
      zipped[2 * i + 1] = vector_zip_high(tile[i], tile[i + HALF]);
    }
    UNROLL for (int i = 0; i < LANES; i++) tile[i] = zipped[i];
  }
  UNROLL for (int i = 0; i < most_columns; i++) {
    if (i < columns) vector_store_within(to + i * to_stride, tile[i], rows);
  }
}

void IN_SET(cpu_transpose)(const float *from, ptrdiff_t from_stride, int64_t rows, int64_t columns, float *to,
                           ptrdiff_t to_stride) {
  enum { FEW = LANES / 4 };
  for (int64_t row = 0; row < rows; row += LANES) {
    for (int64_t column = 0; column < columns; column += LANES) {
      const float *source = from + row * from_stride + column;
      float *target = to + column * to_stride + row;
      if (rows - row < LANES)
        transpose_tile(source, from_stride, rows - row, columns - column, target, to_stride, LANES);
      else if (columns - column <= FEW)
        transpose_tile(source, from_stride, LANES, columns - column, target, to_stride, FEW);
      else
        transpose_tile(source, from_stride, LANES, columns - column, target, to_stride, LANES);
    }
  }
}
