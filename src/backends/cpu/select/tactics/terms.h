// Terms: the products of equal shape, each with its own inputs and weights, into which a fast algorithm turns a layer.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_TERMS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_TERMS_H

#include "backends/cpu/select/tactics/tactic.h"

// A matrix for each term.
typedef struct Matrices {
  float *data;
  ptrdiff_t term_stride, row_stride;
} Matrices;

typedef struct Terms {
  int32_t count, rows, depth, columns;
  const float *weights;  // [count][depth][columns], with the next panel's after them
  Matrices inputs, products;
} Terms;

void terms_multiply(const Kernels *kernels, const Terms *terms);
// Room for so many floats in an odd number of cache lines, so that a row's terms fall in different sets of the cache.
ptrdiff_t terms_stride_for(int64_t floats);

#endif
