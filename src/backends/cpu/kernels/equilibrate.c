// Equilibration, for the GEMMs that add unlike values before they multiply them, which is accurate only when those have
// similar magnitudes. Every column of weights and then every row is brought to a mean square of 1. Rows also get
// pseudo-random signs, which keeps sums of positive inputs from piling up.
#include <math.h>

#include "backends/cpu/kernels/vector.h"
#include "base/random.h"

#define LARGEST_SCALE 0x1p60f  // in place of one whose square overflowed

void IN_SET(cpu_equilibrate)(const float *matrix, int32_t depth, int32_t columns, float *inverse_column_scales,
                             float *row_scales) {
  memset(inverse_column_scales, 0, (size_t)columns * sizeof(float));
  for (const float *row = matrix; row < matrix + (ptrdiff_t)depth * columns; row += columns) {
    for (ptrdiff_t j = 0; j < columns; j += LANES)
      vector_store(inverse_column_scales + j,
                   vector_load(inverse_column_scales + j) + vector_load(row + j) * vector_load(row + j));
  }
  for (ptrdiff_t j = 0; j < columns; j += LANES) {
    const Vector scale = vector_sqrt(vector_load(inverse_column_scales + j) / (float)depth);
    vector_store(inverse_column_scales + j, vector_inverse_or_zero(vector_min(vector_splat(LARGEST_SCALE), scale)));
  }
  Random signs = {0};
  for (ptrdiff_t k = 0; k < depth; k++) {
    Vector squares = vector_zero();
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
      const Vector value = vector_load(matrix + k * columns + j) * vector_load(inverse_column_scales + j);
      squares = vector_fma(value, value, squares);
    }
    row_scales[k] = sqrtf(vector_sum(squares) / (float)columns) * (random_bits(&signs) & 1 ? 1.0f : -1.0f);
  }
}
