// Runs the GEMMs of a batch, each while the next one's weights are fetched.
#include "backends/cpu/select/tactics/batched_gemm.h"

#include <math.h>

void batched_gemm_run(const Kernels *kernels, const BatchedGemm *batch) {
  static const ptrdiff_t whole = 0;
  const int64_t matrix = (int64_t)batch->depth * batch->columns;
  Gemm gemm = {
      .pixel_step = batch->inputs.row_stride * (ptrdiff_t)sizeof(float),
      .row_pixels = batch->rows,
      .segment_offsets = &whole,
      .segment_count = 1,
      .segment_length = batch->depth,
      .pixels = batch->rows,
      .columns = batch->columns,
      .epilogue = {.out_stride = batch->products.row_stride, .low = -INFINITY, .high = INFINITY},
      .upcoming_bytes = (size_t)matrix * sizeof(float),
  };
  for (int64_t i = 0; i < batch->count; i++) {
    gemm.input = batch->inputs.data + i * batch->inputs.matrix_stride;
    gemm.epilogue.out = batch->products.data + i * batch->products.matrix_stride;
    gemm.weights = batch->weights + i * matrix;
    gemm.upcoming = batch->weights + (i + 1) * matrix;
    kernels->gemm->multiply(&gemm);
  }
}

ptrdiff_t batched_gemm_stride(int64_t floats) {
  enum { LINE = CPU_ALIGNMENT / sizeof(float) };
  return (divide_up(floats, LINE) | 1) * LINE;
}
