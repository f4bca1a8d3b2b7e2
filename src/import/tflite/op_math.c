// Activations, normalisations and changes of type that TensorFlow has no op for, or defines in another way.
#include <math.h>

#include "import/tflite/op_table.h"
#include "ops/normalization.h"

kiln_status lite_activation_map(int64_t activation, Map *map) {
  static const Map maps[] = {{MAP_COPY}, {MAP_CLAMP, 0, INFINITY}, {MAP_CLAMP, -1, 1}, {MAP_CLAMP, 0, 6}, {MAP_TANH}};
  if ((uint64_t)activation >= COUNT_OF(maps))
    return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not have its fused activation, number %lld", (long long)activation);
  *map = maps[activation];
  return KILN_OK;
}

// Sums and products of integers may have a clamp too.
Node *lite_activate(Graph *graph, int64_t activation, Node *x) {
  Map map;
  if (!x || lite_activation_map(activation, &map) != KILN_OK) return NULL;
  if (map.function == MAP_COPY) return x;
  return map.function == MAP_CLAMP ? op_clamp(graph, x, map.a, map.b) : op_activate(graph, map, x);
}

// Its work is that of the evaluator, which reads its operand and rounds its result.
static Node *lower_conversion(LiteCall *call) { return call->in[0]; }

static Node *lower_dequantize(LiteCall *call) {
  if (node_is_real(call->in[0])) return call->in[0];
  return fail_null(KILN_ERROR_FORMAT, "its input holds integers, and has no scale");
}

// A cast takes no notice of scales.
static Node *lower_cast(LiteCall *call) {
  const LiteTensor *from = call->operation->inputs.items[0], *to = call->operation->outputs.items[0];
  kiln_type type;
  TRY_OR_NULL(lite_element_type(to, &type));
  Node *elements = op_cast(call->graph, lite_to_elements(call->model, call->graph, from, call->in[0]), type);
  return lite_to_values(call->model, call->graph, to, elements);
}

static Node *lower_unit_clamp(LiteCall *call) { return op_clamp(call->graph, call->in[0], call->variant, 1); }
static Node *lower_hard_swish(LiteCall *call) { return op_unary(call->graph, MAP_HARD_SWISH, call->in[0]); }
static Node *lower_prelu(LiteCall *call) { return op_binary(call->graph, MAP_PRELU, call->in[0], call->in[1]); }

static Node *lower_gelu(LiteCall *call) {
  enum { APPROXIMATE };
  return op_unary(call->graph, flat_flag(call->options, APPROXIMATE, false) ? MAP_GELU_TANH : MAP_GELU, call->in[0]);
}

static uint32_t last_axis(const Node *x) { return 1u << x->shape.rank >> 1; }

static Node *lower_softmax(LiteCall *call) {
  enum { BETA };
  const float beta = flat_float(call->options, BETA);
  Node *x = call->in[0];
  return op_softmax(call->graph, beta == 1 ? x : op_scale(call->graph, x, beta), last_axis(x), false);
}

// The norm is taken to be at least 1e-6.
static Node *lower_l2_normalization(LiteCall *call) {
  return op_l2_normalize(call->graph, call->in[0], last_axis(call->in[0]), 1e-12);
}

const LiteOp lite_math_ops[] = {
    {"QUANTIZE", 1, lower_conversion},
    {"DENSIFY", 1, lower_conversion},
    {"DEQUANTIZE", 1, lower_dequantize},
    {"CAST", 1, lower_cast},
    {"RELU_N1_TO_1", 1, lower_unit_clamp, -1},
    {"RELU_0_TO_1", 1, lower_unit_clamp, 0},
    {"HARD_SWISH", 1, lower_hard_swish},
    {"PRELU", 2, lower_prelu},
    {"GELU", 1, lower_gelu},
    {"SOFTMAX", 1, lower_softmax},
    {"L2_NORMALIZATION", 1, lower_l2_normalization, LITE_FUSES(0)},
    {0},
};
