// Arithmetic, comparisons, logic and casts.
#include <math.h>

#include "import/onnx/ops/lowering.h"
#include "ops/quantization.h"

// A real function of integers, such as Erf, gives integers.
static Node *lower_unary(OnnxCall *call) {
  return op_cast(call->graph, op_unary(call->graph, call->variant, call->in[0]), call->in[0]->type);
}

static Node *lower_reciprocal(OnnxCall *call) { return op_divide(call->graph, op_real(call->graph, 1), call->in[0]); }
static Node *lower_not(OnnxCall *call) { return op_not(call->graph, call->in[0]); }
static Node *lower_invert(OnnxCall *call) { return op_invert(call->graph, call->in[0]); }

static Node *combine_all(OnnxCall *call, MapFunction function) {
  Node *result = call->in[0];
  for (int i = 1; result && i < call->count; i++)
    result = op_binary(call->graph, function, result,
                       op_checked_divisor(call->graph, function, result, call->in[i], call->scope->only_if));
  return result;
}

static Node *lower_binary(OnnxCall *call) { return combine_all(call, call->variant); }
static Node *lower_swapped(OnnxCall *call) { return op_binary(call->graph, call->variant, call->in[1], call->in[0]); }
static Node *lower_mod(OnnxCall *call) {
  return combine_all(call, attr_int(call, "fmod", 0) ? MAP_REMAINDER : MAP_MODULO);
}

static Node *lower_mean(OnnxCall *call) {
  return op_divide(call->graph, combine_all(call, MAP_ADD), op_real(call->graph, call->count));
}

// The exponent may have another type, and the result has the base's.
static Node *lower_power(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *base = call->in[0], *exponent = call->in[1];
  if (node_is_real(base)) exponent = op_cast(graph, exponent, base->type);
  if (!node_is_real(base) && node_is_real(exponent)) base = op_cast(graph, base, KILN_FLOAT64);
  return op_cast(graph, op_binary(graph, MAP_POWER, base, exponent), call->in[0]->type);
}

static Node *lower_where(OnnxCall *call) {
  onnx_declare_type(call, 0, call->operands[1].type);
  return op_select(call->graph, call->in[0], call->in[1], call->in[2]);
}

// A count outside the type's width shifts every bit out.
static Node *lower_shift(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *count = call->in[1];
  int right;
  if (!attr_exists(call, "direction")) return fail_null(KILN_ERROR_FORMAT, "it has no direction");
  TRY_OR_NULL(attr_choice(call, "direction", (const char *const[]){"LEFT", "RIGHT", NULL}, &right));
  Node *is_within = op_binary(graph, MAP_EQUAL, op_clamp(graph, count, 0, type_traits(x->type)->bits - 1), count);
  Node *fill = right ? op_clamp(graph, x, -1, 0) : op_zero_like(graph, x);
  return op_select(graph, is_within, (right ? op_shift_right : op_shift_left)(graph, x, count), fill);
}

static Node *lower_is_nan(OnnxCall *call) { return op_binary(call->graph, MAP_NOT_EQUAL, call->in[0], call->in[0]); }

static Node *lower_is_infinite(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  const bool positive = attr_int(call, "detect_positive", 1), negative = attr_int(call, "detect_negative", 1);
  if (positive && negative) x = op_unary(graph, MAP_ABS, x);
  return op_compare(graph, x, MAP_EQUAL, positive ? INFINITY : negative ? -INFINITY : NAN);
}

// Where the bounds cross, the upper one wins.
static Node *lower_clip(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *low, *high;
  double least = -INFINITY, most = INFINITY;
  TRY_OR_NULL(onnx_setting(call, 1, "min", &low));
  TRY_OR_NULL(onnx_setting(call, 2, "max", &high));
  if (node_is_real(x) && (!low || (node_elements(low) == 1 && is_uniform(low, &least))) &&
      (!high || (node_elements(high) == 1 && is_uniform(high, &most))) && least <= most && x->op != OP_SIZES)
    return op_clamp(graph, x, least, most);
  if (low) x = op_binary(graph, MAP_MAXIMUM, x, op_cast(graph, onnx_scalar(graph, low), call->in[0]->type));
  return high ? op_binary(graph, MAP_MINIMUM, x, op_cast(graph, onnx_scalar(graph, high), call->in[0]->type)) : x;
}

static Node *lower_cast(OnnxCall *call) {
  const int64_t target = call->in[1] ? call->operands[1].type : attr_required_int(call, "to");
  kiln_type type;
  TRY_OR_NULL(onnx_computed_type(target, &type));
  onnx_declare_type(call, 0, target);
  if (storage_type(type) != KILN_FLOAT32) return op_cast(call->graph, call->in[0], type);
  Node *x = onnx_as_real(call, 0);
  const OnnxType source = call->operands[0].type;
  if (!x || (target != ONNX_FLOAT16 && target != ONNX_BFLOAT16) || source == target || source == ONNX_BOOL) return x;
  if (node_is_constant(x)) return op_round_to_16_bits(call->graph, x, target == ONNX_BFLOAT16);
  call->results[0].awaits_rounding = true;
  return x;
}

// Between integers of one width, a cast that wraps round keeps the bits.
static Node *lower_bit_cast(OnnxCall *call) {
  const OnnxTypeInfo *from, *to;
  TRY_OR_NULL(onnx_type_info(call->operands[0].type, &from));
  TRY_OR_NULL(onnx_type_info(attr_required_int(call, "to"), &to));
  if (from != to && (from->bits != to->bits || type_is_real(from->type) || !type_is_integer(to->type)))
    return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln cannot read the bits of %s as %s", from->name, to->name);
  return lower_cast(call);
}

const OnnxOp onnx_elementwise_ops[] = {{"Add", 7, 2, 2, lower_binary, .variant = MAP_ADD},
                                       {"Sub", 7, 2, 2, lower_binary, .variant = MAP_SUBTRACT},
                                       {"Mul", 7, 2, 2, lower_binary, .variant = MAP_MULTIPLY},
                                       {"Div", 7, 2, 2, lower_binary, .variant = MAP_DIVIDE},
                                       {"Mod", 10, 2, 2, lower_mod, "fmod"},
                                       {"Pow", 7, 2, 2, lower_power},
                                       {"Sum", 7, 1, ONNX_ANY, lower_binary, .variant = MAP_ADD},
                                       {"Min", 7, 1, ONNX_ANY, lower_binary, .variant = MAP_MINIMUM},
                                       {"Max", 7, 1, ONNX_ANY, lower_binary, .variant = MAP_MAXIMUM},
                                       {"Mean", 7, 1, ONNX_ANY, lower_mean},
                                       {"Clip", 7, 1, 3, lower_clip, "min max"},
                                       {"Where", 9, 3, 3, lower_where},
                                       {"Cast", 7, 1, 1, lower_cast, "to saturate round_mode"},
                                       {"CastLike", 15, 2, 2, lower_cast, "saturate round_mode"},
                                       {"BitCast", 26, 1, 1, lower_bit_cast, "to"},

                                       {"Equal", 7, 2, 2, lower_binary, .variant = MAP_EQUAL},
                                       {"Less", 7, 2, 2, lower_binary, .variant = MAP_LESS},
                                       {"LessOrEqual", 12, 2, 2, lower_binary, .variant = MAP_LESS_EQUAL},
                                       {"Greater", 7, 2, 2, lower_swapped, .variant = MAP_LESS},
                                       {"GreaterOrEqual", 12, 2, 2, lower_swapped, .variant = MAP_LESS_EQUAL},
                                       {"IsNaN", 9, 1, 1, lower_is_nan},
                                       {"IsInf", 10, 1, 1, lower_is_infinite, "detect_negative detect_positive"},
                                       {"And", 7, 2, 2, lower_binary, .variant = MAP_MINIMUM},
                                       {"Or", 7, 2, 2, lower_binary, .variant = MAP_MAXIMUM},
                                       {"Xor", 7, 2, 2, lower_binary, .variant = MAP_NOT_EQUAL},
                                       {"Not", 7, 1, 1, lower_not},
                                       {"BitwiseAnd", 18, 2, 2, lower_binary, .variant = MAP_BIT_AND},
                                       {"BitwiseOr", 18, 2, 2, lower_binary, .variant = MAP_BIT_OR},
                                       {"BitwiseXor", 18, 2, 2, lower_binary, .variant = MAP_BIT_XOR},
                                       {"BitwiseNot", 18, 1, 1, lower_invert},
                                       {"BitShift", 11, 2, 2, lower_shift, "direction"},

                                       {"Reciprocal", 7, 1, 1, lower_reciprocal},
                                       {"Neg", 7, 1, 1, lower_unary, .variant = MAP_NEGATE},
                                       {"Abs", 7, 1, 1, lower_unary, .variant = MAP_ABS},
                                       {"Sign", 9, 1, 1, lower_unary, .variant = MAP_SIGN},
                                       {"Floor", 7, 1, 1, lower_unary, .variant = MAP_FLOOR},
                                       {"Ceil", 7, 1, 1, lower_unary, .variant = MAP_CEIL},
                                       {"Round", 11, 1, 1, lower_unary, .variant = MAP_ROUND},
                                       {"Sqrt", 7, 1, 1, lower_unary, .variant = MAP_SQRT},
                                       {"Exp", 7, 1, 1, lower_unary, .variant = MAP_EXP},
                                       {"Expm1", 29, 1, 1, lower_unary, .variant = MAP_EXPM1},
                                       {"Log", 7, 1, 1, lower_unary, .variant = MAP_LOG},
                                       {"Log1p", 29, 1, 1, lower_unary, .variant = MAP_LOG1P},
                                       {"Erf", 9, 1, 1, lower_unary, .variant = MAP_ERF},
                                       {"Sin", 7, 1, 1, lower_unary, .variant = MAP_SIN},
                                       {"Cos", 7, 1, 1, lower_unary, .variant = MAP_COS},
                                       {"Tan", 7, 1, 1, lower_unary, .variant = MAP_TAN},
                                       {"Asin", 7, 1, 1, lower_unary, .variant = MAP_ASIN},
                                       {"Acos", 7, 1, 1, lower_unary, .variant = MAP_ACOS},
                                       {"Atan", 7, 1, 1, lower_unary, .variant = MAP_ATAN},
                                       {"Sinh", 9, 1, 1, lower_unary, .variant = MAP_SINH},
                                       {"Cosh", 9, 1, 1, lower_unary, .variant = MAP_COSH},
                                       {"Asinh", 9, 1, 1, lower_unary, .variant = MAP_ASINH},
                                       {"Acosh", 9, 1, 1, lower_unary, .variant = MAP_ACOSH},
                                       {"Atanh", 9, 1, 1, lower_unary, .variant = MAP_ATANH},
                                       {0}};
