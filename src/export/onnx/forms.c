// Gives a node's value in the layout and type that an op wants, and makes each such form once.
#include <string.h>

#include "export/onnx/onnx.h"
#include "graph/counts.h"

Layout layout_plain(void) { return (Layout){{0, 1, 2, 3, 4, 5, 6, 7}}; }

Layout layout_channels_first(int rank) {
  Layout layout = layout_plain();
  for (int i = 1; i < rank; i++) layout.axes[i] = i == 1 ? rank - 1 : i - 1;
  return layout;
}

bool layout_equal(Layout a, Layout b, int rank) { return memcmp(a.axes, b.axes, (size_t)rank * sizeof *a.axes) == 0; }

int layout_place(Layout layout, int axis) {
  int place = 0;
  while (place < MAX_RANK - 1 && layout.axes[place] != axis) place++;
  return place;
}

Shape layout_shape(Layout layout, const Shape *shape) {
  Shape result = SCALAR_SHAPE;
  for (int i = 0; i < shape->rank; i++) shape_append(&result, shape_dim(shape, layout.axes[i]));
  return result;
}

bool layouts_agree(Layout a, Layout b, const Shape *shape) {
  for (int i = 0, last = -1; i < shape->rank; i++) {
    if (dim_is_one(shape_dim(shape, a.axes[i]))) continue;
    if (layout_place(b, a.axes[i]) < last) return false;
    last = layout_place(b, a.axes[i]);
  }
  return true;
}

// The largest operand stays as it is, and among equals one that a window has left with its channels first.
Layout onnx_common_layout(const Onnx *onnx, const Node *node) {
  Layout layout = layout_plain();
  int64_t best = -1;
  for (int i = 0; i < node->input_count; i++) {
    const Node *operand = node->inputs[i];
    const Layout own = onnx_layout(onnx, operand);
    const int64_t weight = 2 * node_elements(operand) + !layout_equal(own, layout_plain(), operand->shape.rank);
    if (operand->op == OP_CONSTANT || weight <= best) continue;
    best = weight;
    layout = own;
  }
  return layout;
}

Entry *onnx_cast(Onnx *onnx, Entry *x, kiln_type from, kiln_type to) {
  return from == to ? x : onnx_integer(EMIT(&onnx->emitter, "Cast", x), "to", onnx_type_number(to));
}

// Before opset 14 a size of 0 means the input's own, so the first size that is 0 is written as -1, which comes out as
// 0. Any later one is written as 1, and then expanded to nothing.
static Entry *reshape_to_counts(Onnx *onnx, Entry *x, Shape shape) {
  SizeTable *sizes = onnx->graph->sizes;
  Shape written = shape;
  Size earlier = 1;  // the least of them
  int may_be_zero = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    const Size size = shape.dims[axis];
    if (size_is_at_least(sizes, size, 1)) continue;
    const Size instead = size_subtract(sizes, 1, size_multiply(sizes, earlier, 2));
    written.dims[axis] = size_apply(sizes, SIZE_SELECT, KILN_INT64, size, size, instead);
    earlier = size_minimum(sizes, earlier, size);
    may_be_zero++;
  }
  x = EMIT(&onnx->emitter, "Reshape", x, onnx_sizes(onnx, written));
  return may_be_zero > 1 ? EMIT(&onnx->emitter, "Expand", x, onnx_sizes(onnx, shape)) : x;
}

Entry *onnx_reshape(Onnx *onnx, Entry *x, Shape shape) {
  if (shape_depends_on_data(onnx->graph->sizes, &shape)) return reshape_to_counts(onnx, x, shape);
  if (shape_has_free_size(&shape)) return EMIT(&onnx->emitter, "Reshape", x, onnx_sizes(onnx, shape));
  shape = free_sizes(shape);
  return EMIT(&onnx->emitter, "Reshape", x, emit_vector(&onnx->emitter, KILN_INT64, shape.dims, shape.rank));
}

Entry *onnx_slice(Onnx *onnx, Entry *x, int64_t axis, int64_t start, int64_t end) {
  Emitter *emitter = &onnx->emitter;
  Entry *starts = emit_vector(emitter, KILN_INT64, &start, 1), *ends = emit_vector(emitter, KILN_INT64, &end, 1);
  return EMIT(emitter, "Slice", x, starts, ends, emit_vector(emitter, KILN_INT64, &axis, 1));
}

static Entry *rearrange(Onnx *onnx, Entry *x, Layout from, Layout to, const Shape *shape) {
  const Shape have = layout_shape(from, shape), wanted = layout_shape(to, shape);
  if (layouts_agree(from, to, shape)) return shape_equal(&have, &wanted) ? x : onnx_reshape(onnx, x, wanted);
  int64_t order[MAX_RANK];
  for (int i = 0; i < shape->rank; i++) order[i] = layout_place(from, to.axes[i]);
  return onnx_integers(EMIT(&onnx->emitter, "Transpose", x), "perm", order, shape->rank);
}

// TensorRT 8 takes no int8 initialisers, so weights too are floats with a pair after them.
static Entry *quantize_and_dequantize(Onnx *onnx, Entry *x, const Node *node, Layout layout) {
  static const int8_t zero = 0;
  Emitter *emitter = &onnx->emitter;
  const Quantization *quantization = &node->quantization;
  const bool by_channel = node->op == OP_CONSTANT && quantization->scale_count == shape_last(&node->shape);
  if (!onnx->writes_pairs) {
    const bool failed = node->op != OP_CONSTANT && LIST_PUSH(&onnx->scales, (ScaledEntry){x, *quantization->scales});
    return failed ? emitter_fail(emitter) : x;
  }
  const Shape shape = by_channel ? SHAPE(quantization->scale_count) : SCALAR_SHAPE;
  const int8_t *zeros = by_channel ? emitter_array(emitter, (size_t)quantization->scale_count, 1) : &zero;
  if (!zeros) return x;
  Entry *scales = emit_constant(emitter, KILN_FLOAT32, shape, KILN_FLOAT32, quantization->scales);
  Entry *zero_points = emit_constant(emitter, KILN_INT8, shape, KILN_INT8, zeros);
  Entry *quantised = EMIT(emitter, "QuantizeLinear", x, scales, zero_points);
  Entry *values = EMIT(emitter, "DequantizeLinear", quantised, scales, zero_points);
  if (!by_channel) return values;
  onnx_integer(quantised, "axis", layout_place(layout, node->shape.rank - 1));
  return onnx_integer(values, "axis", layout_place(layout, node->shape.rank - 1));
}

// A pair comes last, so that it lies next to the op that reads it.
static Entry *make_form(Onnx *onnx, const Node *node, Layout layout, kiln_type type) {
  const Form *computed = &onnx->forms[node->index];
  const kiln_type before = node_is_quantized(node) ? KILN_FLOAT32 : type;
  Entry *x = node->op == OP_CONSTANT ? emit_node_constant(&onnx->emitter, node, before, layout.axes)
                                     : rearrange(onnx, onnx_cast(onnx, computed->entry, computed->type, before),
                                                 computed->layout, layout, &node->shape);
  return node_is_quantized(node) ? onnx_cast(onnx, quantize_and_dequantize(onnx, x, node, layout), before, type) : x;
}

Entry *onnx_value(Onnx *onnx, const Node *node, Layout layout, kiln_type type) {
  Form *computed = &onnx->forms[node->index];
  for (const Form *form = computed; form; form = form->next)
    if (form->entry && form->type == type && layout_equal(form->layout, layout, node->shape.rank) &&
        (form->rounded || !node_is_quantized(node)))
      return form->entry;
  Form *form = emitter_array(&onnx->emitter, 1, sizeof(Form));
  if (!form) return &onnx->emitter.blank;
  *form = (Form){make_form(onnx, node, layout, type), layout, type, true, computed->next};
  computed->next = form;
  return form->entry;
}
