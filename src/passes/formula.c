// Evaluates formulas, and finds where they bend.
#include "passes/formula.h"

#include <math.h>
#include <string.h>

#include "backends/reference/reference.h"
#include "passes/rewrite.h"

enum { MOST_EVALUATIONS = 48, BISECTIONS = 60 };

static bool is_scalar(const Node *node) { return node_is_constant(node) && node_elements(node) == 1; }
static bool is_zero(const Node *node) { return is_scalar(node) && constant_at(node, 0) == 0; }

static bool may_take_part(const Formula *formula, const Node *node) {
  if (node->op != OP_MAP) return false;
  if (node_is_map(node, MAP_LESS) || node_is_map(node, MAP_LESS_EQUAL))
    return (node->inputs[0] == formula->variable && is_zero(node->inputs[1])) ||
           (node->inputs[1] == formula->variable && is_zero(node->inputs[0]));
  return node_is_real(node) && !node_jumps(node);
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

static double part_at(const Formula *formula, const Node *part, double x) {
  return formula_at(&(Formula){part, formula->variable}, x);
}

static int order_of(double a, double b) { return a < b ? 0 : a > b ? 2 : 1; }

// A number that changes where the part crosses zero or has a corner.
static int piece_at(const Formula *formula, const Node *part, double x) {
  static const bool follows_operand[MAP_FUNCTION_COUNT] = {
      [MAP_CLAMP] = true, [MAP_MINIMUM] = true, [MAP_MAXIMUM] = true, [MAP_HARD_SWISH] = true};
  const double value = part_at(formula, part, x);
  int piece = order_of(value, 0);
  if (node_is_map(part, MAP_HARD_SIGMOID)) piece = 3 * piece + order_of(value, 1);
  for (int i = 0; follows_operand[part->as.map.function] && i < part->input_count; i++)
    piece = 3 * piece + order_of(value, part_at(formula, part->inputs[i], x));
  return piece;
}

// The first argument after `low` that lies on another piece, as `high` does.
static double end_of_piece(const Formula *formula, const Node *part, double low, double high) {
  const int piece = piece_at(formula, part, low);
  for (int i = 0; i < BISECTIONS; i++) {
    const double middle = (low + high) / 2;
    *(piece_at(formula, part, middle) == piece ? &low : &high) = middle;
  }
  return high;
}

// Operands go first, so that a part which is made of straight pieces is straight between any two landmarks.
static bool add_landmarks_of(const Formula *formula, const Node *part, Landmarks *landmarks) {
  if (part == formula->variable || part->op != OP_MAP) return true;
  for (int i = 0; i < part->input_count; i++)
    if (!add_landmarks_of(formula, part->inputs[i], landmarks)) return false;
  double *at = landmarks->at;
  for (int i = 1; i < landmarks->count; i++) {
    if (piece_at(formula, part, at[i - 1]) == piece_at(formula, part, at[i])) continue;
    const double end = end_of_piece(formula, part, at[i - 1], at[i]);
    if (end == at[i]) continue;
    if (landmarks->count == MOST_LANDMARKS) return false;
    memmove(at + i + 1, at + i, (size_t)(landmarks->count++ - i) * sizeof *at);
    at[i] = end;
  }
  return true;
}

bool formula_add_landmarks(const Formula *formula, Landmarks *landmarks) {
  return add_landmarks_of(formula, formula->result, landmarks);
}

Node *formula_first_operand(const Node *node) {
  for (int i = 0; node->op == OP_MAP && i < node->input_count; i++)
    if (node->inputs[i]->op != OP_CONSTANT) return node->inputs[i];
  return NULL;
}
