// In float32 a Fourier transform is a product with constant matrices, which at the lengths of audio frames is quick on
// every backend. GEMMs compute in FP32, so in float64 it is a Stockham FFT of element-wise products and sums.
#include "ops/fourier.h"

#include <math.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "ops/arithmetic.h"
#include "ops/budget.h"

static const Complex failed = {NULL, NULL};

static Complex product(Graph *graph, Node *(*times)(Graph *, Node *, Node *), Complex a, Complex b) {
  return (Complex){op_subtract(graph, times(graph, a.real, b.real), times(graph, a.imaginary, b.imaginary)),
                   op_add(graph, times(graph, a.real, b.imaginary), times(graph, a.imaginary, b.real))};
}

Complex op_multiply_complex(Graph *graph, Complex a, Complex b) { return product(graph, op_multiply, a, b); }

// The matrix of exp(sign 2 pi i j k / length), for j below `rows` and k below `columns`.
static Complex fourier_matrix(Graph *graph, kiln_type type, int64_t length, int64_t rows, int64_t columns, int sign) {
  void *cosines, *sines;
  const Complex matrix = {budget_add_constant(graph, type, &SHAPE(rows, columns), &cosines),
                          budget_add_constant(graph, type, &SHAPE(rows, columns), &sines)};
  double *circle = matrix.real && matrix.imaginary ? HEAP_NEW(double, 2 * length) : NULL;
  if (!circle) return failed;
  for (int64_t turn = 0; turn < length; turn++) {
    const double angle = 2 * M_PI * (double)turn / (double)length;
    circle[2 * turn] = cos(angle);
    circle[2 * turn + 1] = 2 * turn == length ? 0 : sign * sin(angle);
  }
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t i = row * columns, turn = 0; i < (row + 1) * columns;
         i++, turn += turn + row < length ? row : row - length) {
      if (type == KILN_FLOAT64) {
        ((double *)cosines)[i] = circle[2 * turn];
        ((double *)sines)[i] = circle[2 * turn + 1];
      } else {
        ((float *)cosines)[i] = (float)circle[2 * turn];
        ((float *)sines)[i] = (float)circle[2 * turn + 1];
      }
    }
  }
  free(circle);
  return matrix;
}

// Replaces the last axis by these.
static Node *split_last(Graph *graph, Node *x, Shape sizes) {
  if (!x) return NULL;
  Shape shape = SCALAR_SHAPE;
  shape_append(&shape, shape_count(graph->sizes, &x->shape, 0, x->shape.rank - 1));
  for (int axis = 0; axis < sizes.rank; axis++) shape_append(&shape, shape_dim(&sizes, axis));
  return op_reshape(graph, x, shape);
}

static Node *sum_over_radix(Graph *graph, Node *terms) {
  return op_merge_axes(graph, op_reduce(graph, REDUCE_SUM, terms, 1u << 1, false), 1, 4);
}

// Each row of `z` holds the transforms, of `done` points each, of the signal's interleaved subsequences. This joins
// them `radix` at a time.
static Complex butterflies(Graph *graph, Complex z, int64_t length, int64_t done, int64_t radix, int sign) {
  const Complex twiddles = fourier_matrix(graph, KILN_FLOAT64, radix * done, radix, radix * done, sign);
  const Shape parts = SHAPE(radix, length / done / radix, 1, done), turns = SHAPE(radix, 1, radix, done);
  const Complex terms = op_multiply_complex(
      graph, (Complex){split_last(graph, z.real, parts), split_last(graph, z.imaginary, parts)},
      (Complex){op_reshape(graph, twiddles.real, turns), op_reshape(graph, twiddles.imaginary, turns)});
  return (Complex){sum_over_radix(graph, terms.real), sum_over_radix(graph, terms.imaginary)};
}

static Complex fast_transform(Graph *graph, Complex z, int64_t length, int64_t bins, int sign) {
  Shape shape = z.real->shape;
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  after[shape.rank - 1] = length - shape_last(&shape);
  if (!z.imaginary) z.imaginary = op_full(graph, KILN_FLOAT64, shape, 0);
  z = (Complex){op_pad(graph, z.real, before, after, PAD_CONSTANT, 0),
                op_pad(graph, z.imaginary, before, after, PAD_CONSTANT, 0)};
  for (int64_t done = 1, radix = 2; done < length; done *= radix) {
    while (length / done % radix) radix++;
    z = butterflies(graph, z, length, done, radix, sign);
  }
  shape.dims[shape.rank - 1] = length;
  return (Complex){op_slice(graph, op_reshape(graph, z.real, shape), -1, 0, bins),
                   op_slice(graph, op_reshape(graph, z.imaginary, shape), -1, 0, bins)};
}

static kiln_status check_transform(const Node *x, int64_t length) {
  if (!x) return error_status();
  if (size_is_free(length) || size_is_free(shape_last(&x->shape)))
    return fail_needs_fixed_size("the axis of a Fourier transform");
  if (length < 1 || x->shape.rank == 0) return fail(KILN_ERROR_SHAPE, "a Fourier transform needs at least one point");
  if (length > LIMIT_FOURIER_LENGTH)
    return fail(KILN_ERROR_LIMIT, "the Fourier transform is over the limit of %d points", LIMIT_FOURIER_LENGTH);
  return shape_dim(&x->shape, x->shape.rank - 1).batched ? fail_needs_fixed_batch("a Fourier transform of the batch")
                                                         : KILN_OK;
}

Complex op_fourier(Graph *graph, Complex signal, int64_t length, int64_t bins, int sign) {
  if (check_transform(signal.real, length) != KILN_OK) return failed;
  if (signal.real->type == KILN_FLOAT64) return fast_transform(graph, signal, length, bins, sign);
  // Padding with zeros just leaves out rows of the matrix.
  const int64_t used = min64(shape_last(&signal.real->shape), length);
  const Complex matrix = fourier_matrix(graph, KILN_FLOAT32, length, used, bins, sign);
  if (!matrix.real) return failed;
  Node *real = op_slice(graph, signal.real, -1, 0, used);
  if (!signal.imaginary)
    return (Complex){op_matmul(graph, real, matrix.real), op_matmul(graph, real, matrix.imaginary)};
  return product(graph, op_matmul, (Complex){real, op_slice(graph, signal.imaginary, -1, 0, used)}, matrix);
}

// Each bin but the first, and the one at half the length, stands for its conjugate too.
Node *op_inverse_real_fourier(Graph *graph, Complex spectrum, int64_t length) {
  if (!spectrum.imaginary || check_transform(spectrum.real, length) != KILN_OK) return NULL;
  const int64_t bins = min64(shape_last(&spectrum.real->shape), length / 2 + 1);
  const kiln_type type = spectrum.real->type;
  Node *doubled =
      op_binary(graph, MAP_MODULO, op_scale(graph, op_iota(graph, bins), 2), op_real(graph, (double)length));
  Node *weights = op_select(graph, doubled, op_scalar(graph, type, 2.0 / (double)length),
                            op_scalar(graph, type, 1.0 / (double)length));
  Node *real = op_slice(graph, spectrum.real, -1, 0, bins),
       *imaginary = op_slice(graph, spectrum.imaginary, -1, 0, bins);
  if (type == KILN_FLOAT64) {
    const Complex weighted = {op_multiply(graph, real, weights), op_multiply(graph, imaginary, weights)};
    return weighted.imaginary ? op_fourier(graph, weighted, length, length, 1).real : NULL;
  }
  const Complex matrix = fourier_matrix(graph, type, length, bins, length, -1);
  weights = op_expand_dims(graph, weights, 1);
  return op_add(graph, op_matmul(graph, real, op_multiply(graph, matrix.real, weights)),
                op_matmul(graph, imaginary, op_multiply(graph, matrix.imaginary, weights)));
}
