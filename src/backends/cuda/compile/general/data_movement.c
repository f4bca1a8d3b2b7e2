// The ops that move data, as arithmetic on indices.
#include "backends/cuda/compile/general/expression.h"
#include "graph/resize.h"

// ---- Broadcasts, transposes and slices

// Drops axes of size 1, and merges neighbours that the source also has side by side.
static StridedWalk simplified(const StridedWalk *walk) {
  StridedWalk simple = {.start = walk->start};
  for (int axis = 0; axis < walk->rank; axis++) {
    if (walk->sizes[axis] == 1) continue;
    if (simple.rank > 0 && simple.strides[simple.rank - 1] == walk->sizes[axis] * walk->strides[axis]) {
      simple.sizes[simple.rank - 1] *= walk->sizes[axis];
    } else {
      simple.sizes[simple.rank++] = walk->sizes[axis];
    }
    simple.strides[simple.rank - 1] = walk->strides[axis];
  }
  return simple;
}

StridedWalk walk_broadcasting(const Shape *from, const Shape *to, int axes) {
  StridedWalk walk = {.rank = axes};
  shape_strides(from, walk.strides);
  for (int axis = 0; axis < axes; axis++) walk.sizes[axis] = to->dims[axis];
  return walk;
}

// Unsigned arithmetic wraps, so negative strides need no care.
void walk_emit(Kernel *kernel, StridedWalk walk, int index) {
  walk = simplified(&walk);
  emit(kernel, "%uu", (uint32_t)walk.start);
  int64_t inner = 1;
  for (int axis = walk.rank; axis-- > 0; inner *= walk.sizes[axis]) {
    if (walk.strides[axis] == 0) continue;
    emit(kernel, " + i%d / %d", index, (int)inner);
    if (axis > 0) emit(kernel, " %% %d", (int)walk.sizes[axis]);
    emit(kernel, " * %uu", (uint32_t)walk.strides[axis]);
  }
}

static int walk_value(Generator *generator, const Node *source, const StridedWalk *walk, Index index) {
  const Index moved = {generator->names++, index.width};
  emit(generator->kernel, "const u32 i%d = ", moved.name);
  walk_emit(generator->kernel, *walk, index.name);
  emit(generator->kernel, ";\n");
  return expression_value(generator, source, moved);
}

static int follow(Generator *generator, const Node *source, const StridedWalk *whole, Index index) {
  const StridedWalk walk = simplified(whole);
  const int last = walk.rank - 1, width = index.width;
  if (width == 1) return walk_value(generator, source, &walk, index);
  const bool in_one_row = last >= 0 && walk.sizes[last] % width == 0;
  bool aligned = in_one_row && walk.strides[last] == 1 && walk.start % width == 0;
  for (int axis = 0; axis < last; axis++) aligned &= walk.strides[axis] % width == 0;
  if (aligned) return walk_value(generator, source, &walk, index);

  const int value = expression_declare(generator, source, width);
  if (in_one_row && walk.strides[last] == 0) {
    const int element = walk_value(generator, source, &walk, (Index){index.name, 1});
    emit(generator->kernel, "EACH_LANE(%d) v%d.at[lane] = v%d.at[0];\n", width, value, element);
    return value;
  }
  const Index lane = expression_begin_lanes(generator, value, index);
  return expression_end_lanes(generator, value, walk_value(generator, source, &walk, lane));
}

int move_broadcast_operand(Generator *generator, const Node *node, const Node *source, Index index) {
  if (node_reads_elementwise(node, source)) return expression_value(generator, source, index);
  const StridedWalk walk = walk_broadcasting(&source->shape, &node->shape, node->shape.rank);
  return follow(generator, source, &walk, index);
}

int move_strided(Generator *generator, const Node *node, Index index) {
  const StridedWalk plain = walk_broadcasting(&node->inputs[0]->shape, &node->shape, node->shape.rank);
  StridedWalk walk = plain;
  for (int axis = 0; axis < walk.rank; axis++) {
    if (node->op == OP_TRANSPOSE) walk.strides[axis] = plain.strides[node->as.transpose.order[axis]];
    if (node->op != OP_SLICE) continue;
    walk.start += node->as.slice.start[axis] * plain.strides[axis];
    walk.strides[axis] *= node->as.slice.step[axis];
  }
  return follow(generator, node->inputs[0], &walk, index);
}

// ---- Padding

typedef struct PaddedAxis {
  int before, from, to;
} PaddedAxis;

// From the last axis to the first. An axis absorbs the unpadded ones after it, unless it mirrors or repeats them.
static int padded_axes(const Node *node, PaddedAxis *axes) {
  int count = 0;
  for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
    PaddedAxis next = {node->as.pad.before[axis], (int)node->inputs[0]->shape.dims[axis], (int)node->shape.dims[axis]};
    if (count > 0 && axes[count - 1].from == axes[count - 1].to &&
        (next.from == next.to || node->as.pad.mode == PAD_CONSTANT)) {
      const int inner = axes[--count].to;
      next = (PaddedAxis){next.before * inner, next.from * inner, next.to * inner};
    }
    axes[count++] = next;
  }
  return count;
}

int move_pad(Generator *generator, const Node *node, Index index) {
  static const char *const folds[] = {[PAD_CONSTANT] = "pad_constant",
                                      [PAD_REFLECT] = "pad_reflect",
                                      [PAD_SYMMETRIC] = "pad_symmetric",
                                      [PAD_EDGE] = "pad_edge"};
  const PadAttributes *pad = &node->as.pad;
  if (node_elements(node->inputs[0]) == 0) return expression_uniform(generator, node, pad->value, index.width);
  PaddedAxis axes[MAX_RANK] = {{0}};
  const int count = padded_axes(node, axes), width = index.width;
  if (width > 1 && (axes[0].before % width || axes[0].from % width || axes[0].to % width ||
                    (pad->mode != PAD_CONSTANT && axes[0].from != axes[0].to)))
    return expression_by_lanes(generator, node, index, move_pad);

  Kernel *kernel = generator->kernel;
  const int value = expression_uniform(generator, node, pad->value, width), first = generator->names;
  for (int i = 0, inner = 1; i < count; inner *= axes[i++].to)
    expression_index(generator, 1, "%s(i%d / %d %% %d - %d, %d)", folds[pad->mode], index.name, inner, axes[i].to,
                     axes[i].before, axes[i].from);
  emit(kernel, "if (true");
  for (int i = 0; i < count && pad->mode == PAD_CONSTANT; i++) emit(kernel, " && i%d < %d", first + i, axes[i].from);
  const Index moved = {generator->names++, width};
  emit(kernel, ") {\nconst u32 i%d = 0", moved.name);
  for (int i = 0, inner = 1; i < count; inner *= axes[i++].from) emit(kernel, " + i%d * %d", first + i, inner);
  emit(kernel, ";\n");
  const int inside = expression_value(generator, node->inputs[0], moved);
  emit(kernel, "v%d = v%d;\n}\n", value, inside);
  return value;
}

// ---- Concats

int concat_row_elements(const Node *concat, int first, int end) {
  const int axis = concat->as.concat.axis;
  int64_t length = 0;
  for (int i = first; i < end; i++) length += concat->inputs[i]->shape.dims[axis];
  return (int)(length * shape_product(&concat->shape, axis + 1, concat->shape.rank).size);
}

// Where an element of a concat lies: in which row, and how far along it.
typedef struct ConcatSearch {
  const Node *concat;
  Index row, column;
  int value;
} ConcatSearch;

// A binary search among the parts from `first` up to `end`, which begin at column `start`.
static void search_parts(Generator *generator, const ConcatSearch *search, int first, int end, int start) {
  const int length = concat_row_elements(search->concat, first, end), middle = (first + end) / 2;
  if (length == 0) return;
  if (end - first == 1) {
    const Index moved = expression_index(generator, search->column.width, "i%d * %d + i%d - %d", search->row.name,
                                         length, search->column.name, start);
    const int part = expression_value(generator, search->concat->inputs[first], moved);
    emit(generator->kernel, "v%d = v%d;\n", search->value, part);
    return;
  }
  const int border = start + concat_row_elements(search->concat, first, middle);
  const bool branches = border > start && border < start + length;
  if (branches) emit(generator->kernel, "if (i%d < %d) {\n", search->column.name, border);
  search_parts(generator, search, first, middle, start);
  if (branches) emit(generator->kernel, "} else {\n");
  search_parts(generator, search, middle, end, border);
  if (branches) emit(generator->kernel, "}\n");
}

int move_concat(Generator *generator, const Node *node, Index index) {
  const Group *group = generator->group;
  const int first = node == group_root(group) ? group->first_input : 0,
            end = node == group_root(group) ? group->end_input : node->input_count;
  for (int i = first; i < end; i++)
    if (concat_row_elements(node, i, i + 1) % index.width)
      return expression_by_lanes(generator, node, index, move_concat);
  const int length = concat_row_elements(node, 0, node->input_count);
  ConcatSearch search = {node, expression_index(generator, 1, "i%d / %d", index.name, length)};
  search.column = expression_index(generator, index.width, "i%d %% %d", index.name, length);
  search.value = expression_declare(generator, node, index.width);
  search_parts(generator, &search, first, end, concat_row_elements(node, 0, first));
  return search.value;
}

// ---- Gathers and resizes

int move_gather(Generator *generator, const Node *node, Index index) {
  const GatherAttributes *gather = &node->as.gather;
  const Shape *indices = &node->inputs[1]->shape;
  const Extents x = extents_around(&node->inputs[0]->shape, gather->axis, gather->axis + 1);
  const Extents picks = extents_around(indices, gather->batch_axes, indices->rank);
  if (x.inner % index.width) return expression_by_lanes(generator, node, index, move_gather);

  const int value = expression_uniform(generator, node, 0, index.width);
  if (x.length == 0) return value;
  const Index outer = expression_index(generator, 1, "i%d / %d", index.name, picks.length * x.inner);
  const Index which = expression_index(generator, 1, "i%d / %d * %d + i%d / %d %% %d", outer.name,
                                       x.outer / picks.outer, picks.length, index.name, x.inner, picks.length);
  const int pick = expression_value(generator, node->inputs[1], which);
  if (gather->checked)
    emit(generator->kernel, "fail_check_if((u32)v%d.at[0] >= %d, a.p%d);\n", pick, x.length,
         kernel_check(generator->kernel, CHECK_INDEX, node));
  emit(generator->kernel, "if ((u32)v%d.at[0] < %d) {\n", pick, x.length);
  const Index moved = expression_index(generator, index.width, "(i%d * %d + v%d.at[0]) * %d + i%d %% %d", outer.name,
                                       x.length, pick, x.inner, index.name, x.inner);
  const int picked = expression_value(generator, node->inputs[0], moved);
  emit(generator->kernel, "v%d = v%d;\n}\n", value, picked);
  return value;
}

// The taps of every row of the result, and then those of every column.
static int resize_table(Kernel *kernel, const Node *node) {
  Writer table = {0};
  for (int axis = 1; axis <= 2; axis++) {
    for (int64_t i = 0; i < node->shape.dims[axis]; i++) {
      const ResizeTaps taps =
          resize_taps(&node->as.resize, node->inputs[0]->shape.dims[axis], node->shape.dims[axis], i);
      write_bytes(&table, &taps, sizeof taps);
    }
  }
  return kernel_data(kernel, &table);
}

int move_resize(Generator *generator, const Node *node, Index index) {
  static const char *const ends[] = {"low", "high"};
  const int64_t *from = node->inputs[0]->shape.dims;
  const int height = (int)node->shape.dims[1], width = (int)node->shape.dims[2], channels = (int)from[3];
  if (channels % index.width) return expression_by_lanes(generator, node, index, move_resize);

  Kernel *kernel = generator->kernel;
  const int table = resize_table(kernel, node),
            pixel = expression_index(generator, 1, "i%d / %d", index.name, channels).name;
  emit(kernel, "const ResizeTaps row%d = ((const ResizeTaps *)a.p%d)[i%d / %d %% %d];\n", pixel, table, pixel, width,
       height);
  emit(kernel, "const ResizeTaps column%d = ((const ResizeTaps *)a.p%d)[%d + i%d %% %d];\n", pixel, table, height,
       pixel, width);
  int corners[4];
  for (int i = 0; i < 4; i++) {
    const Index moved =
        expression_index(generator, index.width, "((i%d / %d * %d + row%d.%s) * %d + column%d.%s) * %d + i%d %% %d",
                         pixel, height * width, (int)from[1], pixel, ends[i / 2], (int)from[2], pixel, ends[i % 2],
                         channels, index.name, channels);
    corners[i] = expression_value(generator, node->inputs[0], moved);
    if (node->as.resize.interpolation == RESIZE_NEAREST) return corners[i];
  }
  const int value = generator->names++;
  emit(kernel,
       "const auto v%d = blend(blend(v%d, v%d, column%d.weight), blend(v%d, v%d, column%d.weight), row%d.weight);\n",
       value, corners[0], corners[1], pixel, corners[2], corners[3], pixel, pixel);
  return value;
}
