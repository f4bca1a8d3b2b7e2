// The reference's loops. Each sees a real tensor as an array of doubles, and any other as one of 64-bit integers.
// Both take eight bytes, so a loop that only moves elements copies them without looking.
#ifndef KILN_BACKENDS_REFERENCE_LOOPS_H
#define KILN_BACKENDS_REFERENCE_LOOPS_H

#include "backends/reference/reference.h"

typedef struct Operands {
  const Node *node;
  const double *const *inputs;
  double *result;  // zeroed
  double *spare;   // as many doubles as the op's row asks for
} Operands;

static inline const int64_t *integer_input(const Operands *operands, int input) {
  return (const void *)operands->inputs[input];
}
static inline int64_t *integer_result(const Operands *operands) { return (void *)operands->result; }

// A shape seen as [outer, length, inner] around the axes [first, end).
typedef struct Around {
  int64_t outer, length, inner;
} Around;

static inline Around around(const Shape *shape, int first, int end) {
  return (Around){shape_product(shape, 0, first).size, shape_product(shape, first, end).size,
                  shape_product(shape, end, shape->rank).size};
}

// The dot product of the coordinates of element `index` with `strides`, over the first `axes` axes of the shape.
static inline int64_t offset_of(const Shape *shape, int axes, const int64_t *strides, int64_t index) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis >= 0; axis--) {
    offset += index % shape->dims[axis] * strides[axis];
    index /= shape->dims[axis];
  }
  return offset;
}

// elementwise.c
void loop_map(const Operands *operands);
void loop_cast(const Operands *operands);
// Combines `count` elements of `target` with those of `x`, in the node's arithmetic: target = function(x, target).
void combine_into(const Node *node, MapFunction function, const void *x, void *target, int64_t count);
// quantize.c
void loop_quantize(const Operands *operands);
// moves.c
void loop_copy(const Operands *operands);
void loop_strided(const Operands *operands);
void loop_pad(const Operands *operands);
void loop_concat(const Operands *operands);
void loop_gather(const Operands *operands);
void loop_scatter(const Operands *operands);
// axes.c
void loop_reduce(const Operands *operands);
void loop_scan(const Operands *operands);
void loop_top_k(const Operands *operands);
void loop_softmax(const Operands *operands);
void loop_normalize(const Operands *operands);
// selection.c
void loop_compact(const Operands *operands);
void loop_suppress(const Operands *operands);
int64_t suppress_spare(const Node *node);
void loop_moments(const Operands *operands);
// images.c
void loop_conv(const Operands *operands);
void loop_pool(const Operands *operands);
void loop_resize(const Operands *operands);
// attention.c
void loop_attention(const Operands *operands);
// products.c
void loop_matmul(const Operands *operands);
void loop_recurrent(const Operands *operands);

// y[0..columns) += x[0..rows) times a matrix whose rows are `pitch` apart.
void add_product(const double *x, const double *matrix, int64_t rows, int64_t columns, int64_t pitch, double *y);

#endif
