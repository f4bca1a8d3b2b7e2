// Element-wise functions and casts in ONNX.
#include <math.h>

#include "export/onnx/onnx.h"

typedef struct MapOp {
  const char *op;
  const char *a, *b;  // the attributes that take the parameters
  const char *on_bools;
} MapOp;

static const MapOp map_ops[MAP_FUNCTION_COUNT] = {
    [MAP_NEGATE] = {"Neg"},
    [MAP_ABS] = {"Abs"},
    [MAP_SIGN] = {"Sign"},
    [MAP_FLOOR] = {"Floor"},
    [MAP_CEIL] = {"Ceil"},
    [MAP_ROUND] = {"Round"},
    [MAP_SQRT] = {"Sqrt"},
    [MAP_EXP] = {"Exp"},
    [MAP_LOG] = {"Log"},
    [MAP_SIN] = {"Sin"},
    [MAP_COS] = {"Cos"},
    [MAP_TAN] = {"Tan"},
    [MAP_ASIN] = {"Asin"},
    [MAP_ACOS] = {"Acos"},
    [MAP_ATAN] = {"Atan"},
    [MAP_SINH] = {"Sinh"},
    [MAP_COSH] = {"Cosh"},
    [MAP_TANH] = {"Tanh"},
    [MAP_ASINH] = {"Asinh"},
    [MAP_ACOSH] = {"Acosh"},
    [MAP_ATANH] = {"Atanh"},
    [MAP_ERF] = {"Erf"},
    [MAP_CLAMP] = {"Clip"},
    [MAP_LEAKY_RELU] = {"LeakyRelu", "alpha"},
    [MAP_ELU] = {"Selu", "alpha", "gamma"},
    [MAP_SIGMOID] = {"Sigmoid"},
    [MAP_HARD_SIGMOID] = {"HardSigmoid", "alpha", "beta"},
    [MAP_SOFTPLUS] = {"Softplus"},
    [MAP_ADD] = {"Add"},
    [MAP_SUBTRACT] = {"Sub"},
    [MAP_MULTIPLY] = {"Mul"},
    [MAP_DIVIDE] = {"Div"},
    [MAP_REMAINDER] = {"Mod"},
    [MAP_MODULO] = {"Mod"},
    [MAP_POWER] = {"Pow"},
    [MAP_MINIMUM] = {"Min", .on_bools = "And"},
    [MAP_MAXIMUM] = {"Max", .on_bools = "Or"},
    [MAP_PRELU] = {"PRelu"},
    [MAP_EQUAL] = {"Equal"},
    [MAP_NOT_EQUAL] = {"Equal", .on_bools = "Xor"},
    [MAP_LESS] = {"Less"},
    [MAP_LESS_EQUAL] = {"LessOrEqual"},
    [MAP_SELECT] = {"Where"},
};

static bool is_on_bools(const Node *node) {
  return map_ops[node->as.map.function].on_bools && node->inputs[0]->type == KILN_BOOL;
}

bool onnx_has_map(const Node *node, int opset) {
  if (map_changes_nothing(node) || is_on_bools(node)) return true;
  switch (node->as.map.function) {
    case MAP_MINIMUM:
    case MAP_MAXIMUM: return node_is_real(node) || opset >= 12;
    case MAP_LESS_EQUAL: return opset >= 12;
    case MAP_CLAMP: return node->type != KILN_FLOAT64 || opset >= 12;  // ONNX Runtime has no older one for doubles
    case MAP_MODULO: return !node_is_real(node);
    case MAP_PRELU: return shape_equal(&node->inputs[0]->shape, &node->shape);
    default: return map_ops[node->as.map.function].op != NULL;
  }
}

// Runtimes look for scalars when they fuse, and the other operands then give the rank.
static Entry *operand(Onnx *onnx, const Node *node, int index, Layout layout, kiln_type type) {
  const Node *x = node->inputs[index];
  bool has_tensor = false;
  for (int i = 0; i < node->input_count; i++) has_tensor |= node->inputs[i]->op != OP_CONSTANT;
  if (x->op != OP_CONSTANT || node_elements(x) != 1 || !has_tensor) return onnx_value(onnx, x, layout, type);
  Node scalar = *x;
  scalar.shape = SCALAR_SHAPE;
  return emit_node_constant(&onnx->emitter, &scalar, type, NULL);
}

// The parsers of TensorRT 7.1 to 8.4 read the bounds of a Clip as float32 whatever their type, so other types get Max
// and Min.
static Entry *clamp(Emitter *emitter, Entry *x, Map map, kiln_type type) {
  if (map.a == 0 && map.b == INFINITY) return EMIT(emitter, "Relu", x);
  Entry *low = map.a == -INFINITY ? NULL : emit_scalar(emitter, type, map.a);
  Entry *high = map.b == INFINITY ? NULL : emit_scalar(emitter, type, map.b);
  if (type == KILN_FLOAT32) return EMIT(emitter, "Clip", x, low, high);
  if (low) x = map.a == 0 && type == KILN_FLOAT16 ? EMIT(emitter, "Relu", x) : EMIT(emitter, "Max", x, low);
  return high ? EMIT(emitter, "Min", x, high) : x;
}

Form onnx_map(Onnx *onnx, const Node *node, kiln_type type) {
  Emitter *emitter = &onnx->emitter;
  const Map map = node->as.map;
  const MapOp *op = &map_ops[map.function];
  const Layout layout = onnx_common_layout(onnx, node);
  if (is_on_bools(node) || (map.function == MAP_COPY && (node->type == KILN_BOOL || node->type == KILN_UINT8)))
    type = node->inputs[0]->type;
  Entry *x[3] = {NULL};
  for (int i = 0; i < node->input_count; i++)
    x[i] = operand(onnx, node, i, layout, map.function == MAP_SELECT && i == 0 ? KILN_BOOL : type);

  if (map_changes_nothing(node)) return (Form){x[0], layout, type};
  if (is_on_bools(node)) return (Form){emit_op(emitter, op->on_bools, x, 2), layout, type};
  if (map.function == MAP_CLAMP) return (Form){clamp(emitter, x[0], map, type), layout, type};
  const bool is_elu = map.function == MAP_ELU && map.b == 1;
  Entry *y = emit_op(emitter, is_elu ? "Elu" : op->op, x, node->input_count);
  if (op->a) onnx_real(y, op->a, map.a);
  if (op->b && !is_elu) onnx_real(y, op->b, map.b);
  if (map.function == MAP_REMAINDER) onnx_integer(y, "fmod", 1);
  if (map.function == MAP_NOT_EQUAL) y = EMIT(emitter, "Not", y);
  return (Form){y, layout, function_info(map.function)->gives_bool ? KILN_BOOL : type};
}

Form onnx_convert(Onnx *onnx, const Node *node, kiln_type type) {
  const Node *x = node->inputs[0];
  const Layout layout = onnx_layout(onnx, x);
  type = cast_type(node);
  if (cast_needs_clamp(node)) {
    const kiln_type real = clamping_type(node);
    const TypeTraits *range = type_traits(node->type);
    Entry *reals = onnx_value(onnx, x, layout, real), *low = emit_scalar(&onnx->emitter, real, (double)range->least);
    Entry *high = emit_scalar(&onnx->emitter, real, (double)range->greatest);
    Entry *clamped = real == KILN_FLOAT32 ? EMIT(&onnx->emitter, "Clip", reals, low, high)
                                          : EMIT(&onnx->emitter, "Min", EMIT(&onnx->emitter, "Max", reals, low), high);
    return (Form){onnx_cast(onnx, clamped, real, type), layout, type};
  }
  return (Form){onnx_value(onnx, x, layout, type), layout, type};
}
