// Prints the statements that compute a few neighbouring elements of a node, with all that is inlined into it.
//
// Index number n is the variable `i<n>`, a position in a tensor's row-major order. Value number n is `v<n>`, a Pack of
// the node's expression_type. Both are counted within the kernel, so equal steps read alike.
#ifndef KILN_BACKENDS_CUDA_GENERAL_EXPRESSION_H
#define KILN_BACKENDS_CUDA_GENERAL_EXPRESSION_H

#include "backends/cuda/compile/general/fusion.h"
#include "backends/cuda/compile/kernel.h"

// `width` elements, all inside the tensor, from a position that is a multiple of `width`.
typedef struct Index {
  int name, width;
} Index;

typedef struct KnownValue {
  const Node *node;
  int index, value;
} KnownValue;

typedef struct Generator {
  const Network *network;
  const Fusion *fusion;
  const Group *group;
  Kernel *kernel;
  const KernelList *others;  // the kernels so far. For a node that binds a count they include all later ones
  int names;
  LIST(KnownValue) known;
} Generator;

// A shape seen as [outer, length, inner] around the axes [first, end).
typedef struct Extents {
  Size outer, length, inner;
} Extents;

static inline Extents extents_around(const Generator *generator, const Shape *shape, int first, int end) {
  SizeTable *sizes = sizes_of(generator->network);
  return (Extents){shape_count(sizes, shape, 0, first).size, shape_count(sizes, shape, first, end).size,
                   shape_count(sizes, shape, end, shape->rank).size};
}

static inline Size times(const Generator *generator, Size a, Size b) {
  return size_multiply(sizes_of(generator->network), a, b);
}

// ---- For kernels. Each prints a static member of `struct Step`.

// The C++ type of a node's values in registers: float for a narrow real, int for what fits one, and else its own.
const char *expression_type(const Node *node);
// Prints the function that rounds or wraps any number to the node's type, and gives it as its expression_type.
void expression_conversion(Kernel *kernel, const Node *node, bool wraps);

// `name(a, i)`, which gives `width` elements of the node.
void expression_operand(Generator *generator, const char *name, const Node *node, int width);
// `epilogue(a, i, x)`, which takes `width` elements of the anchor to the step's result, and stores them. Without an
// anchor there is no `x`.
void expression_epilogue(Generator *generator, int width);

// ---- Between expression.c and data_movement.c

int expression_value(Generator *generator, const Node *node, Index index);
// Declares a value for the node's elements.
int expression_declare(Generator *generator, const Node *node, int width);
// Declares a value in which every element is `number`, as the node would hold it.
int expression_uniform(Generator *generator, const Node *node, double number, int width);
Index expression_index(Generator *generator, int width, const char *format, ...) PRINTF_LIKE(3);

// Where neighbours in the result are not neighbours in the source, a loop fills a value one element at a time.
Index expression_begin_lanes(Generator *generator, int value, Index index);
int expression_end_lanes(Generator *generator, int value, int element);
typedef int (*Computation)(Generator *generator, const Node *node, Index index);
int expression_by_lanes(Generator *generator, const Node *node, Index index, Computation compute);

// A walk over a source: the position that belongs to some coordinates is `start` plus their product with `strides`.
typedef struct StridedWalk {
  int rank;
  Size start, sizes[MAX_RANK], strides[MAX_RANK];
} StridedWalk;

// The walk over the first `axes` axes of `to` that reads `from`, which broadcasts to it.
StridedWalk walk_broadcasting(const Generator *generator, const Shape *from, const Shape *to, int axes);
// Prints the source's position for the row-major position in variable `i<index>`, as a C++ expression.
void walk_emit(Generator *generator, StridedWalk walk, int index);

// The elements of `source`, broadcast to the shape of `node`.
int move_broadcast_operand(Generator *generator, const Node *node, const Node *source, Index index);
// The elements that the parts from `first` up to `end` give to one row of a concat.
Size concat_row_elements(const Generator *generator, const Node *concat, int first, int end);
int move_strided(Generator *generator, const Node *node, Index index);  // broadcast, transpose and slice
int move_pad(Generator *generator, const Node *node, Index index);
int move_concat(Generator *generator, const Node *node, Index index);
int move_gather(Generator *generator, const Node *node, Index index);
int move_resize(Generator *generator, const Node *node, Index index);

#endif
