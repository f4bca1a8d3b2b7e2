// Activations: those that an option names, and those that are layers.
#include <math.h>
#include <string.h>

#include "import/keras/layer.h"
#include "ops/activations.h"

static const double masked_score = -1e9;  // Keras's own

static Node *softmax(Graph *g, Node *x) { return op_softmax(g, x, 1u << x->shape.rank >> 1, false); }
static Node *log_softmax(Graph *g, Node *x) { return op_softmax(g, x, 1u << x->shape.rank >> 1, true); }
static Node *squareplus(Graph *g, Node *x) { return op_squareplus(g, x, op_real(g, 4)); }
static Node *soft_shrink(Graph *g, Node *x) { return op_soft_shrink(g, x, op_real(g, 0.5)); }
static Node *hard_shrink(Graph *g, Node *x) { return op_hard_shrink(g, x, op_real(g, 0.5)); }
static Node *glu(Graph *g, Node *x) { return op_glu(g, x, -1); }

// A Map whose parameters have all their digits, for float64.
typedef struct Function {
  MapFunction function;
  double a, b;
} Function;

typedef struct Activation {
  const char *names;
  Function map;
  Node *(*build)(Graph *graph, Node *x);  // where one function will not do
} Activation;

static const Activation activations[] = {
    {"linear identity", {MAP_COPY}},
    {"relu", {MAP_CLAMP, 0, INFINITY}},
    {"relu6", {MAP_CLAMP, 0, 6}},
    {"leaky_relu", {MAP_LEAKY_RELU, 0.2f}},
    {"elu celu", {MAP_ELU, 1, 1}},
    {"selu", {MAP_ELU, SELU_ALPHA, SELU_SCALE}},
    {"gelu", {MAP_GELU}},
    {"silu swish", {MAP_SWISH}},
    {"hard_silu hard_swish", {MAP_HARD_SWISH}},
    {"sigmoid", {MAP_SIGMOID}},
    {"hard_sigmoid", {MAP_HARD_SIGMOID, 1.0 / 6, 0.5}},
    {"sparse_sigmoid", {MAP_HARD_SIGMOID, 0.5, 0.5}},
    {"tanh", {MAP_TANH}},
    {"hard_tanh", {MAP_CLAMP, -1, 1}},
    {"softplus", {MAP_SOFTPLUS}},
    {"exponential exp", {MAP_EXP}},
    {"softmax softmax_v2", .build = softmax},
    {"log_softmax log_softmax_v2", .build = log_softmax},
    {"sparsemax", .build = op_sparsemax},
    {"softsign", .build = op_softsign},
    {"mish", .build = op_mish},
    {"log_sigmoid", .build = op_log_sigmoid},
    {"squareplus", .build = squareplus},
    {"sparse_plus", .build = op_sparse_plus},
    {"tanh_shrink", .build = op_tanh_shrink},
    {"soft_shrink", .build = soft_shrink},
    {"hard_shrink", .build = hard_shrink},
    {"glu", .build = glu},
};

const char *keras_activation_names(size_t index) {
  return index < COUNT_OF(activations) ? activations[index].names : NULL;
}

// A .keras file describes a function from outside keras.activations as an object, with the name as its config.
const char *keras_activation_name(const Json *value) {
  return json_text(json_has(value, "config") ? json_get(value, "config") : value);
}

static const Activation *find_activation(const Json *value, const char *fallback) {
  const char *name = !value ? fallback : keras_made(value) ? keras_activation_name(value) : NULL;
  for (size_t i = 0; name && i < COUNT_OF(activations); i++)
    if (words_contain(activations[i].names, name)) return &activations[i];
  return NULL;
}

// A Keras that had no function of the name can only have saved the user's. These names are the ones that people have
// defined in different ways, such as gelu with a tanh or leaky_relu with any slope.
static bool is_too_early_for(const Dialect *dialect, const char *name) {
  if (!name || dialect->major >= 3) return false;
  return words_contain("celu squareplus soft_shrink hard_shrink hard_tanh glu", name) ||
         (strcmp(name, "gelu") == 0 && !dialect_is_at_least(dialect, 2, 4)) ||
         (strcmp(name, "leaky_relu") == 0 && dialect->standalone);
}

bool keras_knows_activation(const Dialect *dialect, const Json *value) {
  return find_activation(value, "linear") && !is_too_early_for(dialect, json_text(value));
}

static bool find_function(const KerasLayer *layer, const char *option, const char *fallback, Function *map) {
  const Activation *activation = find_activation(option_value(layer, option), fallback);
  if (!activation || activation->build) return false;
  *map = activation->map;
  if (layer->dialect->major < 3 && words_contain(activation->names, "hard_sigmoid")) map->a = 0.2;
  // Unlike the activation of that name, keras.ops.gelu approximates.
  if (map->function == MAP_GELU && json_is(json_get(option_value(layer, option), "module"), "keras.ops"))
    map->function = MAP_GELU_TANH;
  return true;
}

bool keras_activation_map(const KerasLayer *layer, const char *option, const char *fallback, Map *map) {
  Function found;
  if (!find_function(layer, option, fallback, &found)) return false;
  *map = (Map){found.function, (float)found.a, (float)found.b};
  return true;
}

Node *keras_activate(LayerCall *call, const char *option, const char *fallback, Node *x) {
  if (!x) return NULL;
  const KerasLayer *part = layer_part(call->layer, option);
  if (part) {
    size_t count;
    const KerasTensor *results = call_part(call, part, &(KerasTensor){x}, 1, &count);
    return results ? results->node : NULL;
  }
  Function map;
  if (find_function(call->layer, option, fallback, &map))
    return map.function == MAP_COPY ? x : op_activate_with(call->graph, map.function, map.a, map.b, x);
  const Activation *activation = find_activation(option_value(call->layer, option), fallback);
  if (activation && activation->build == op_sparsemax && !dialect_is_at_least(call->layer->dialect, 3, 16))
    return call_refuse(call, "before 3.16, Keras's sparsemax computes something else");
  return activation ? activation->build(call->graph, x) : call_refuse(call, "unknown %s", option);
}

Node *call_activate(LayerCall *call, Node *x) { return keras_activate(call, "activation", "linear", x); }

Node *masked_softmax(Graph *graph, Node *x, Node *mask, uint32_t axes, bool clear) {
  if (!mask) return op_softmax(graph, x, axes, false);
  Node *y = op_softmax(graph, op_select(graph, mask, x, op_real(graph, masked_score)), axes, false);
  return clear ? op_select(graph, mask, y, op_real(graph, 0)) : y;
}

static Node *build_activation(LayerCall *call) {
  Node *y = call_activate(call, call_exact_input(call));
  if (y == call->inputs[0].node) call->object = call->inputs[0].object;
  return y;
}

static Node *build_relu(LayerCall *call) {
  return op_general_relu(call->graph, call_exact_input(call), option_real(call, "negative_slope", 0),
                         option_real(call, "threshold", 0),
                         op_real(call->graph, option_real(call, "max_value", INFINITY)));
}

static Node *build_leaky_relu(LayerCall *call) {
  return op_activate(call->graph, (Map){MAP_LEAKY_RELU, (float)option_real(call, "negative_slope", 0.3)},
                     call_real_input(call));
}

static Node *build_elu(LayerCall *call) {
  return op_activate_with(call->graph, MAP_ELU, option_real(call, "alpha", 1), 1, call_real_input(call));
}

static Node *build_thresholded_relu(LayerCall *call) {
  Graph *g = call->graph;
  return op_threshold(g, call_real_input(call), op_real(g, option_real(call, "theta", 1)), op_real(g, 0));
}

static Node *build_prelu(LayerCall *call) {
  return op_binary(call->graph, MAP_PRELU, call_real_input(call), call_weight(call, 0));
}

// Before Keras 3.13, a mask of reals lowers each score in proportion.
static Node *softmax_under_reals(LayerCall *call, Node *x, Node *mask, uint32_t axes, bool clear) {
  Graph *g = call->graph;
  if (dialect_is_at_least(call->layer->dialect, 3, 13)) {
    Node *kept = op_binary(g, MAP_LESS, op_real(g, 0.5), mask);
    return kept ? masked_softmax(g, x, kept, axes, clear) : NULL;
  }
  Node *penalty = op_multiply(g, op_subtract(g, op_real(g, 1), mask), op_real(g, masked_score));
  Node *y = op_softmax(g, op_add(g, x, penalty), axes, false);
  return clear ? op_multiply(g, y, mask) : y;
}

static Node *build_softmax(LayerCall *call) {
  const Dialect *dialect = call->layer->dialect;
  Node *x = call_real_input(call);
  const Argument *given = call_argument(call, "mask");
  Node *mask = given ? call_tensor(call, given).node : call->mask;
  if (!x || (given && !mask)) return NULL;
  call->mask = call->inputs[0].mask;
  const uint32_t axes = option_axes(call, "axis", x->shape.rank);
  const bool clear = dialect_is_at_least(dialect, 3, 10);
  if (!mask || !dialect_is_at_least(dialect, 2, 4)) return op_softmax(call->graph, x, axes, false);
  if (node_is_real(mask)) return softmax_under_reals(call, x, mask, axes, clear);
  mask = op_cast(call->graph, mask, KILN_BOOL);
  return mask ? masked_softmax(call->graph, x, mask, axes, clear) : NULL;
}

const LayerKind keras_activation_layers[] = {
    {"Activation", build_activation, "activation", PASSES_MASK},
    {"ReLU", build_relu, "max_value negative_slope threshold", PASSES_MASK},
    {"LeakyReLU", build_leaky_relu, "negative_slope", PASSES_MASK},
    {"ELU", build_elu, "alpha", PASSES_MASK},
    {"ThresholdedReLU", build_thresholded_relu, "theta", PASSES_MASK},
    {"PReLU", build_prelu, "shared_axes", PASSES_MASK, count_one_weight},
    {"Softmax", build_softmax, "axis", PASSES_MASK, .hallmark = "axis", .parameters = "mask"},
    {0},
};
