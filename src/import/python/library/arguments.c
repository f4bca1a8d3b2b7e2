// Turns arguments into what the functions of ops/ops.h take.
#include <ctype.h>

#include "import/python/library/library.h"

static kiln_status check_count(const PyValue *tuple, int count) {
  if (tuple->count == (size_t)count || tuple->count == 1) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "expected %d numbers, not %zu", count, tuple->count);
}

kiln_status library_size(Python *python, const PyValue *value, Size *size) {
  Dim dim;
  TRY(py_to_size(python, value, &dim));
  if (dim.batched) return fail_needs_fixed_batch("a setting that depends on the batch size");
  *size = dim.size;
  return dim.size > INT32_MAX ? fail(KILN_ERROR_LIMIT, "a size does not fit 32 bits") : KILN_OK;
}

kiln_status library_sizes(Python *python, const PyValue *tuple, Size *sizes, int count) {
  TRY(check_count(tuple, count));
  for (int i = 0; i < count; i++) TRY(library_size(python, tuple->items[tuple->count == 1 ? 0 : i], &sizes[i]));
  return KILN_OK;
}

kiln_status library_integers(const PyValue *ints, int64_t *values, int count) {
  TRY(check_count(ints, count));
  for (int i = 0; i < count; i++) {
    values[i] = ints->items[ints->count == 1 ? 0 : i]->integer;
    if (values[i] > INT32_MAX || size_is_free(values[i])) return fail(KILN_ERROR_LIMIT, "a size does not fit 32 bits");
  }
  return KILN_OK;
}

kiln_status library_shape(Python *python, const PyValue *sizes, Shape *shape) {
  if (sizes->count > MAX_RANK)
    return fail(KILN_ERROR_LIMIT, "a shape has %zu axes, and the limit is %d", sizes->count, MAX_RANK);
  *shape = SCALAR_SHAPE;
  for (size_t i = 0; i < sizes->count; i++) {
    Dim size;
    TRY(py_to_size(python, sizes->items[i], &size));
    if (size.size != (int32_t)size.size) return fail(KILN_ERROR_LIMIT, "a size does not fit 32 bits");
    shape_append(shape, size);
  }
  return KILN_OK;
}

Node **library_nodes(Python *python, const PyValue *tuple) {
  if (tuple->count == 0) return fail_null(KILN_ERROR_SHAPE, "it is given no tensors");
  Node **nodes = ARENA_NEW(&python->arena, Node *, tuple->count);
  for (size_t i = 0; nodes && i < tuple->count; i++)
    if (!(nodes[i] = py_to_node(python, tuple->items[i]))) return NULL;
  if (nodes) py_match_arrays(python, nodes, tuple->count);
  return nodes;
}

kiln_status library_choice(const PyValue *string, const char *choices, int *position) {
  char lower[32] = {0};
  for (size_t i = 0; i + 1 < sizeof lower && string->string[i]; i++)
    lower[i] = (char)tolower((unsigned char)string->string[i]);
  if ((*position = py_word_position(choices, ' ', lower)) >= 0) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED, "'%s' is not one of: %s", string->string, choices);
}

kiln_status library_axes(const PyValue *x, const PyValue *axes, uint32_t *set) {
  int64_t values[MAX_RANK];
  if (axes->count > MAX_RANK) return fail(KILN_ERROR_SHAPE, "it is given %zu axes", axes->count);
  TRY(library_integers(axes, values, (int)axes->count));
  return resolve_axes(values, (int)axes->count, x->tensor->shape.rank, set);
}
