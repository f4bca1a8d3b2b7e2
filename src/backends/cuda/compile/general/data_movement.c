// The ops that move data, as arithmetic on indices.
#include "backends/cuda/compile/general/expression.h"
#include "graph/resize.h"

// ---- Broadcasts, transposes and slices

// Drops axes of size 1, and merges neighbours that the source also has side by side.
static StridedWalk simplified(const Generator *generator, const StridedWalk *walk) {
  StridedWalk simple = {.start = walk->start};
  for (int axis = 0; axis < walk->rank; axis++) {
    if (walk->sizes[axis] == 1) continue;
    const Size covered = times(generator, walk->sizes[axis], walk->strides[axis]);
    if (simple.rank > 0 && simple.strides[simple.rank - 1] == covered && covered != SIZE_UNKNOWN) {
      simple.sizes[simple.rank - 1] = times(generator, simple.sizes[simple.rank - 1], walk->sizes[axis]);
    } else {
      simple.sizes[simple.rank++] = walk->sizes[axis];
    }
    simple.strides[simple.rank - 1] = walk->strides[axis];
  }
  return simple;
}

StridedWalk walk_broadcasting(const Generator *generator, const Shape *from, const Shape *to, int axes) {
  StridedWalk walk = {.rank = axes};
  for (int axis = 0; axis < from->rank; axis++)
    walk.strides[axis] = from->dims[axis] == 1 ? 0 : extents_around(generator, from, axis, axis + 1).inner;
  for (int axis = 0; axis < axes; axis++) walk.sizes[axis] = to->dims[axis];
  return walk;
}

// Unsigned arithmetic wraps, so negative strides need no care.
void walk_emit(Generator *generator, StridedWalk walk, int index) {
  Kernel *kernel = generator->kernel;
  walk = simplified(generator, &walk);
  emit(kernel, "(u32)%s", SIZE_CODE(kernel, walk.start));
  Size inner = 1;
  for (int axis = walk.rank; axis-- > 0; inner = times(generator, inner, walk.sizes[axis])) {
    if (walk.strides[axis] == 0) continue;
    emit(kernel, " + i%d / %s", index, SIZE_CODE(kernel, inner));
    if (axis > 0) emit(kernel, " %% %s", SIZE_CODE(kernel, walk.sizes[axis]));
    emit(kernel, " * (u32)%s", SIZE_CODE(kernel, walk.strides[axis]));
  }
}

static int walk_value(Generator *generator, const Node *source, const StridedWalk *walk, Index index) {
  const Index moved = {generator->names++, index.width};
  emit(generator->kernel, "const u32 i%d = ", moved.name);
  walk_emit(generator, *walk, index.name);
  emit(generator->kernel, ";\n");
  return expression_value(generator, source, moved);
}

static int follow(Generator *generator, const Node *source, const StridedWalk *whole, Index index) {
  const Network *network = generator->network;
  const StridedWalk walk = simplified(generator, whole);
  const int last = walk.rank - 1, width = index.width;
  if (width == 1) return walk_value(generator, source, &walk, index);
  const bool in_one_row = last >= 0 && is_multiple(network, walk.sizes[last], width);
  bool aligned = in_one_row && walk.strides[last] == 1 && is_multiple(network, walk.start, width);
  for (int axis = 0; axis < last; axis++) aligned &= is_multiple(network, walk.strides[axis], width);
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
  const StridedWalk walk = walk_broadcasting(generator, &source->shape, &node->shape, node->shape.rank);
  return follow(generator, source, &walk, index);
}

int move_strided(Generator *generator, const Node *node, Index index) {
  const StridedWalk plain = walk_broadcasting(generator, &node->inputs[0]->shape, &node->shape, node->shape.rank);
  StridedWalk walk = plain;
  for (int axis = 0; axis < walk.rank; axis++) {
    if (node->op == OP_TRANSPOSE) walk.strides[axis] = plain.strides[node->as.transpose.order[axis]];
    if (node->op != OP_SLICE) continue;
    walk.start = size_add(sizes_of(generator->network), walk.start,
                          times(generator, node->as.slice.start[axis], plain.strides[axis]));
    walk.strides[axis] = times(generator, walk.strides[axis], node->as.slice.step[axis]);
  }
  return follow(generator, node->inputs[0], &walk, index);
}

// ---- Padding

typedef struct PaddedAxis {
  Size before, from, to;
} PaddedAxis;

// From the last axis to the first. An axis absorbs the unpadded ones after it, unless it mirrors or repeats them.
static int padded_axes(const Generator *generator, const Node *node, PaddedAxis *axes) {
  int count = 0;
  for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
    PaddedAxis next = {node->as.pad.before[axis], node->inputs[0]->shape.dims[axis], node->shape.dims[axis]};
    if (count > 0 && axes[count - 1].from == axes[count - 1].to &&
        (next.from == next.to || node->as.pad.mode == PAD_CONSTANT)) {
      const Size inner = axes[--count].to;
      next = (PaddedAxis){times(generator, next.before, inner), times(generator, next.from, inner),
                          times(generator, next.to, inner)};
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
  const Network *network = generator->network;
  const int count = padded_axes(generator, node, axes), width = index.width;
  if (width > 1 &&
      (!is_multiple(network, axes[0].before, width) || !is_multiple(network, axes[0].from, width) ||
       !is_multiple(network, axes[0].to, width) || (pad->mode != PAD_CONSTANT && axes[0].from != axes[0].to)))
    return expression_by_lanes(generator, node, index, move_pad);

  Kernel *kernel = generator->kernel;
  const int value = expression_uniform(generator, node, pad->value, width), first = generator->names;
  Size inner = 1;
  for (int i = 0; i < count; inner = times(generator, inner, axes[i++].to))
    expression_index(generator, 1, "%s(i%d / %s %% %s - %s, %s)", folds[pad->mode], index.name,
                     SIZE_CODE(kernel, inner), SIZE_CODE(kernel, axes[i].to), SIZE_CODE(kernel, axes[i].before),
                     SIZE_CODE(kernel, axes[i].from));
  emit(kernel, "if (true");
  for (int i = 0; i < count && pad->mode == PAD_CONSTANT; i++)
    emit(kernel, " && i%d < %s", first + i, SIZE_CODE(kernel, axes[i].from));
  const Index moved = {generator->names++, width};
  emit(kernel, ") {\nconst u32 i%d = 0", moved.name);
  inner = 1;
  for (int i = 0; i < count; inner = times(generator, inner, axes[i++].from))
    emit(kernel, " + i%d * %s", first + i, SIZE_CODE(kernel, inner));
  emit(kernel, ";\n");
  const int inside = expression_value(generator, node->inputs[0], moved);
  emit(kernel, "v%d = v%d;\n}\n", value, inside);
  return value;
}

// ---- Concats

Size concat_row_elements(const Generator *generator, const Node *concat, int first, int end) {
  const int axis = concat->as.concat.axis;
  Size length = 0;
  for (int i = first; i < end; i++)
    length = size_add(sizes_of(generator->network), length, concat->inputs[i]->shape.dims[axis]);
  return times(generator, length, extents_around(generator, &concat->shape, axis, axis + 1).inner);
}

// Where an element of a concat lies: in which row, and how far along it.
typedef struct ConcatSearch {
  const Node *concat;
  Index row, column;
  int value;
} ConcatSearch;

// A binary search among the parts from `first` up to `end`, which begin at column `start`.
static void search_parts(Generator *generator, const ConcatSearch *search, int first, int end, Size start) {
  Kernel *kernel = generator->kernel;
  const Size length = concat_row_elements(generator, search->concat, first, end);
  if (length == 0) return;
  if (end - first == 1) {
    const Index moved = expression_index(generator, search->column.width, "i%d * %s + i%d - %s", search->row.name,
                                         SIZE_CODE(kernel, length), search->column.name, SIZE_CODE(kernel, start));
    const int part = expression_value(generator, search->concat->inputs[first], moved);
    emit(kernel, "v%d = v%d;\n", search->value, part);
    return;
  }
  const int middle = (first + end) / 2;
  const Size left = concat_row_elements(generator, search->concat, first, middle),
             border = size_add(sizes_of(generator->network), start, left);
  const bool branches = left != 0 && left != length;
  if (branches) emit(kernel, "if (i%d < %s) {\n", search->column.name, SIZE_CODE(kernel, border));
  search_parts(generator, search, first, middle, start);
  if (branches) emit(kernel, "} else {\n");
  search_parts(generator, search, middle, end, border);
  if (branches) emit(kernel, "}\n");
}

int move_concat(Generator *generator, const Node *node, Index index) {
  const Group *group = generator->group;
  const int first = node == group_root(group) ? group->first_input : 0,
            end = node == group_root(group) ? group->end_input : node->input_count;
  for (int i = first; i < end && index.width > 1; i++)
    if (!is_multiple(generator->network, concat_row_elements(generator, node, i, i + 1), index.width))
      return expression_by_lanes(generator, node, index, move_concat);
  const SizeCode length = kernel_size(generator->kernel, concat_row_elements(generator, node, 0, node->input_count));
  ConcatSearch search = {node, expression_index(generator, 1, "i%d / %s", index.name, length.text)};
  search.column = expression_index(generator, index.width, "i%d %% %s", index.name, length.text);
  search.value = expression_declare(generator, node, index.width);
  search_parts(generator, &search, first, end, concat_row_elements(generator, node, 0, first));
  return search.value;
}

// ---- Gathers and resizes

int move_gather(Generator *generator, const Node *node, Index index) {
  Kernel *kernel = generator->kernel;
  const GatherAttributes *gather = &node->as.gather;
  const Shape *source = &node->inputs[0]->shape, *indices = &node->inputs[1]->shape;
  const Extents x = extents_around(generator, source, gather->axis, gather->axis + 1);
  const Size picks = extents_around(generator, indices, gather->batch_axes, indices->rank).length;
  const Size unpaired = extents_around(generator, source, gather->batch_axes, gather->axis).length;
  if (index.width > 1 && !is_multiple(generator->network, x.inner, index.width))
    return expression_by_lanes(generator, node, index, move_gather);

  const int value = expression_uniform(generator, node, 0, index.width);
  if (x.length == 0) return value;
  const SizeCode length = kernel_size(kernel, x.length), inner = kernel_size(kernel, x.inner),
                 count = kernel_size(kernel, picks);
  const Index outer =
      expression_index(generator, 1, "i%d / %s", index.name, SIZE_CODE(kernel, times(generator, picks, x.inner)));
  const Index which = expression_index(generator, 1, "i%d / %s * %s + i%d / %s %% %s", outer.name,
                                       SIZE_CODE(kernel, unpaired), count.text, index.name, inner.text, count.text);
  const int pick = expression_value(generator, node->inputs[1], which);
  if (gather->checked)
    emit(kernel, "fail_check_if((u32)v%d.at[0] >= %s, a.p%d);\n", pick, length.text,
         kernel_check(kernel, CHECK_INDEX, node));
  emit(kernel, "if ((u32)v%d.at[0] < %s) {\n", pick, length.text);
  const Index moved = expression_index(generator, index.width, "(i%d * %s + v%d.at[0]) * %s + i%d %% %s", outer.name,
                                       length.text, pick, inner.text, index.name, inner.text);
  const int picked = expression_value(generator, node->inputs[0], moved);
  emit(kernel, "v%d = v%d;\n}\n", value, picked);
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

// Declares `row<pixel>` and `column<pixel>`. They are looked up where the sizes are fixed, and else worked out.
static void declare_taps(Generator *generator, const Node *node, int pixel) {
  Kernel *kernel = generator->kernel;
  const Size *from = node->inputs[0]->shape.dims, *to = node->shape.dims;
  const bool is_fixed =
      !size_is_free(from[1]) && !size_is_free(from[2]) && !size_is_free(to[1]) && !size_is_free(to[2]);
  const int table = is_fixed ? resize_table(kernel, node) : 0;
  for (int axis = 1; axis <= 2; axis++) {
    emit(kernel, "const ResizeTaps %s%d = ", axis == 1 ? "row" : "column", pixel);
    if (is_fixed) {
      emit(kernel, "((const ResizeTaps *)a.p%d)[%d + ", table, axis == 1 ? 0 : (int)to[1]);
    } else {
      const ResizeAttributes *resize = &node->as.resize;
      emit(kernel, "resize_taps<%d, %d, %d>(%s, %s, ", resize->interpolation == RESIZE_NEAREST,
           resize->corners == CORNERS_ALIGNED, resize->corners == CORNERS_HALF_PIXEL, SIZE_CODE(kernel, from[axis]),
           SIZE_CODE(kernel, to[axis]));
    }
    emit(kernel, "i%d / %s %% %s%s;\n", pixel, SIZE_CODE(kernel, axis == 1 ? to[2] : 1), SIZE_CODE(kernel, to[axis]),
         is_fixed ? "]" : ")");
  }
}

int move_resize(Generator *generator, const Node *node, Index index) {
  static const char *const ends[] = {"low", "high"};
  const Size *from = node->inputs[0]->shape.dims, *to = node->shape.dims;
  if (index.width > 1 && !is_multiple(generator->network, from[3], index.width))
    return expression_by_lanes(generator, node, index, move_resize);

  Kernel *kernel = generator->kernel;
  const SizeCode height = kernel_size(kernel, from[1]), width = kernel_size(kernel, from[2]),
                 channels = kernel_size(kernel, from[3]), area = kernel_size(kernel, times(generator, to[1], to[2]));
  const int pixel = expression_index(generator, 1, "i%d / %s", index.name, channels.text).name;
  declare_taps(generator, node, pixel);
  int corners[4];
  for (int i = 0; i < 4; i++) {
    const Index moved = expression_index(
        generator, index.width, "((i%d / %s * %s + row%d.%s) * %s + column%d.%s) * %s + i%d %% %s", pixel, area.text,
        height.text, pixel, ends[i / 2], width.text, pixel, ends[i % 2], channels.text, index.name, channels.text);
    corners[i] = expression_value(generator, node->inputs[0], moved);
    if (node->as.resize.interpolation == RESIZE_NEAREST) return corners[i];
  }
  const int value = generator->names++;
  emit(kernel,
       "const auto v%d = blend(blend(v%d, v%d, column%d.weight), blend(v%d, v%d, column%d.weight), row%d.weight);\n",
       value, corners[0], corners[1], pixel, corners[2], corners[3], pixel, pixel);
  return value;
}
