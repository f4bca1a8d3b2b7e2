// Answers questions about nodes for the writers.
#include "export/nodes.h"

#include "base/half.h"
#include "base/numbers.h"
#include "base/types.h"
#include "graph/convolution.h"
#include "graph/op_table.h"
#include "passes/rewrite.h"

// Outside products Kiln rounds only a result, so a float32 operand may need its range and all its digits. It also keeps
// small constants in float32, and an epsilon would not survive as a half.
static bool suits_half(const Node *node) {
  if (node->type != KILN_FLOAT32 || node->op != OP_CONSTANT) return node->type != KILN_FLOAT32;
  const double largest = constant_peak(node);
  return largest == 0 || (largest >= HALF_LEAST_NORMAL && largest <= HALF_MAX);
}

kiln_type holding_type(kiln_type type) {
  return type_is_real(type) ? type : type_holds(KILN_INT32, type) ? KILN_INT32 : KILN_INT64;
}

kiln_type cast_type(const Node *cast) {
  if (node_is_quantized(cast)) return KILN_FLOAT32;
  return cast->type == KILN_BOOL || cast->type == KILN_UINT64 ? cast->type : holding_type(cast->type);
}

kiln_type clamping_type(const Node *cast) {
  const bool is_wide = cast->inputs[0]->type == KILN_FLOAT64 || !type_holds(KILN_FLOAT32, cast->type);
  return is_wide ? KILN_FLOAT64 : KILN_FLOAT32;
}

bool cast_needs_clamp(const Node *cast) {
  return node_is_real(cast->inputs[0]) && node_is_integer(cast) && cast_type(cast) != cast->type;
}

kiln_type working_type(const Node *node) {
  const bool selects = node_is_map(node, MAP_SELECT);
  const Node *operand = node->inputs[selects ? 1 : 0];
  if (!node_is_narrow_real(operand)) return holding_type(operand->type);
  bool half = node->type == KILN_FLOAT16;
  if (node_is_product(node) || node->op == OP_RECURRENT || op_info(node->op)->only_moves)
    return half ? KILN_FLOAT16 : KILN_FLOAT32;
  for (int i = selects; half && i < node->input_count; i++) half = suits_half(node->inputs[i]);
  return half ? KILN_FLOAT16 : KILN_FLOAT32;
}

kiln_type port_type(const Port *port) {
  const kiln_type type = port->node->type;
  if (type == KILN_INT32 && type_size(port->declared_type) == sizeof(int64_t)) return KILN_INT64;
  return type == KILN_UINT8 || type == KILN_UINT64 || type == KILN_BOOL ? type : holding_type(type);
}

bool map_changes_nothing(const Node *map) {
  const MapFunction function = map->as.map.function;
  const bool rounds =
      function == MAP_FLOOR || function == MAP_CEIL || function == MAP_ROUND || function == MAP_TRUNCATE;
  return function == MAP_COPY || (rounds && !node_is_real(map));
}

Shape free_sizes(Shape shape) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (shape_is_batched(&shape, axis)) shape.dims[axis] = -1;
  return shape;
}

double pad_value(const Node *pad) {
  return node_is_real(pad) ? pad->as.pad.value : (double)node_nearest_integer(pad, pad->as.pad.value);
}

int64_t slice_end(const Node *slice, int axis) {
  const int64_t step = slice->as.slice.step[axis];
  return slice->as.slice.start[axis] + (slice->shape.dims[axis] - 1) * step + (step < 0 ? -1 : 1);
}

Shape reduction_view(SizeTable *sizes, const Node *reduce) {
  const int first = reduce->as.reduce.first_axis;
  Shape view = reduce->shape;
  view.dims[first] = shape_count(sizes, &reduce->inputs[0]->shape, first, first + reduce->as.reduce.axis_count).size;
  return view;
}

void paired_gather_views(SizeTable *sizes, const Node *gather, Shape *source, Shape *indices) {
  const Shape *from = &gather->inputs[0]->shape, *chosen = &gather->inputs[1]->shape;
  const int axis = gather->as.gather.axis, paired = gather->as.gather.batch_axes;
  const int ends[] = {0, paired, axis, axis + 1, from->rank};
  *source = SCALAR_SHAPE;
  for (int i = 0; i < 4; i++) shape_append(source, shape_count(sizes, from, ends[i], ends[i + 1]));
  *indices = SHAPE(1, 1, 1, 1);
  shape_set(indices, 0, shape_count(sizes, chosen, 0, paired));
  shape_set(indices, 2, shape_count(sizes, chosen, paired, chosen->rank));
}

bool window_has_free_padding(const Window *w) {
  return size_is_free(w->before[0]) || size_is_free(w->before[1]) || size_is_free(w->after[0]) ||
         size_is_free(w->after[1]);
}

bool window_is_dilated(const Window *w) { return w->dilation[0] > 1 || w->dilation[1] > 1; }

bool window_is_same(const Window *window, const Shape *input) {
  for (int axis = 0; axis < 2; axis++) {
    const int64_t size = input->dims[axis + 1], stride = window->stride[axis];
    const int64_t total = max64((divide_up(size, stride) - 1) * stride + window_extent(window, axis) - size, 0);
    if (window->before[axis] != total / 2 || window->after[axis] != total - total / 2) return false;
  }
  return true;
}
