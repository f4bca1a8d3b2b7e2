// Complex tensors, as pairs of real ones, and their Fourier transforms along the last axis.
#ifndef KILN_OPS_FOURIER_H
#define KILN_OPS_FOURIER_H

#include "ops/ops.h"

// A result with a NULL part has failed.
typedef struct Complex {
  Node *real, *imaginary;
} Complex;

Complex op_multiply_complex(Graph *graph, Complex a, Complex b);

// The first `bins` of the unscaled transform of `length` points, whose exponent has that sign. The signal is cut or
// padded with zeros to the length. A real one has NULL for its imaginary part.
Complex op_fourier(Graph *graph, Complex signal, int64_t length, int64_t bins, int sign);
// The real signal of `length` points that has these first bins.
Node *op_inverse_real_fourier(Graph *graph, Complex spectrum, int64_t length);

#endif
