// The ops that move data, in ONNX.
#include "export/onnx/onnx.h"

// These ops take any type, so there is no need to widen a bool.
static kiln_type moved_type(const Node *node, kiln_type type) { return node->type == KILN_BOOL ? KILN_BOOL : type; }

// Channels stay first through a reshape that leaves them and the first axis alone, as between 1-D convolutions.
Form onnx_reshaped(Onnx *onnx, const Node *node, kiln_type type) {
  const Node *x = node->inputs[0];
  const Shape *from = &x->shape, *to = &node->shape;
  Layout have = onnx_layout(onnx, x), result = layout_plain();
  const bool keeps_ends = from->rank > 2 && to->rank > 2 && dim_equal(shape_dim(from, 0), shape_dim(to, 0)) &&
                          dim_equal(shape_dim(from, from->rank - 1), shape_dim(to, to->rank - 1));
  if (keeps_ends && layouts_agree(have, layout_channels_first(from->rank), from)) {
    result = layout_channels_first(to->rank);
  } else if (!layouts_agree(have, result, from)) {
    have = result;
  }
  type = moved_type(node, type);
  return (Form){onnx_reshape(onnx, onnx_value(onnx, x, have, type), layout_shape(result, to)), result, type};
}

Form onnx_broadcast(Onnx *onnx, const Node *node, kiln_type type) {
  const Layout layout = onnx_layout(onnx, node->inputs[0]);
  Shape growth = SCALAR_SHAPE;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    const Dim size = shape_dim(&node->shape, axis);
    shape_append(&growth, dim_equal(size, shape_dim(&node->inputs[0]->shape, axis)) ? (Dim){1} : size);
  }
  type = moved_type(node, type);
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  return (Form){EMIT(&onnx->emitter, "Expand", x, onnx_sizes(onnx, layout_shape(layout, &growth))), layout, type};
}

// Only the names of the axes change.
Form onnx_transpose(Onnx *onnx, const Node *node, kiln_type type) {
  const Layout have = onnx_layout(onnx, node->inputs[0]);
  Layout layout = layout_plain();
  for (int axis = 0; axis < node->shape.rank; axis++)
    layout.axes[layout_place(have, node->as.transpose.order[axis])] = axis;
  type = moved_type(node, type);
  return (Form){onnx_value(onnx, node->inputs[0], have, type), layout, type};
}

// An end of -1 would mean the last element, so that of a backward slice is counted from the axis's own end.
static Size onnx_slice_end(SizeTable *sizes, const Node *node, int axis) {
  const Size start = node->as.slice.start[axis], step = node->as.slice.step[axis], count = node->shape.dims[axis];
  const Size length = node->inputs[0]->shape.dims[axis];
  if (!size_is_free(start) && !size_is_free(count) && slice_end(node, axis) >= 0) return slice_end(node, axis);
  const Size end = size_add(sizes, start, size_multiply(sizes, count, step));
  return step > 0 ? end : size_subtract(sizes, size_maximum(sizes, end, -1), length);
}

Form onnx_sliced(Onnx *onnx, const Node *node, kiln_type type) {
  enum { STARTS, ENDS, AXES, STEPS, LISTS };
  const Node *x = node->inputs[0];
  const Layout layout = onnx_layout(onnx, x);
  int64_t lists[LISTS][MAX_RANK];
  int count = 0;
  for (int place = 0; place < node->shape.rank; place++) {
    const int axis = layout.axes[place];
    const int64_t start = node->as.slice.start[axis], step = node->as.slice.step[axis], size = node->shape.dims[axis];
    if (step == 1 && size == x->shape.dims[axis]) continue;
    lists[STARTS][count] = start;
    lists[ENDS][count] = onnx_slice_end(onnx->graph->sizes, node, axis);
    lists[AXES][count] = place;
    lists[STEPS][count++] = step;
  }
  type = moved_type(node, type);
  Entry *inputs[1 + LISTS] = {onnx_value(onnx, x, layout, type)};
  for (int i = 0; i < LISTS; i++) inputs[1 + i] = onnx_size_list(onnx, lists[i], count);
  return (Form){count ? emit_op(&onnx->emitter, "Slice", inputs, 1 + LISTS) : inputs[0], layout, type};
}

// TensorRT 7 pads only the last two axes, which an image's rows and columns are once its channels are first.
Form onnx_pad(Onnx *onnx, const Node *node, kiln_type type) {
  static const char *const modes[] = {[PAD_CONSTANT] = "constant", [PAD_REFLECT] = "reflect", [PAD_EDGE] = "edge"};
  Emitter *emitter = &onnx->emitter;
  const PadAttributes *pad = &node->as.pad;
  const int rank = node->shape.rank;
  const bool is_image = rank == 4 && !pad->before[3] && !pad->after[3];
  const Layout layout = is_image ? layout_channels_first(rank) : onnx_layout(onnx, node->inputs[0]);
  int64_t amounts[2 * MAX_RANK];
  for (int place = 0; place < rank; place++) {
    amounts[place] = pad->before[layout.axes[place]];
    amounts[rank + place] = pad->after[layout.axes[place]];
  }
  // The parsers of TensorRT 7.1 to 8.4 read the value as float32 whatever its type. So FP16 is padded in FP32, and
  // integers are shifted to where the value is zero, which is exact since they wrap round.
  if (pad->value != 0 && type == KILN_FLOAT16) type = KILN_FLOAT32;
  Entry *value = pad->value != 0 ? emit_scalar(emitter, type, pad_value(node)) : NULL;
  const bool shifts = value && !type_is_real(type) && pad->mode == PAD_CONSTANT;
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type), *pads = onnx_size_list(onnx, amounts, 2 * rank);
  if (shifts)
    return (Form){EMIT(emitter, "Add", EMIT(emitter, "Pad", EMIT(emitter, "Sub", x, value), pads), value), layout,
                  type};
  return (Form){onnx_text(EMIT(emitter, "Pad", x, pads, value), "mode", modes[pad->mode]), layout, type};
}

Form onnx_concat(Onnx *onnx, const Node *node, kiln_type type) {
  const Layout layout = onnx_common_layout(onnx, node);
  Entry **parts = emitter_array(&onnx->emitter, (size_t)node->input_count, sizeof(Entry *));
  type = moved_type(node, type);
  for (int i = 0; parts && i < node->input_count; i++) parts[i] = onnx_value(onnx, node->inputs[i], layout, type);
  Entry *y = emit_op(&onnx->emitter, "Concat", parts, node->input_count);
  return (Form){onnx_integer(y, "axis", layout_place(layout, node->as.concat.axis)), layout, type};
}

// With x as [paired, before, axis, after], the indices are spread to the result's four axes for GatherElements.
static Entry *gather_paired(Onnx *onnx, const Node *node, Entry *x, Entry *indices) {
  Shape view, index_view;
  paired_gather_views(onnx->graph->sizes, node, &view, &index_view);
  Shape spread = view;
  shape_set(&spread, 0, (Dim){1});
  shape_set(&spread, 2, (Dim){1});
  indices = onnx_reshape(onnx, indices, index_view);
  indices = EMIT(&onnx->emitter, "Expand", indices, onnx_sizes(onnx, spread));
  Entry *y = EMIT(&onnx->emitter, "GatherElements", onnx_reshape(onnx, x, view), indices);
  return onnx_reshape(onnx, onnx_integer(y, "axis", 2), node->shape);
}

Form onnx_gather(Onnx *onnx, const Node *node, kiln_type type) {
  const GatherAttributes *gather = &node->as.gather;
  const bool keeps_axes = node->inputs[1]->shape.rank == 1 && !gather->batch_axes;
  const Layout layout = keeps_axes ? onnx_layout(onnx, node->inputs[0]) : layout_plain();
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  Entry *indices = onnx_value(onnx, node->inputs[1], layout_plain(), KILN_INT32);
  if (gather->batch_axes) return (Form){gather_paired(onnx, node, x, indices), layout, type};
  Entry *y = EMIT(&onnx->emitter, "Gather", x, indices);
  return (Form){onnx_integer(y, "axis", layout_place(layout, gather->axis)), layout, type};
}
