// Finds activations that a model spells out in arithmetic, such as x * relu6(x + 3) / 6.
//
// There are too many spellings to list. So a formula of one variable is evaluated instead, from tiny arguments to huge
// ones, and compared with each activation. Only formulas without jumps take part, so nothing can hide between probes.
#include <math.h>

#include "backends/reference/reference.h"
#include "passes/rewrite.h"

enum { DEEPEST_FORMULA = 10, MOST_EVALUATIONS = 48, EVEN_PROBES = 64, DECADES = 30 };
#define HUGE_PROBE 1e30

typedef struct Formula {
  const Node *result, *variable;
} Formula;

static bool is_scalar(const Node *node) { return node_is_constant(node) && node_elements(node) == 1; }
static bool is_zero(const Node *node) { return is_scalar(node) && constant_at(node, 0) == 0; }

// A comparison of the variable with zero may take part, since zero is among the probes.
static bool may_take_part(const Node *node, const Node *variable) {
  if (node->op != OP_MAP) return false;
  if (node_is_map(node, MAP_LESS) || node_is_map(node, MAP_LESS_EQUAL))
    return (node->inputs[0] == variable && is_zero(node->inputs[1])) ||
           (node->inputs[1] == variable && is_zero(node->inputs[0]));
  return node_is_real(node) && !node_jumps(node);
}

// NaN when the node is not a formula of the variable alone.
static double evaluate(const Node *node, const Node *variable, double x, int *budget) {
  if (node == variable) return x;
  if (is_scalar(node)) return constant_at(node, 0);
  if (--*budget < 0 || !may_take_part(node, variable)) {
    *budget = -1;
    return NAN;
  }
  double operands[3] = {0};
  for (int i = 0; i < node->input_count; i++) operands[i] = evaluate(node->inputs[i], variable, x, budget);
  return *budget < 0 ? NAN : reference_map(node->as.map, operands[0], operands[1], operands[2]);
}

static double formula_at(const Formula *formula, double x) {
  int budget = MOST_EVALUATIONS;
  return evaluate(formula->result, formula->variable, x, &budget);
}

static float limit_towards(const Formula *formula, double x) {
  const double value = formula_at(formula, x);
  return (float)(value == x ? x * INFINITY : value);
}

static void fit_clamp(const Formula *formula, Map *map) {
  map->a = limit_towards(formula, -HUGE_PROBE);
  map->b = limit_towards(formula, HUGE_PROBE);
}

static void fit_leaky_relu(const Formula *formula, Map *map) { map->a = (float)-formula_at(formula, -1); }

static void fit_hard_sigmoid(const Formula *formula, Map *map) {
  map->a = (float)((formula_at(formula, 0.125) - formula_at(formula, 0)) * 8);
  map->b = (float)formula_at(formula, 0);
}

static void fit_elu(const Formula *formula, Map *map) {
  map->b = (float)formula_at(formula, 1);
  map->a = (float)(-formula_at(formula, -HUGE_PROBE) / formula_at(formula, 1));
}

// The slack allows for constants that were rounded to floats.
typedef struct Activation {
  MapFunction function;
  double relative_slack, absolute_slack;
  void (*fit)(const Formula *formula, Map *map);  // its parameters
} Activation;

static const Activation activations[] = {
    {MAP_CLAMP, 0, 0, fit_clamp},
    {MAP_LEAKY_RELU, 0, 0, fit_leaky_relu},
    {MAP_HARD_SIGMOID, 2e-6, 0, fit_hard_sigmoid},
    {MAP_ELU, 2e-6, 1e-15, fit_elu},
    {MAP_SIGMOID, 2e-6},
    {MAP_SWISH, 2e-6},
    {MAP_HARD_SWISH, 2e-6},
    {MAP_GELU, 2e-6, 1e-7},
    {MAP_GELU_TANH, 2e-6, 1e-7},
};

// A formula that stops just short of 1 does so for a logarithm's sake, and must stay.
static bool agrees_at(const Formula *formula, const Activation *activation, Map map, double x) {
  const double got = formula_at(formula, x), want = reference_map(map, x, 0, 0);
  if (want == 1 && (float)got != 1) return false;
  return fabs(got - want) <= activation->relative_slack * fabs(want) + activation->absolute_slack;
}

static bool agrees(const Formula *formula, const Activation *activation, Map map) {
  // The spacing is no simple fraction, so that no probe falls on a corner, where the sides round differently.
  for (int i = 0; i < EVEN_PROBES; i++)
    if (!agrees_at(formula, activation, map, i * 0.2718 - 8.6)) return false;
  for (int decade = -DECADES; decade <= DECADES; decade++)
    for (int sign = -1; sign <= 1; sign++)
      if (!agrees_at(formula, activation, map, sign * pow(10, decade))) return false;
  return true;
}

static bool identify(const Formula *formula, Map *map) {
  if (!node_is_real(formula->variable) || !shape_equal(&formula->variable->shape, &formula->result->shape) ||
      isnan(formula_at(formula, 1)))
    return false;
  for (size_t i = 0; i < COUNT_OF(activations); i++) {
    *map = (Map){activations[i].function};
    if (activations[i].fit) activations[i].fit(formula, map);
    if (agrees(formula, &activations[i], *map)) return true;
  }
  return false;
}

static Node *first_variable_operand(const Node *node) {
  for (int i = 0; node->op == OP_MAP && i < node->input_count; i++)
    if (node->inputs[i]->op != OP_CONSTANT) return node->inputs[i];
  return NULL;
}

// The variable lies on every path down from the node, so it lies on the first. The deepest that fits wins.
static Node *find_activation(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_MAP || !node_is_real(node)) return node;
  Node *found = NULL, *variable = first_variable_operand(node);
  Map best = {0}, map;
  for (int depth = 0; variable && depth < DEEPEST_FORMULA; depth++, variable = first_variable_operand(variable)) {
    if ((depth == 0 && node->input_count == 1) || !identify(&(Formula){node, variable}, &map)) continue;
    found = variable;
    best = map;
  }
  return found ? op_activate(graph, best, found) : node;
}

kiln_status pass_find_activations(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){find_activation, NULL}, NULL);
}
