// Multiplies terms, each while the next one's weights are fetched.
#include "backends/cpu/select/tactics/terms.h"

#include <math.h>

void terms_multiply(const Kernels *kernels, const Terms *terms) {
  static const ptrdiff_t whole = 0;
  const int64_t matrix = (int64_t)terms->depth * terms->columns;
  Product product = {
      .pixel_step = terms->inputs.row_stride * (ptrdiff_t)sizeof(float),
      .row_pixels = terms->rows,
      .run_offsets = &whole,
      .run_count = 1,
      .run_length = terms->depth,
      .pixels = terms->rows,
      .columns = terms->columns,
      .finish = {.out_stride = terms->products.row_stride, .low = -INFINITY, .high = INFINITY},
      .upcoming_bytes = (size_t)matrix * sizeof(float),
  };
  for (int64_t term = 0; term < terms->count; term++) {
    product.input = terms->inputs.data + term * terms->inputs.term_stride;
    product.finish.out = terms->products.data + term * terms->products.term_stride;
    product.weights = terms->weights + term * matrix;
    product.upcoming = terms->weights + (term + 1) * matrix;
    kernels->product->multiply(&product);
  }
}

ptrdiff_t terms_stride_for(int64_t floats) {
  enum { LINE = CPU_ALIGNMENT / sizeof(float) };
  return (divide_up(floats, LINE) | 1) * LINE;
}
