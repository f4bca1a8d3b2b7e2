// Finds activations that a model has decomposed into arithmetic, such as x * relu6(x + 3) / 6.
//
// There are too many decompositions to list. So a formula of one variable is evaluated instead, from tiny arguments to
// huge ones, and compared with each activation. Only formulas without jumps take part, and they are also compared
// wherever one of their parts bends, so that no narrow bump can hide between probes.
#include <math.h>

#include "backends/reference/reference.h"
#include "passes/formula.h"
#include "passes/rewrite.h"

enum { EVEN_PROBES = 64, DECADES = 30 };
#define HUGE_PROBE 1e30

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
  map->b = map->a == 0 ? NAN : (float)formula_at(formula, 0);  // x * 0 is no activation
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

// x * 0 and x - x are zero wherever x is finite, but NaN at the infinities.
static bool agrees_at_infinity(const Formula *formula, const Activation *activation, Map map, double x) {
  const double got = formula_at(formula, x), want = reference_map(map, x, 0, 0);
  return isfinite(want) ? agrees_at(formula, activation, map, x) : got == want || (isnan(got) && isnan(want));
}

static bool agrees(const Formula *formula, const Activation *activation, Map map) {
  for (int sign = -1; sign <= 1; sign += 2)
    if (!agrees_at_infinity(formula, activation, map, sign * (double)INFINITY)) return false;
  // The spacing is no simple fraction, so that no probe falls on a corner, where the sides round differently.
  for (int i = 0; i < EVEN_PROBES; i++)
    if (!agrees_at(formula, activation, map, i * 0.2718 - 8.6)) return false;
  for (int decade = -DECADES; decade <= DECADES; decade++)
    for (int sign = -1; sign <= 1; sign++)
      if (!agrees_at(formula, activation, map, sign * pow(10, decade))) return false;
  return true;
}

// At a corner the activation may be zero and the formula not quite, so there the relative slack counts as absolute too.
static bool agrees_at_landmarks(const Formula *formula, Activation activation, Map map) {
  Landmarks landmarks = {.count = 0};
  for (int decade = DECADES; decade >= -DECADES; decade--) landmarks.at[landmarks.count++] = -pow(10, decade);
  landmarks.at[landmarks.count++] = 0;
  for (int decade = -DECADES; decade <= DECADES; decade++) landmarks.at[landmarks.count++] = pow(10, decade);
  if (!formula_add_landmarks(formula, &landmarks)) return false;
  activation.absolute_slack += activation.relative_slack;
  for (int i = 0; i < landmarks.count; i++)
    if (!agrees_at(formula, &activation, map, landmarks.at[i])) return false;
  return true;
}

static bool identify(const Formula *formula, Map *map) {
  if (!node_is_narrow_real(formula->variable) || !shape_equal(&formula->variable->shape, &formula->result->shape) ||
      isnan(formula_at(formula, 1)))
    return false;
  if (!isnan(formula_at(formula, NAN))) return false;  // where(x > 0, x, 0) clears a NaN, and no activation does
  for (size_t i = 0; i < COUNT_OF(activations); i++) {
    *map = (Map){activations[i].function};
    if (activations[i].fit) activations[i].fit(formula, map);
    if (agrees(formula, &activations[i], *map) && agrees_at_landmarks(formula, activations[i], *map)) return true;
  }
  return false;
}

// The deepest variable that fits wins.
static Node *find_activation(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_MAP || !node_is_narrow_real(node)) return node;
  Node *found = NULL, *variable = formula_first_operand(node);
  Map best = {0}, map;
  for (int depth = 0; variable && depth < DEEPEST_FORMULA; depth++, variable = formula_first_operand(variable)) {
    if ((depth == 0 && node->input_count == 1) || !identify(&(Formula){node, variable}, &map)) continue;
    found = variable;
    best = map;
  }
  return found ? op_activate(graph, best, found) : node;
}

kiln_status pass_find_activations(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){find_activation, NULL}, NULL);
}
