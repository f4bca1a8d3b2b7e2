// Simplifies and cuts nests of loops.
#include "backends/cpu/select/tactics/loops.h"

#include <string.h>

void operand_strides(const Operand *operand, int64_t strides[MAX_RANK]) {
  const Shape *shape = &operand->node->shape;
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    strides[axis] = shape->dims[axis] == 1 ? 0 : stride;
    stride *= axis == shape->rank - 1 ? operand->stride : shape->dims[axis];
  }
}

static bool continues(const Loop *outer, const Loop *inner, int32_t tensors) {
  for (int32_t t = 0; t < tensors; t++)
    if (outer->strides[t] != inner->strides[t] * inner->count) return false;
  return true;
}

void loops_simplify(Loops *loops) {
  int32_t kept = 0;
  for (int32_t i = 0; i < loops->count; i++) {
    Loop loop = loops->items[i];
    if (loop.count == 1) continue;
    if (kept && continues(&loops->items[kept - 1], &loop, loops->tensors)) loop.count *= loops->items[--kept].count;
    loops->items[kept++] = loop;
  }
  for (; kept < 2; kept++) {
    loops->items[1] = loops->items[0];
    loops->items[0] = (Loop){1};
  }
  loops->count = kept;
}

void loops_cut(Loops *loops, int64_t most_columns) {
  loops->block_columns = min64(loops_columns(loops)->count, min64(most_columns, BLOCK_ELEMENTS));
  loops->block_rows = BLOCK_ELEMENTS / loops->block_columns;
  loops->block_count = divide_up(loops_rows(loops)->count, loops->block_rows) *
                       divide_up(loops_columns(loops)->count, loops->block_columns);
  for (int32_t i = 0; i < loops->count - 2; i++) loops->block_count *= loops->items[i].count;
}

void loops_over_operands(Loops *loops, const Step *step) {
  const Shape *shape = &step->node->shape;
  *loops = (Loops){.count = shape->rank, .tensors = (int32_t)step->inputs.count + 1};
  for (int32_t t = 0; t < loops->tensors; t++) {
    int64_t strides[MAX_RANK];
    operand_strides(t ? &step->inputs.items[t - 1] : &step->output, strides);
    for (int axis = 0; axis < shape->rank; axis++) {
      loops->items[axis].count = shape->dims[axis];
      loops->items[axis].strides[t] = strides[axis];
    }
  }
  loops_simplify(loops);
  loops_cut(loops, INT32_MAX);
}

LoopBlock loops_block(const Loops *loops, int64_t index) {
  LoopBlock block = {{0}};
  for (int32_t i = loops->count - 1; i >= 0; i--) {
    const Loop *loop = &loops->items[i];
    const int64_t step = i == loops->count - 1 ? loops->block_columns : i == loops->count - 2 ? loops->block_rows : 1;
    const int64_t turns = divide_up(loop->count, step), first = index % turns * step;
    index /= turns;
    if (i == loops->count - 1) block.columns = (int32_t)min64(step, loop->count - first);
    if (i == loops->count - 2) block.rows = (int32_t)min64(step, loop->count - first);
    for (int32_t t = 0; t < loops->tensors; t++) block.offsets[t] += first * loop->strides[t];
  }
  return block;
}

bool loops_block_is_dense(const Loops *loops, int32_t tensor) {
  const Loop *rows = loops_rows(loops), *columns = loops_columns(loops);
  return (columns->strides[tensor] == 1 || columns->count == 1) &&
         (rows->strides[tensor] == columns->count || rows->count == 1 || loops->block_rows == 1);
}

// Inlined for each size, so that an element is one load and one store, and a run of repeats is vector code.
static inline void spread(char *restrict to, const char *restrict from, const LoopBlock *block, int64_t row_stride,
                          int64_t column_stride, const int64_t size) {
  enum { RUN = 16 };
  const int64_t rows = block->rows, columns = block->columns;
  for (int64_t row = 0; row < rows; row++, from += row_stride * size, to += columns * size) {
    int64_t i = 0;
    for (; column_stride == 0 && i + RUN <= columns; i += RUN)
      for (int64_t lane = 0; lane < RUN; lane++) memcpy(to + (i + lane) * size, from, (size_t)size);
    for (; column_stride == 1 && i + RUN <= columns; i += RUN)
      memcpy(to + i * size, from + i * size, (size_t)size * RUN);
    for (; i < columns; i++) memcpy(to + i * size, from + i * column_stride * size, (size_t)size);
  }
}

const void *loops_dense_block(const Loops *loops, const LoopBlock *block, int32_t tensor, const void *data,
                              size_t element_size, DenseBlock *dense) {
  const int64_t offset = block->offsets[tensor];
  const char *from = (const char *)data + offset * (int64_t)element_size;
  if (loops_block_is_dense(loops, tensor)) return from;
  if (dense->offset == offset && dense->rows >= block->rows && dense->columns == block->columns) return dense->room;
  *dense = (DenseBlock){dense->room, offset, block->rows, block->columns};
  const int64_t row_stride = loops_rows(loops)->strides[tensor], column_stride = loops_columns(loops)->strides[tensor];
  switch (element_size) {
    case 1: spread(dense->room, from, block, row_stride, column_stride, 1); break;
    case 2: spread(dense->room, from, block, row_stride, column_stride, 2); break;
    case 4: spread(dense->room, from, block, row_stride, column_stride, 4); break;
    default: spread(dense->room, from, block, row_stride, column_stride, 8);
  }
  return dense->room;
}
