// Element-wise functions and casts in a GraphDef.
#include <math.h>

#include "export/graphdef/graphdef.h"

static const char *const map_ops[MAP_FUNCTION_COUNT] = {
    [MAP_NEGATE] = "Neg",
    [MAP_ABS] = "Abs",
    [MAP_SIGN] = "Sign",
    [MAP_FLOOR] = "Floor",
    [MAP_CEIL] = "Ceil",
    [MAP_ROUND] = "Round",
    [MAP_SQRT] = "Sqrt",
    [MAP_RSQRT] = "Rsqrt",
    [MAP_EXP] = "Exp",
    [MAP_EXPM1] = "Expm1",
    [MAP_LOG] = "Log",
    [MAP_LOG1P] = "Log1p",
    [MAP_SIN] = "Sin",
    [MAP_COS] = "Cos",
    [MAP_TAN] = "Tan",
    [MAP_ASIN] = "Asin",
    [MAP_ACOS] = "Acos",
    [MAP_ATAN] = "Atan",
    [MAP_SINH] = "Sinh",
    [MAP_COSH] = "Cosh",
    [MAP_TANH] = "Tanh",
    [MAP_ASINH] = "Asinh",
    [MAP_ACOSH] = "Acosh",
    [MAP_ATANH] = "Atanh",
    [MAP_ERF] = "Erf",
    [MAP_ERFC] = "Erfc",
    [MAP_LEAKY_RELU] = "LeakyRelu",
    [MAP_SIGMOID] = "Sigmoid",
    [MAP_SOFTPLUS] = "Softplus",
    [MAP_ADD] = "Add",
    [MAP_SUBTRACT] = "Sub",
    [MAP_MULTIPLY] = "Mul",
    [MAP_DIVIDE] = "Div",
    [MAP_FLOOR_DIVIDE] = "FloorDiv",
    [MAP_REMAINDER] = "TruncateMod",
    [MAP_MODULO] = "FloorMod",
    [MAP_POWER] = "Pow",
    [MAP_ATAN2] = "Atan2",
    [MAP_MINIMUM] = "Minimum",
    [MAP_MAXIMUM] = "Maximum",
    [MAP_EQUAL] = "Equal",
    [MAP_NOT_EQUAL] = "NotEqual",
    [MAP_LESS] = "Less",
    [MAP_LESS_EQUAL] = "LessEqual",
    [MAP_SELECT] = "Select",
};

static const char *op_of(const Node *node) {
  const Map map = node->as.map;
  if (map.function == MAP_CLAMP) return map.a != 0 ? NULL : map.b == INFINITY ? "Relu" : map.b == 6 ? "Relu6" : NULL;
  if (map.function == MAP_ELU) return map.a == 1 && map.b == 1 ? "Elu" : NULL;
  // TensorFlow 1's LeakyRelu is the greater of x and a x.
  if (map.function == MAP_LEAKY_RELU && map.a > 1) return NULL;
  return map.function == MAP_DIVIDE && node_is_real(node) ? "RealDiv" : map_ops[map.function];
}

bool frozen_has_map(const Node *node) { return map_changes_nothing(node) || op_of(node); }

Typed frozen_map(Frozen *frozen, const Node *node, kiln_type type) {
  const MapFunction function = node->as.map.function;
  if (map_changes_nothing(node)) return (Typed){frozen_value(frozen, node->inputs[0], node->type), node->type};
  Entry *x[3] = {NULL};
  for (int i = 0; i < node->input_count; i++)
    x[i] = function == MAP_SELECT ? frozen_spread(frozen, node->inputs[i], i ? type : KILN_BOOL, node->shape)
                                  : frozen_value(frozen, node->inputs[i], type);
  Entry *y = frozen_type(emit_op(&frozen->emitter, op_of(node), x, node->input_count), "T", type);
  if (function == MAP_LEAKY_RELU) tf_write_real(&y->attributes, "alpha", node->as.map.a);
  return (Typed){y, function_info(function)->gives_bool ? KILN_BOOL : type};
}

Typed frozen_cast(Frozen *frozen, const Node *node, kiln_type type) {
  Emitter *emitter = &frozen->emitter;
  type = cast_type(node);
  if (!cast_needs_clamp(node)) return (Typed){frozen_value(frozen, node->inputs[0], type), type};
  const kiln_type real = clamping_type(node);
  const TypeTraits *range = type_traits(node->type);
  Entry *x = frozen_value(frozen, node->inputs[0], real);
  x = FROZEN(frozen, "Maximum", real, x, emit_scalar(emitter, real, (double)range->least));
  x = FROZEN(frozen, "Minimum", real, x, emit_scalar(emitter, real, (double)range->greatest));
  return (Typed){frozen_type(frozen_type(EMIT(emitter, "Cast", x), "SrcT", real), "DstT", type), type};
}
