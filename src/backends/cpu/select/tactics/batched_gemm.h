// Batched GEMMs: those of equal shape into which Winograd's and Strassen's algorithms turn a layer.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_BATCHED_GEMM_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_BATCHED_GEMM_H

#include "backends/cpu/select/tactics/tactic.h"

// A matrix for each GEMM.
typedef struct Matrices {
  float *data;
  ptrdiff_t matrix_stride, row_stride;
} Matrices;

typedef struct BatchedGemm {
  int32_t count, rows, depth, columns;
  const float *weights;  // [count][depth][columns], with the next panel's after them
  Matrices inputs, products;
} BatchedGemm;

void batched_gemm_run(const Kernels *kernels, const BatchedGemm *batch);
// Room for so many floats in an odd number of cache lines, so that a row's matrices fall in different sets of the
// cache.
ptrdiff_t batched_gemm_stride(int64_t floats);

#endif
