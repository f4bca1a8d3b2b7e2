// The derivatives of log-gamma. Each sums its first terms and takes the rest from the Euler-Maclaurin expansion, which
// from there on is exact to the precision of the type.
#include "ops/special.h"

#include <math.h>

#include "ops/arithmetic.h"

static int summed_terms(const Node *q) { return q && q->type == KILN_FLOAT64 ? 99 : 9; }

// The sum of (q + k)^-s over the first terms.
static Node *first_terms(Graph *graph, Node *minus_s, Node *q) {
  Node *bases = op_add(graph, op_expand_dims(graph, q, -1), op_iota(graph, summed_terms(q)));
  return op_reduce_axis(graph, REDUCE_SUM, op_binary(graph, MAP_POWER, bases, op_expand_dims(graph, minus_s, -1)), -1,
                        false);
}

// With a = q + summed_terms: a^-s (1/2 + s / 12a - s (s + 1) (s + 2) / 720a^3).
static Node *corrections(Graph *graph, Node *s, Node *minus_s, Node *a) {
  Node *second =
      op_divide(graph, op_multiply(graph, op_offset(graph, s, 1), op_offset(graph, s, 2)), op_multiply(graph, a, a));
  Node *series =
      op_multiply(graph, op_divide(graph, s, a), op_offset(graph, op_scale(graph, second, -1.0 / 720), 1.0 / 12));
  return op_multiply(graph, op_binary(graph, MAP_POWER, a, minus_s), op_offset(graph, series, 0.5));
}

Node *op_zeta(Graph *graph, Node *s, Node *q) {
  Node *minus_s = op_unary(graph, MAP_NEGATE, s), *a = op_offset(graph, q, summed_terms(q));
  Node *integral =
      op_divide(graph, op_binary(graph, MAP_POWER, a, op_offset(graph, minus_s, 1)), op_offset(graph, s, -1));
  Node *sum = op_add(graph, first_terms(graph, minus_s, q), op_add(graph, integral, corrections(graph, s, minus_s, a)));
  return op_select(graph, op_compare(graph, s, MAP_LESS, 1), op_real(graph, NAN), sum);
}

Node *op_digamma(Graph *graph, Node *x) {
  Node *is_reflected = op_compare(graph, x, MAP_LESS_EQUAL, 0);
  Node *q = op_select(graph, is_reflected, op_subtract(graph, op_real(graph, 1), x), x);
  Node *a = op_offset(graph, q, summed_terms(q)), *minus_one = op_real(graph, -1);
  Node *value =
      op_subtract(graph, op_unary(graph, MAP_LOG, a),
                  op_add(graph, first_terms(graph, minus_one, q), corrections(graph, op_real(graph, 1), minus_one, a)));
  Node *fraction = op_subtract(graph, x, op_unary(graph, MAP_ROUND, x));
  Node *reflected = op_subtract(
      graph, value, op_divide(graph, op_real(graph, M_PI), op_unary(graph, MAP_TAN, op_scale(graph, fraction, M_PI))));
  return op_select(graph, is_reflected, op_select(graph, op_not(graph, fraction), op_real(graph, NAN), reflected),
                   value);
}

// (-1)^(n + 1) n! zeta(n + 1, x).
Node *op_polygamma(Graph *graph, Node *n, Node *x) {
  Node *s = op_offset(graph, n, 1);
  Node *factor = op_multiply(graph, op_binary(graph, MAP_POWER, op_real(graph, -1), s),
                             op_unary(graph, MAP_EXP, op_unary(graph, MAP_LOG_GAMMA, s)));
  return op_select(graph, op_not(graph, n), op_digamma(graph, x), op_multiply(graph, factor, op_zeta(graph, s, x)));
}
