// Element-wise arithmetic, comparison, logic, activations and casts.
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/activations.h"
#include "ops/categories.h"
#include "ops/checked.h"
#include "ops/quantization.h"

// 16-bit reals are computed as float32, but a cast to one and straight back is there for its rounding.
static Node *cast_operand(const TfCall *call) {
  const TfNode *source = call->scope && call->node->input_count ? call->node->inputs[0].node : NULL;
  const int64_t dtype = source && tf_is_one_of(source->op, "Cast") ? tf_dtype(source, "DstT", 0) : 0;
  return dtype == TF_HALF || dtype == TF_BFLOAT16 ? op_round_to_16_bits(call->graph, call->in[0], dtype == TF_BFLOAT16)
                                                  : call->in[0];
}

static Node *lower_cast(TfCall *call) {
  const int64_t dtype = tf_dtype(call->node, "DstT", TF_FLOAT);
  kiln_type type;
  TRY_OR_NULL(tf_element_type(dtype, &type));
  return op_cast(call->graph, cast_operand(call), type);
}

// ---- One operand

static Node *lower_unary(TfCall *call) { return op_unary(call->graph, (MapFunction)call->variant, call->in[0]); }
static Node *lower_square(TfCall *call) { return op_square(call->graph, call->in[0]); }
static Node *lower_not(TfCall *call) { return op_not(call->graph, call->in[0]); }
static Node *lower_relu(TfCall *call) { return op_clamp(call->graph, call->in[0], 0, call->variant ? 6 : INFINITY); }

static Node *lower_reciprocal(TfCall *call) {
  return op_binary(call->graph, MAP_DIVIDE, op_scalar(call->graph, call->in[0]->type, 1), call->in[0]);
}

static Node *lower_invert(TfCall *call) { return op_invert(call->graph, call->in[0]); }

static Node *lower_leaky_relu(TfCall *call) {
  return op_activate(call->graph, (Map){MAP_LEAKY_RELU, (float)tf_real(call->node, "alpha", 0.2)}, call->in[0]);
}

static Node *lower_elu(TfCall *call) { return op_activate(call->graph, (Map){MAP_ELU, 1, 1}, call->in[0]); }
static Node *lower_selu(TfCall *call) { return op_selu(call->graph, call->in[0]); }
static Node *lower_softsign(TfCall *call) { return op_softsign(call->graph, call->in[0]); }

static Node *lower_is_nan(TfCall *call) { return op_binary(call->graph, MAP_NOT_EQUAL, call->in[0], call->in[0]); }

static Node *lower_against_infinity(TfCall *call) {
  return op_compare(call->graph, op_unary(call->graph, MAP_ABS, call->in[0]), (MapFunction)call->variant, INFINITY);
}

static Node *lower_bucketize(TfCall *call) {
  ProtoNumbers bounds = proto_numbers(tf_attribute(call->node, "boundaries", TF_ATTR_LIST), TF_ATTR_REAL, WIRE_FIXED32),
               ahead = bounds;
  int64_t count = 0;
  uint64_t bits;
  while (proto_next_number(&ahead, &bits)) count++;
  void *data;
  Node *boundaries = graph_add_constant(call->graph, KILN_FLOAT32, &SHAPE(count), &data);
  for (int64_t i = 0; boundaries && proto_next_number(&bounds, &bits); i++)
    ((float *)data)[i] = (float)proto_number_value(WIRE_FIXED32, bits);
  return op_bucketize(call->graph, call->in[0], boundaries);
}

// ---- Two operands

static Node *lower_binary(TfCall *call) {
  return op_binary(call->graph, (MapFunction)call->variant, call->in[0], call->in[1]);
}

// One known operand may settle it, which is how a loop with a condition on the data still comes to an end.
static Node *lower_logical(TfCall *call) {
  Node *result = lower_binary(call);
  const double settling = call->variant == MAP_MAXIMUM;
  double value;
  for (int i = 0; result && i < 2; i++)
    if (is_uniform(call->in[i], &value) && value == settling)
      return op_full(call->graph, KILN_BOOL, result->shape, settling);
  return result;
}

static Node *lower_swapped(TfCall *call) {
  return op_binary(call->graph, (MapFunction)call->variant, call->in[1], call->in[0]);
}

static Node *lower_equality(TfCall *call) {
  Node *result = lower_binary(call);
  const bool is_mismatch = !result && error_status() == KILN_ERROR_SHAPE;
  if (!is_mismatch || tf_flag(call->node, "incompatible_shape_error", true)) return result;
  return op_scalar(call->graph, KILN_BOOL, call->variant == MAP_NOT_EQUAL);
}

static Node *lower_division(TfCall *call) {
  const MapFunction function = (MapFunction)call->variant;
  Node *only_if;
  TRY_OR_NULL(tf_only_if(call, &only_if));
  return op_binary(call->graph, function, call->in[0],
                   op_checked_divisor(call->graph, function, call->in[0], call->in[1], only_if));
}

static Node *lower_truncate_divide(TfCall *call) {
  Node *quotient = lower_division(call);
  return quotient && node_is_real(quotient) ? op_unary(call->graph, MAP_TRUNCATE, quotient) : quotient;
}

static Node *lower_squared_difference(TfCall *call) {
  return op_square(call->graph, op_subtract(call->graph, call->in[0], call->in[1]));
}

static Node *lower_approximate_equal(TfCall *call) {
  Graph *graph = call->graph;
  Node *distance = op_unary(graph, MAP_ABS, op_subtract(graph, call->in[0], call->in[1]));
  return op_binary(graph, MAP_LESS, distance, op_real(graph, tf_real(call->node, "tolerance", 1e-5)));
}

static Node *zero_where_zero(Graph *graph, Node *tested, Node *otherwise) {
  return op_select(graph, op_not(graph, tested), op_zero_like(graph, otherwise), otherwise);
}

static Node *lower_no_nan(TfCall *call) { return zero_where_zero(call->graph, call->in[1], lower_binary(call)); }

static Node *lower_x_times(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *y = call->in[1];
  return zero_where_zero(graph, x,
                         call->variant == MAP_DIVIDE
                             ? op_divide(graph, x, y)
                             : op_multiply(graph, x, op_unary(graph, (MapFunction)call->variant, y)));
}

static Node *lower_shift(TfCall *call) {
  return (call->variant ? op_shift_right : op_shift_left)(call->graph, call->in[0], call->in[1]);
}

static Node *lower_bias_add(TfCall *call) {
  bool channels_first;
  TRY_OR_NULL(tf_is_channels_first(call->node, &channels_first));
  Graph *graph = call->graph;
  Node *sum = op_add_bias(graph, tf_to_channels_last(graph, call->in[0], channels_first), call->in[1]);
  return tf_from_channels_last(graph, sum, channels_first);
}

// ---- More

static Node *lower_sum(TfCall *call) {
  Node *sum = call->in[0];
  for (int i = 1; i < call->count; i++) sum = op_add(call->graph, sum, call->in[i]);
  return sum;
}

// The first version lines its condition up with the first axis, and the second broadcasts as usual.
static Node *lower_select(TfCall *call) {
  Node *condition = call->variant ? call->in[0] : op_append_axes(call->graph, call->in[0], call->in[1]->shape.rank);
  return op_select(call->graph, condition, call->in[1], call->in[2]);
}

static Node *lower_clip(TfCall *call) { return op_clip(call->graph, call->in[0], call->in[1], call->in[2]); }

const TfOp tf_math_ops[] = {
    {"Cast", 1, lower_cast},
    {"Neg", 1, lower_unary, MAP_NEGATE},
    {"Abs", 1, lower_unary, MAP_ABS},
    {"Sign", 1, lower_unary, MAP_SIGN},
    {"Floor", 1, lower_unary, MAP_FLOOR},
    {"Ceil", 1, lower_unary, MAP_CEIL},
    {"Round", 1, lower_unary, MAP_ROUND},
    {"Rint", 1, lower_unary, MAP_ROUND},
    {"Sqrt", 1, lower_unary, MAP_SQRT},
    {"Rsqrt", 1, lower_unary, MAP_RSQRT},
    {"Exp", 1, lower_unary, MAP_EXP},
    {"Expm1", 1, lower_unary, MAP_EXPM1},
    {"Log", 1, lower_unary, MAP_LOG},
    {"Log1p", 1, lower_unary, MAP_LOG1P},
    {"Sin", 1, lower_unary, MAP_SIN},
    {"Cos", 1, lower_unary, MAP_COS},
    {"Tan", 1, lower_unary, MAP_TAN},
    {"Asin", 1, lower_unary, MAP_ASIN},
    {"Acos", 1, lower_unary, MAP_ACOS},
    {"Atan", 1, lower_unary, MAP_ATAN},
    {"Sinh", 1, lower_unary, MAP_SINH},
    {"Cosh", 1, lower_unary, MAP_COSH},
    {"Tanh", 1, lower_unary, MAP_TANH},
    {"Asinh", 1, lower_unary, MAP_ASINH},
    {"Acosh", 1, lower_unary, MAP_ACOSH},
    {"Atanh", 1, lower_unary, MAP_ATANH},
    {"Erf", 1, lower_unary, MAP_ERF},
    {"Erfc", 1, lower_unary, MAP_ERFC},
    {"Lgamma", 1, lower_unary, MAP_LOG_GAMMA},
    {"Sigmoid", 1, lower_unary, MAP_SIGMOID},
    {"Softplus", 1, lower_unary, MAP_SOFTPLUS},
    {"Square", 1, lower_square},
    {"Reciprocal", 1, lower_reciprocal},
    {"Inv", 1, lower_reciprocal},
    {"Relu", 1, lower_relu},
    {"Relu6", 1, lower_relu, true},
    {"LeakyRelu", 1, lower_leaky_relu},
    {"Elu", 1, lower_elu},
    {"Selu", 1, lower_selu},
    {"Softsign", 1, lower_softsign},
    {"IsNan", 1, lower_is_nan},
    {"IsInf", 1, lower_against_infinity, MAP_EQUAL},
    {"IsFinite", 1, lower_against_infinity, MAP_LESS},
    {"Bucketize", 1, lower_bucketize},
    {"LogicalNot", 1, lower_not},
    {"Invert", 1, lower_invert},
    {"Add", 2, lower_binary, MAP_ADD},
    {"AddV2", 2, lower_binary, MAP_ADD},
    {"Sub", 2, lower_binary, MAP_SUBTRACT},
    {"Mul", 2, lower_binary, MAP_MULTIPLY},
    {"Div", 2, lower_division, MAP_DIVIDE},
    {"RealDiv", 2, lower_division, MAP_DIVIDE},
    {"FloorDiv", 2, lower_division, MAP_FLOOR_DIVIDE},
    {"Mod", 2, lower_division, MAP_REMAINDER},
    {"TruncateMod", 2, lower_division, MAP_REMAINDER},
    {"FloorMod", 2, lower_division, MAP_MODULO},
    {"Pow", 2, lower_division, MAP_POWER},
    {"Atan2", 2, lower_binary, MAP_ATAN2},
    {"Minimum", 2, lower_binary, MAP_MINIMUM},
    {"Maximum", 2, lower_binary, MAP_MAXIMUM},
    {"Less", 2, lower_binary, MAP_LESS},
    {"LessEqual", 2, lower_binary, MAP_LESS_EQUAL},
    {"LogicalAnd", 2, lower_logical, MAP_MINIMUM},
    {"LogicalOr", 2, lower_logical, MAP_MAXIMUM},
    {"BitwiseAnd", 2, lower_binary, MAP_BIT_AND},
    {"BitwiseOr", 2, lower_binary, MAP_BIT_OR},
    {"BitwiseXor", 2, lower_binary, MAP_BIT_XOR},
    {"Equal", 2, lower_equality, MAP_EQUAL},
    {"NotEqual", 2, lower_equality, MAP_NOT_EQUAL},
    {"Greater", 2, lower_swapped, MAP_LESS},
    {"GreaterEqual", 2, lower_swapped, MAP_LESS_EQUAL},
    {"ApproximateEqual", 2, lower_approximate_equal},
    {"TruncateDiv", 2, lower_truncate_divide, MAP_DIVIDE},
    {"SquaredDifference", 2, lower_squared_difference},
    {"DivNoNan", 2, lower_no_nan, MAP_DIVIDE},
    {"MulNoNan", 2, lower_no_nan, MAP_MULTIPLY},
    {"Xdivy", 2, lower_x_times, MAP_DIVIDE},
    {"Xlogy", 2, lower_x_times, MAP_LOG},
    {"Xlog1py", 2, lower_x_times, MAP_LOG1P},
    {"LeftShift", 2, lower_shift},
    {"RightShift", 2, lower_shift, true},
    {"BiasAdd", 2, lower_bias_add},
    {"BiasAddV1", 2, lower_bias_add},
    {"AddN", 1, lower_sum},
    {"AccumulateNV2", 1, lower_sum},
    {"Select", 3, lower_select},
    {"SelectV2", 3, lower_select, true},
    {"ClipByValue", 3, lower_clip},
    {0},
};
