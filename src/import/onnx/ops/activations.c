// Activations, as ops of their own and as the names that recurrent and fused ops give.
#include "ops/activations.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "import/onnx/ops/lowering.h"

// ---- Those that other ops can name

enum {
  RELU,
  SIGMOID,
  TANH,
  SOFTPLUS,
  LEAKY_RELU,
  ELU,
  HARD_SIGMOID,
  CLIP,
  SOFTSIGN,
  THRESHOLDED_RELU,
  AFFINE,
  SCALED_TANH
};

static const struct {
  const char *name;
  int parameters;
  double alpha, beta;    // by default
  MapFunction function;  // or MAP_COPY for one that is several
} named[] = {[RELU] = {"Relu", 0, 0, INFINITY, MAP_CLAMP},
             [SIGMOID] = {"Sigmoid", .function = MAP_SIGMOID},
             [TANH] = {"Tanh", .function = MAP_TANH},
             [SOFTPLUS] = {"Softplus", .function = MAP_SOFTPLUS},
             [LEAKY_RELU] = {"LeakyRelu", 1, 0.01f, 0, MAP_LEAKY_RELU},
             [ELU] = {"Elu", 1, 1, 1, MAP_ELU},
             [HARD_SIGMOID] = {"HardSigmoid", 2, 0.2f, 0.5, MAP_HARD_SIGMOID},
             [CLIP] = {"Clip", 2, -INFINITY, INFINITY, MAP_CLAMP},
             [SOFTSIGN] = {"Softsign"},
             [THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1},
             [AFFINE] = {"Affine", 2, 1, 0},
             [SCALED_TANH] = {"ScaledTanh", 2, 1, 1}};

static double take_parameter(const double **list, bool takes, double otherwise) {
  return takes && !isnan(**list) ? *(*list)++ : otherwise;
}

kiln_status onnx_find_activation(Span name, const double **alphas, const double **betas, OnnxActivation *activation) {
  for (int row = 0; row < (int)COUNT_OF(named); row++) {
    if (name.size != strlen(named[row].name) || strncasecmp((const char *)name.data, named[row].name, name.size) != 0)
      continue;
    activation->row = row;
    activation->alpha = take_parameter(alphas, named[row].parameters > 0, named[row].alpha);
    activation->beta = take_parameter(betas, named[row].parameters > 1, named[row].beta);
    return KILN_OK;
  }
  return fail(KILN_ERROR_UNSUPPORTED, "its activation %.*s is not supported", name.size < 64 ? (int)name.size : 64,
              (const char *)name.data);
}

bool onnx_activation_as_map(OnnxActivation activation, Map *map) {
  *map = (Map){named[activation.row].function, (float)activation.alpha, (float)activation.beta};
  return map->function != MAP_COPY;
}

Node *onnx_activate(Graph *graph, OnnxActivation activation, Node *x) {
  const double alpha = activation.alpha, beta = activation.beta;
  switch (activation.row) {
    case SOFTSIGN: return op_softsign(graph, x);
    case THRESHOLDED_RELU: return op_threshold(graph, x, op_real(graph, alpha), op_real(graph, 0));
    case AFFINE: return op_offset(graph, op_scale(graph, x, alpha), beta);
    case SCALED_TANH: return op_scale(graph, op_unary(graph, MAP_TANH, op_scale(graph, x, beta)), alpha);
    default: return op_activate_with(graph, named[activation.row].function, alpha, beta, x);
  }
}

static Node *lower_named(OnnxCall *call) {
  const int row = call->variant;
  const OnnxActivation activation = {row, attr_real(call, "alpha", named[row].alpha),
                                     attr_real(call, "beta", named[row].beta)};
  return onnx_activate(call->graph, activation, call->in[0]);
}

// ---- The others

static Node *lower_prelu(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *slope = call->in[1];
  if (node_is_real(x)) return op_binary(graph, MAP_PRELU, x, slope);
  return op_select(graph, op_compare(graph, x, MAP_LESS, 0), op_multiply(graph, x, slope), x);
}

static Node *lower_selu(OnnxCall *call) {
  return op_activate_with(call->graph, MAP_ELU, attr_real(call, "alpha", (float)SELU_ALPHA),
                          attr_real(call, "gamma", (float)SELU_SCALE), call->in[0]);
}

static Node *lower_celu(OnnxCall *call) { return op_celu(call->graph, call->in[0], attr_real(call, "alpha", 1)); }
static Node *lower_mish(OnnxCall *call) { return op_mish(call->graph, call->in[0]); }
static Node *lower_hard_swish(OnnxCall *call) { return op_unary(call->graph, MAP_HARD_SWISH, call->in[0]); }

// The gated form of an activation has a second input, which it multiplies.
static Node *gate(const OnnxCall *call, Node *y) { return call->in[1] ? op_multiply(call->graph, y, call->in[1]) : y; }

static Node *lower_gelu(OnnxCall *call) {
  int approximates;
  TRY_OR_NULL(attr_choice(call, "approximate", (const char *const[]){"none", "tanh", NULL}, &approximates));
  return gate(call, op_unary(call->graph, approximates ? MAP_GELU_TANH : MAP_GELU, call->in[0]));
}

static Node *lower_swish(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  const double alpha = attr_real(call, "alpha", call->variant ? 1.702f : 1);
  return gate(call, alpha == 1 ? op_unary(graph, MAP_SWISH, x)
                               : op_multiply(graph, x, op_unary(graph, MAP_SIGMOID, op_scale(graph, x, alpha))));
}

static Node *lower_shrink(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = op_as_real(graph, call->in[0]), *zero = op_real(graph, 0);
  const double bias = attr_real(call, "bias", 0), threshold = attr_real(call, "lambd", 0.5);
  Node *above =
      op_select(graph, op_binary(graph, MAP_LESS, op_real(graph, threshold), x), op_offset(graph, x, -bias), zero);
  Node *y = op_select(graph, op_compare(graph, x, MAP_LESS, -threshold), op_offset(graph, x, bias), above);
  return op_cast(graph, y, call->in[0]->type);
}

// ONNX Runtime's forms, which add a bias first.
static Node *lower_biased_gelu(OnnxCall *call) {
  return op_unary(call->graph, call->variant,
                  call->in[1] ? op_add(call->graph, call->in[0], call->in[1]) : call->in[0]);
}

const OnnxOp onnx_activation_ops[] = {{"Relu", 7, 1, 1, lower_named, .variant = RELU},
                                      {"Sigmoid", 7, 1, 1, lower_named, .variant = SIGMOID},
                                      {"Tanh", 7, 1, 1, lower_named, .variant = TANH},
                                      {"Softplus", 7, 1, 1, lower_named, .variant = SOFTPLUS},
                                      {"Softsign", 7, 1, 1, lower_named, .variant = SOFTSIGN},
                                      {"LeakyRelu", 7, 1, 1, lower_named, "alpha", LEAKY_RELU},
                                      {"Elu", 7, 1, 1, lower_named, "alpha", ELU},
                                      {"HardSigmoid", 7, 1, 1, lower_named, "alpha beta", HARD_SIGMOID},
                                      {"ThresholdedRelu", 10, 1, 1, lower_named, "alpha", THRESHOLDED_RELU},
                                      {"Affine", 7, 1, 1, lower_named, "alpha beta", AFFINE},
                                      {"ScaledTanh", 7, 1, 1, lower_named, "alpha beta", SCALED_TANH},
                                      {"PRelu", 7, 2, 2, lower_prelu},
                                      {"Selu", 7, 1, 1, lower_selu, "alpha gamma"},
                                      {"Celu", 12, 1, 1, lower_celu, "alpha"},
                                      {"Mish", 18, 1, 1, lower_mish},
                                      {"HardSwish", 14, 1, 1, lower_hard_swish},
                                      {"Shrink", 9, 1, 1, lower_shrink, "bias lambd"},
                                      {"Gelu", 20, 1, 1, lower_gelu, "approximate"},
                                      {"GeGLU", 29, 2, 2, lower_gelu, "approximate"},
                                      {"Swish", 24, 1, 1, lower_swish, "alpha"},
                                      {"SwiGLU", 28, 2, 2, lower_swish, "alpha"},
                                      {"com.microsoft.QuickGelu", 1, 1, 1, lower_swish, "alpha", true},
                                      {"com.microsoft.Gelu", 1, 1, 1, lower_biased_gelu, .variant = MAP_GELU},
                                      {"com.microsoft.BiasGelu", 1, 2, 2, lower_biased_gelu, .variant = MAP_GELU},
                                      {"com.microsoft.FastGelu", 1, 1, 2, lower_biased_gelu, .variant = MAP_GELU_TANH},
                                      {0}};
