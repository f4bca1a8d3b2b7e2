// Shapes. A size may be free (sizes.h), and one axis may also be a multiple of the batch size N.
#ifndef KILN_GRAPH_SHAPE_H
#define KILN_GRAPH_SHAPE_H

#include "graph/sizes.h"

enum { MAX_RANK = KILN_MAX_RANK };

// One dimension: `size`, or `size` times N when `batched`.
typedef struct Dim {
  Size size;
  bool batched;
} Dim;

// At most one axis is batched. Along it, sample s owns the `dims[axis]` indices from s * dims[axis] on, and no op lets
// one sample see another. So `dims` alone is the shape for one sample. Unused entries are zero.
typedef struct Shape {
  int32_t rank;
  uint32_t batched;  // bit i is set when dims[i] is multiplied by N
  Size dims[MAX_RANK];
} Shape;

#define DIMS_COUNT(...) ((int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))
#define SHAPE(...) ((Shape){DIMS_COUNT(__VA_ARGS__), 0, {__VA_ARGS__}})
#define BATCHED_SHAPE(...) ((Shape){DIMS_COUNT(__VA_ARGS__), 1, {__VA_ARGS__}})  // the first axis is times N
#define SCALAR_SHAPE ((Shape){0, 0, {0}})

static inline bool shape_is_batched(const Shape *shape, int axis) { return shape->batched >> axis & 1; }
static inline Dim shape_dim(const Shape *shape, int axis) {
  return (Dim){shape->dims[axis], shape_is_batched(shape, axis)};
}
static inline bool dim_equal(Dim a, Dim b) { return a.size == b.size && a.batched == b.batched; }
static inline bool dim_is_one(Dim dim) { return dim.size == 1 && !dim.batched; }
static inline int64_t shape_last(const Shape *shape) { return shape->rank ? shape->dims[shape->rank - 1] : 1; }

void shape_set(Shape *shape, int axis, Dim dim);
// Past MAX_RANK it only counts, and shape_check refuses the result.
void shape_append(Shape *shape, Dim dim);
bool shape_has_free_size(const Shape *shape);
// What shape_product and shape_elements count where a size is free: more than any tensor has. Two such counts are
// equal, whatever their shapes, so compare shape_count where sizes may be free.
#define MANY_ELEMENTS (INT64_C(1) << 40)
// The product of the axes from `first` up to, but not including, `end`.
Dim shape_count(SizeTable *sizes, const Shape *shape, int first, int end);
Dim shape_product(const Shape *shape, int first, int end);
int64_t shape_elements(const Shape *shape);  // for N = 1
bool shape_equal(const Shape *a, const Shape *b);
Shape shape_with_batch(const Shape *shape, int64_t batch);  // its batched axis must have no free size
// Row-major strides in elements, for N = 1. An axis of size 1 gets stride 0, which is what broadcasting needs.
void shape_strides(const Shape *shape, int64_t strides[MAX_RANK]);
// Refuses a bad rank, a negative size, too many elements, more than one batched axis, and a free size.
kiln_status shape_check(const Shape *shape);
// The same, except that sizes may be free. They are required not to be negative.
kiln_status shape_check_free(SizeTable *sizes, const Shape *shape);

// For messages: "Nx64x64x1", "49Nx512" or "scalar". A free size is "?", unless there is a table to name it.
typedef struct ShapeText {
  char text[MAX_RANK * 32];
} ShapeText;
ShapeText shape_text(const Shape *shape);
ShapeText shape_text_in(const SizeTable *sizes, const Shape *shape);

// The status of a failure that may go away once N is a number. It is not one of the public ones: the import driver
// answers it by importing the model with a fixed batch, and a graph that has been imported no longer causes it.
#define STATUS_NEEDS_FIXED_BATCH ((kiln_status)-1)
static inline kiln_status status_unless_batched(bool batched, kiln_status status) {
  return batched ? STATUS_NEEDS_FIXED_BATCH : status;
}
// Records that `what` lets samples see each other.
kiln_status fail_needs_fixed_batch(const char *what);
// Records that `what` cannot be done with a free size.
kiln_status fail_needs_fixed_size(const char *what);

#endif
