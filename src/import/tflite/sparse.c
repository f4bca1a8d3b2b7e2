// Sparse weights. They are stored as a tree with a level for each axis, in any order, and then one for each axis of a
// block. A dense level has every index, and a sparse one lists those that it has, as compressed sparse rows do.
#include <string.h>

#include "import/tflite/model.h"
#include "import/tflite/schema.h"

enum { MOST_LEVELS = 2 * MAX_RANK };

typedef struct Level {
  bool is_sparse;
  int64_t size, stride;  // of its indices, in the dense tensor
  FlatVector segments, indices;
} Level;

typedef struct Unpacker {
  LiteModel *model;
  Level levels[MOST_LEVELS];
  size_t level_count, element_size;
  Reader stored;
  uint8_t *dense;
} Unpacker;

static kiln_status fail_damaged(void) { return fail(KILN_ERROR_FORMAT, "its sparse form is damaged"); }

// A union of tables that each hold one vector.
static FlatVector read_indices(FlatTable level, int type_field) {
  static const kiln_type types[] = {KILN_INT32, KILN_INT32, KILN_UINT16, KILN_UINT8};
  const size_t type = (size_t)flat_integer(level, type_field, KILN_UINT8, 0);
  level.file->damaged |= type >= COUNT_OF(types);
  return flat_numbers(flat_table(level, type_field + 1), 0, types[type % COUNT_OF(types)]);
}

// The axes of the blocks are numbered after the tensor's own. Each takes its size out of the axis that it divides.
static kiln_status read_levels(FlatTable sparsity, const Shape *shape, Unpacker *unpacker) {
  const FlatVector order = flat_numbers(sparsity, LITE_SPARSITY_ORDER, KILN_INT32),
                   block_axes = flat_numbers(sparsity, LITE_SPARSITY_BLOCK_AXES, KILN_INT32),
                   tables = flat_tables(sparsity, LITE_SPARSITY_LEVELS);
  const size_t rank = (size_t)shape->rank, count = unpacker->level_count = order.count;
  if (count > MOST_LEVELS || count != tables.count || count != rank + block_axes.count) return fail_damaged();
  Level *by_axis[MOST_LEVELS] = {NULL};
  for (size_t i = 0; i < count; i++) {
    const FlatTable table = flat_table_at(tables, i);
    const size_t axis = (size_t)flat_integer_at(order, i);
    if (axis >= count || by_axis[axis]) return fail_damaged();
    by_axis[axis] = &unpacker->levels[i];
    *by_axis[axis] =
        (Level){flat_flag(table, LITE_LEVEL_IS_SPARSE, false),
                axis < rank ? shape->dims[axis] : flat_integer(table, LITE_LEVEL_SIZE, KILN_INT32, 0),
                axis < rank ? shape_product(shape, (int)axis + 1, shape->rank).size : 0,
                read_indices(table, LITE_LEVEL_SEGMENTS_TYPE), read_indices(table, LITE_LEVEL_INDICES_TYPE)};
  }
  for (size_t i = 0; i < block_axes.count; i++) {
    const size_t axis = (size_t)flat_integer_at(block_axes, i);
    Level *block = by_axis[rank + i], *outer = axis < rank ? by_axis[axis] : NULL;
    if (!block || !outer || block->size < 1 || outer->size % block->size) return fail_damaged();
    block->stride = outer->stride;
    outer->stride *= block->size;
    outer->size /= block->size;
  }
  return KILN_OK;
}

// `branch` numbers this one among all the branches of its level, and `offset` is where it starts in the dense tensor.
static kiln_status walk(Unpacker *unpacker, size_t depth, int64_t branch, int64_t offset) {
  if (depth == unpacker->level_count) {
    const Span element = read_span(&unpacker->stored, unpacker->element_size);
    if (!element.size) return fail_damaged();
    memcpy(unpacker->dense + (size_t)offset * element.size, element.data, element.size);
    return KILN_OK;
  }
  const Level *level = &unpacker->levels[depth];
  const int64_t first = level->is_sparse ? flat_integer_at(level->segments, (size_t)branch) : branch * level->size;
  const int64_t end = level->is_sparse ? flat_integer_at(level->segments, (size_t)branch + 1) : first + level->size;
  if (first < 0 || end < first || end - first > level->size) return fail_damaged();
  TRY(lite_spend(unpacker->model, (double)(end - first)));
  for (int64_t next = first; next < end; next++) {
    const int64_t index = level->is_sparse ? flat_integer_at(level->indices, (size_t)next) : next - first;
    if (index < 0 || index >= level->size || unpacker->model->file.damaged) return fail_damaged();
    TRY(walk(unpacker, depth + 1, next, offset + index * level->stride));
  }
  return KILN_OK;
}

kiln_status lite_densify(LiteModel *model, FlatTable sparsity, const Shape *shape, Span stored, size_t element_size,
                         void *dense) {
  Unpacker unpacker = {model, .element_size = element_size, .stored = {stored}, .dense = dense};
  if (shape_elements(shape) == 0) return KILN_OK;
  TRY(read_levels(sparsity, shape, &unpacker));
  return walk(&unpacker, 0, 0, 0);
}
