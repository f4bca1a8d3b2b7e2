// Sizes as ONNX computes them: each symbol is read from an input's Shape, and each expression is arithmetic on tensors
// of one element.
#include "export/onnx/onnx.h"

static Entry *constant_of(Onnx *onnx, kiln_type type, double number) {
  return emit_constant(&onnx->emitter, type, SHAPE(1), KILN_FLOAT64, &number);
}

static Entry *read_symbol(Onnx *onnx, Size symbol) {
  const bool is_batch = size_symbol_number(onnx->graph->sizes, symbol) == BATCH_SYMBOL;
  for (size_t i = 0; i < onnx->graph->inputs.count; i++) {
    const Node *input = onnx->graph->inputs.items[i].node;
    for (int axis = 0; axis < input->shape.rank; axis++) {
      const Dim dim = shape_dim(&input->shape, axis);
      if (is_batch ? !dim.batched : dim.size != symbol) continue;
      Entry *size = onnx_slice(onnx, EMIT(&onnx->emitter, "Shape", onnx->forms[input->index].entry), 0, axis, axis + 1);
      if (!is_batch || dim.size == 1) return size;
      return EMIT(&onnx->emitter, "Div", size, constant_of(onnx, KILN_INT64, (double)dim.size));
    }
  }
  error_record(KILN_ERROR_INTERNAL, "no input has the size %s", size_text(onnx->graph->sizes, symbol).text);
  return emitter_fail(&onnx->emitter);
}

static Entry *value_as(Onnx *onnx, Size size, kiln_type type);

// Div rounds integers towards zero, and Mod takes the divisor's sign.
static Entry *floor_divide(Onnx *onnx, const SizeExpression *e, Entry *a, Entry *b, kiln_type type) {
  Emitter *emitter = &onnx->emitter;
  const SizeTable *sizes = onnx->graph->sizes;
  if (type != KILN_INT64) return EMIT(emitter, "Floor", EMIT(emitter, "Div", a, b));
  if (size_least(sizes, e->operands[0]) < 0 || size_least(sizes, e->operands[1]) < 0)
    a = EMIT(emitter, "Sub", a, EMIT(emitter, "Mod", a, b));
  return EMIT(emitter, "Div", a, b);
}

static kiln_type type_of(const SizeTable *sizes, Size size) {
  return size_is_free(size) ? size_expression(sizes, size)->type : KILN_INT64;
}

// A whole result may come from reals, and is then computed in the widest of their types.
static kiln_type working_type_of(const SizeTable *sizes, const SizeExpression *e) {
  kiln_type type = e->type;
  for (size_t i = 0; e->type == KILN_INT64 && i < COUNT_OF(e->operands); i++)
    if (type != KILN_FLOAT64 && type_of(sizes, e->operands[i]) != KILN_INT64) type = type_of(sizes, e->operands[i]);
  return type;
}

// Min and Max take no integers in opset 11.
static Entry *compute(Onnx *onnx, const SizeExpression *e, kiln_type type) {
  Emitter *emitter = &onnx->emitter;
  Entry *a = value_as(onnx, e->operands[0], type), *b = value_as(onnx, e->operands[1], type);
  switch (e->op) {
    case SIZE_ADD: return EMIT(emitter, "Add", a, b);
    case SIZE_MULTIPLY: return EMIT(emitter, "Mul", a, b);
    case SIZE_FLOOR_DIVIDE: return floor_divide(onnx, e, a, b, type);
    case SIZE_MINIMUM: return EMIT(emitter, "Where", EMIT(emitter, "Less", a, b), a, b);
    case SIZE_MAXIMUM: return EMIT(emitter, "Where", EMIT(emitter, "Less", a, b), b, a);
    case SIZE_DIVIDE: return EMIT(emitter, "Div", a, b);
    case SIZE_FLOOR: return type == KILN_INT64 ? a : EMIT(emitter, "Floor", a);
    case SIZE_ROUND: return type == KILN_INT64 ? a : EMIT(emitter, "Round", a);
    case SIZE_TRUNCATE: return onnx_cast(onnx, onnx_cast(onnx, a, type, KILN_INT64), KILN_INT64, type);
    case SIZE_LESS: return onnx_cast(onnx, EMIT(emitter, "Less", a, b), KILN_BOOL, type);
    case SIZE_EQUAL: return onnx_cast(onnx, EMIT(emitter, "Equal", a, b), KILN_BOOL, type);
    default:
      return EMIT(emitter, "Where", onnx_cast(onnx, a, type, KILN_BOOL), b, value_as(onnx, e->operands[2], type));
  }
}

// Each expression is computed once, in its own type.
static Entry *value_as(Onnx *onnx, Size size, kiln_type type) {
  const SizeTable *sizes = onnx->graph->sizes;
  double number;
  if (size_is_number(sizes, size, &number)) return constant_of(onnx, type, number);
  const SizeExpression *e = size_expression(sizes, size);
  if (!e) return (void)fail_needs_fixed_size("this arithmetic on sizes"), emitter_fail(&onnx->emitter);
  Entry *value = table_find(&onnx->sizes, &size, sizeof size);
  if (!value) {
    const kiln_type working = working_type_of(sizes, e);
    value =
        e->op == SIZE_SYMBOL ? read_symbol(onnx, size) : onnx_cast(onnx, compute(onnx, e, working), working, e->type);
    if (table_store(&onnx->sizes, &size, sizeof size, value) != KILN_OK) return emitter_fail(&onnx->emitter);
  }
  return onnx_cast(onnx, value, e->type, type);
}

static Entry *vector_of(Onnx *onnx, const Size *elements, int count, kiln_type type) {
  Emitter *emitter = &onnx->emitter;
  bool is_fixed = true;
  for (int i = 0; i < count; i++) is_fixed &= !size_is_free(elements[i]);
  if (is_fixed) return emit_vector(emitter, type, elements, count);
  Entry **parts = emitter_array(emitter, (size_t)count, sizeof(Entry *));
  if (!parts) return &emitter->blank;
  for (int i = 0; i < count; i++) parts[i] = value_as(onnx, elements[i], type);
  return count == 1 ? parts[0] : onnx_integer(emit_op(emitter, "Concat", parts, count), "axis", 0);
}

Entry *onnx_size_list(Onnx *onnx, const Size *sizes, int count) { return vector_of(onnx, sizes, count, KILN_INT64); }

Entry *onnx_sizes(Onnx *onnx, Shape shape) {
  SizeTable *sizes = onnx->graph->sizes;
  for (int axis = 0; axis < shape.rank; axis++)
    if (shape_is_batched(&shape, axis)) shape.dims[axis] = size_multiply(sizes, shape.dims[axis], size_batch(sizes));
  return onnx_size_list(onnx, shape.dims, shape.rank);
}

Form onnx_size_tensor(Onnx *onnx, const Node *node) {
  const kiln_type type = holding_type(node->type);
  Entry *elements = vector_of(onnx, node->sizes, (int)node_elements(node), type);
  return (Form){node->shape.rank == 1 ? elements : onnx_reshape(onnx, elements, node->shape), layout_plain(), type};
}

Entry *onnx_range(Onnx *onnx, Shape shape) {
  Emitter *emitter = &onnx->emitter;
  Entry *count = onnx_reshape(onnx, onnx_sizes(onnx, shape), SCALAR_SHAPE);
  return EMIT(emitter, "Range", emit_scalar(emitter, KILN_INT64, 0), count, emit_scalar(emitter, KILN_INT64, 1));
}

Form onnx_iota(Onnx *onnx, const Node *node) {
  return (Form){onnx_range(onnx, node->shape), layout_plain(), KILN_INT64};
}

// Every node that depends on the count comes later, and finds its entry in the table.
Form onnx_bind_count(Onnx *onnx, const Node *node, kiln_type type) {
  (void)type;
  Emitter *emitter = &onnx->emitter;
  const Size count = node->as.bind_count.count;
  Entry *given = onnx_value(onnx, node->inputs[0], layout_plain(), KILN_INT64),
        *zero = constant_of(onnx, KILN_INT64, 0);
  Entry *bound = value_as(onnx, size_expression(onnx->graph->sizes, count)->operands[0], KILN_INT64);
  Entry *value = EMIT(emitter, "Where", EMIT(emitter, "Less", given, bound), given, bound);
  value = EMIT(emitter, "Where", EMIT(emitter, "Less", value, zero), zero, value);
  if (table_store(&onnx->sizes, &count, sizeof count, value) != KILN_OK) given = emitter_fail(emitter);
  return (Form){given, layout_plain(), KILN_INT64};
}
