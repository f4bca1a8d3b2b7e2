// Shape arithmetic.
#include "graph/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/numbers.h"

void shape_set(Shape *shape, int axis, Dim dim) {
  shape->dims[axis] = dim.size;
  shape->batched = (shape->batched & ~(1u << axis)) | (uint32_t)dim.batched << axis;
}

void shape_append(Shape *shape, Dim dim) {
  if (shape->rank < MAX_RANK) shape_set(shape, shape->rank, dim);
  shape->rank++;
}

bool shape_has_free_size(const Shape *shape) {
  for (int axis = 0; axis < shape->rank && axis < MAX_RANK; axis++)
    if (size_is_free(shape->dims[axis])) return true;
  return false;
}

Dim shape_count(SizeTable *sizes, const Shape *shape, int first, int end) {
  Dim count = {1, false};
  for (int axis = first; axis < end && axis < MAX_RANK; axis++) {
    count.size = size_multiply(sizes, count.size, shape->dims[axis]);
    count.batched |= shape_is_batched(shape, axis);
  }
  return count;
}

Dim shape_product(const Shape *shape, int first, int end) {
  Dim product = {1, false};
  bool is_free = false;
  for (int axis = first; axis < end && axis < MAX_RANK; axis++) {
    if (size_is_free(shape->dims[axis]))
      is_free = true;
    else if (!checked_multiply(product.size, shape->dims[axis], &product.size))
      product.size = INT64_MAX;
    product.batched |= shape_is_batched(shape, axis);
  }
  if (is_free && product.size) product.size = MANY_ELEMENTS;
  return product;
}

int64_t shape_elements(const Shape *shape) { return shape_product(shape, 0, shape->rank).size; }

bool shape_equal(const Shape *a, const Shape *b) {
  if (a->rank != b->rank || a->batched != b->batched) return false;
  for (int axis = 0; axis < a->rank && axis < MAX_RANK; axis++)
    if (a->dims[axis] != b->dims[axis]) return false;
  return true;
}

Shape shape_with_batch(const Shape *shape, int64_t batch) {
  Shape fixed = *shape;
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape_is_batched(shape, axis) && !checked_multiply(shape->dims[axis], batch, &fixed.dims[axis]))
      fixed.dims[axis] = INT64_MAX;
  fixed.batched = 0;
  return fixed;
}

void shape_strides(const Shape *shape, int64_t strides[MAX_RANK]) {
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    strides[axis] = shape->dims[axis] == 1 ? 0 : stride;
    stride *= shape->dims[axis];
  }
}

kiln_status shape_check(const Shape *shape) {
  if (shape->rank < 0 || shape->rank > MAX_RANK)
    return fail(KILN_ERROR_LIMIT, "a tensor has %d axes, and the rank limit is %d", shape->rank, MAX_RANK);
  if (shape->batched >> shape->rank) return fail(KILN_ERROR_SHAPE, "the batch is on an axis that does not exist");
  int64_t elements = 1;  // empty axes aside, so that no partial product can overflow either
  for (int axis = 0; axis < shape->rank; axis++) {
    if (size_looks_like_handle(shape->dims[axis]) || shape->dims[axis] == MANY_ELEMENTS)
      return fail_needs_fixed_size("it");
    if (shape->dims[axis] < 0)
      return fail(KILN_ERROR_SHAPE, "the shape %s has a negative size", shape_text(shape).text);
    if (!checked_multiply(elements, max64(shape->dims[axis], 1), &elements) || elements > LIMIT_TENSOR_ELEMENTS)
      return fail(KILN_ERROR_LIMIT, "the shape %s is over the tensor size limit of %" PRId64 " elements",
                  shape_text(shape).text, LIMIT_TENSOR_ELEMENTS);
  }
  if (shape->batched & (shape->batched - 1)) return fail_needs_fixed_batch("a tensor with the batch on two axes");
  return KILN_OK;
}

kiln_status shape_check_free(SizeTable *sizes, const Shape *shape) {
  Shape least = *shape;
  for (int axis = 0; axis < shape->rank && axis < MAX_RANK; axis++) {
    const Size size = shape->dims[axis];
    if (!size_is_free(size)) continue;
    if (!size_varies(sizes, size) || size_symbols(sizes, size) >> BATCH_SYMBOL & 1 || !size_is_whole(sizes, size))
      return fail_needs_fixed_size("a tensor whose shape Kiln cannot work out");
    if (!size_require_at_least(sizes, size, 0))
      return fail(KILN_ERROR_SHAPE, "the shape %s has a negative size", shape_text_in(sizes, shape).text);
    least.dims[axis] = 1;
  }
  return shape_check(&least);
}

static bool is_word(const char *name) { return name[1 + strspn(name + 1, "0123456789")] != 0; }

ShapeText shape_text_in(const SizeTable *sizes, const Shape *shape) {
  ShapeText result = {"scalar"};
  size_t length = 0;
  for (int axis = 0; axis < shape->rank && axis < MAX_RANK && length < sizeof result.text; axis++) {
    const Dim dim = shape_dim(shape, axis);
    // A formula needs them, and so does a name such as batch_size, whose letters would run into the x.
    const bool has_parentheses = size_expression(sizes, dim.size) && size_count_number(sizes, dim.size) < 0 &&
                                 (size_symbol_number(sizes, dim.size) < 0 || is_word(size_text(sizes, dim.size).text));
    length += (size_t)snprintf(
        result.text + length, sizeof result.text - length, has_parentheses ? "%s(%s)%s" : "%s%s%s", axis ? "x" : "",
        dim.batched && dim.size == 1 ? "" : size_text(sizes, dim.size).text, dim.batched ? "N" : "");
  }
  return result;
}

ShapeText shape_text(const Shape *shape) { return shape_text_in(&(SizeTable){0}, shape); }

kiln_status fail_needs_fixed_size(const char *what) {
  return fail(KILN_ERROR_SHAPE, "%s needs a fixed size; give --shape a number for each size that it depends on", what);
}

kiln_status fail_needs_fixed_batch(const char *what) {
  return fail(STATUS_NEEDS_FIXED_BATCH, "%s needs a fixed batch size", what);
}
