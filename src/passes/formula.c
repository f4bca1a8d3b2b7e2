// Evaluates formulas.
#include "passes/formula.h"

#include <math.h>

#include "backends/reference/reference.h"
#include "passes/rewrite.h"

enum { MOST_EVALUATIONS = 48 };

static bool is_scalar(const Node *node) { return node_is_constant(node) && node_elements(node) == 1; }
static bool is_zero(const Node *node) { return is_scalar(node) && constant_at(node, 0) == 0; }

static bool may_take_part(const Formula *formula, const Node *node) {
  if (node->op != OP_MAP) return false;
  if (node_is_map(node, MAP_LESS) || node_is_map(node, MAP_LESS_EQUAL))
    return (node->inputs[0] == formula->variable && is_zero(node->inputs[1])) ||
           (node->inputs[1] == formula->variable && is_zero(node->inputs[0]));
  return node_is_real(node) && (formula->may_jump || !node_jumps(node));
}

static double evaluate(const Formula *formula, const Node *node, double x, int *budget) {
  if (node == formula->variable) return x;
  if (is_scalar(node)) return constant_at(node, 0);
  if (--*budget < 0 || !may_take_part(formula, node)) {
    *budget = -1;
    return NAN;
  }
  double operands[3] = {0};
  for (int i = 0; i < node->input_count; i++) operands[i] = evaluate(formula, node->inputs[i], x, budget);
  return *budget < 0 ? NAN : reference_map(node->as.map, operands[0], operands[1], operands[2]);
}

double formula_at(const Formula *formula, double x) {
  int budget = MOST_EVALUATIONS;
  return evaluate(formula, formula->result, x, &budget);
}

Node *formula_first_operand(const Node *node) {
  for (int i = 0; node->op == OP_MAP && i < node->input_count; i++)
    if (node->inputs[i]->op != OP_CONSTANT) return node->inputs[i];
  return NULL;
}
