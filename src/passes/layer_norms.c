// Finds layer, RMS, group and instance normalisation that a model has decomposed, whose squares would overflow in FP16.
#include "passes/rewrite.h"

// 1 / sqrt(variance of x + epsilon), or its reciprocal. RMS norm has no mean.
typedef struct Spread {
  Node *x, *mean;
  uint32_t axes;
  double epsilon;
} Spread;

// The tensor that the node reduces so, perhaps in several steps, or NULL.
static Node *reduced(const Node *node, Reduction reduction, uint32_t *axes) {
  Node *source = NULL;
  for (*axes = 0; node->op == OP_REDUCE && node_is_narrow_real(node); node = source) {
    const ReduceAttributes *reduce = &node->as.reduce;
    if (reduce->reduction != reduction) break;
    *axes |= ((1u << reduce->axis_count) - 1) << reduce->first_axis;
    source = node->inputs[0];
  }
  return source;
}

static bool is_all(const Node *node, double number) {
  double value;
  while (node->op == OP_RESHAPE || node->op == OP_BROADCAST) node = node->inputs[0];
  return is_uniform(node, &value) && value == number;
}

// The tensor whose mean the node is, or NULL. Keras 2's group norm takes a weighted mean even when it has no mask: it
// divides a sum by that of as many ones, unless that is zero.
static Node *averaged(const Node *node, uint32_t *axes) {
  if (!node_is_map(node, MAP_SELECT)) return reduced(node, REDUCE_MEAN, axes);
  const Node *test = node->inputs[0], *quotient = node->inputs[2];
  if (!node_is_map(test, MAP_EQUAL) || !node_is_map(quotient, MAP_DIVIDE) || test->inputs[0] != quotient->inputs[1] ||
      !is_all(test->inputs[1], 0))
    return NULL;
  uint32_t counted;
  const Node *ones = reduced(quotient->inputs[1], REDUCE_SUM, &counted);
  Node *x = reduced(quotient->inputs[0], REDUCE_SUM, axes);
  if (!x || !ones || counted != *axes || !is_all(ones, 1) || !shape_equal(&x->shape, &ones->shape)) return NULL;
  for (int i = 0; i < 2 && node_is_map(x, MAP_MULTIPLY); i++)
    if (x->inputs[i] == ones && shape_equal(&x->inputs[1 - i]->shape, &x->shape)) return x->inputs[1 - i];
  return x;
}

static bool is_centred(const Node *node, const Spread *spread) {
  if (!spread->mean) return node == spread->x;
  return node_is_map(node, MAP_SUBTRACT) && node->inputs[0] == spread->x && node->inputs[1] == spread->mean;
}

static int runs_in(uint32_t axes) { return __builtin_popcount(axes & ~(axes << 1)); }
static bool are_last_axes(uint32_t axes, int rank) { return runs_in(axes) == 1 && axes >> (rank - 1); }

// The pixels' axes, and perhaps the last ones, which are the channels within a group.
static bool are_axes_of_groups(uint32_t axes, int rank) { return runs_in(axes) == 1 + (int)(axes >> (rank - 1)); }

static bool match_spread(const Node *node, MapFunction root, Spread *spread) {
  double one;
  if (root == MAP_RSQRT && node_is_map(node, MAP_DIVIDE) && constant_operand(node) == 0 &&
      is_uniform(node->inputs[0], &one) && one == 1)
    return match_spread(node->inputs[1], MAP_SQRT, spread);
  if (!node_is_map(node, root) || !node_is_map(node->inputs[0], MAP_ADD)) return false;
  const Node *sum = node->inputs[0];
  const int at = constant_operand(sum), rank = node->shape.rank;
  if (at < 0 || !is_uniform(sum->inputs[at], &spread->epsilon)) return false;
  const Node *square = averaged(sum->inputs[1 - at], &spread->axes);
  if (!square || !node_is_map(square, MAP_MULTIPLY) || square->inputs[0] != square->inputs[1]) return false;
  Node *deviation = square->inputs[0];
  uint32_t axes;
  const bool centres = node_is_map(deviation, MAP_SUBTRACT) &&
                       averaged(deviation->inputs[1], &axes) == deviation->inputs[0] && axes == spread->axes;
  spread->x = centres ? deviation->inputs[0] : deviation;
  spread->mean = centres ? deviation->inputs[1] : NULL;
  return are_last_axes(spread->axes, rank) || (centres && are_axes_of_groups(spread->axes, rank));
}

static Node *normalise(Graph *graph, const Spread *spread) {
  return (spread->mean ? op_normalize : op_rms_normalize)(graph, spread->x, spread->axes, spread->epsilon);
}

// Gives the other operand of a product with `factor`, or NULL.
static Node *cofactor(const Node *node, const Node *factor) {
  if (!node_is_map(node, MAP_MULTIPLY)) return NULL;
  return node->inputs[0] == factor ? node->inputs[1] : node->inputs[1] == factor ? node->inputs[0] : NULL;
}

// Looks through a product with a constant, which it gives as `gamma`.
static const Node *without_gamma(const Node *node, Node **gamma) {
  *gamma = NULL;
  for (int i = 0; i < 2 && node_is_map(node, MAP_MULTIPLY); i++) {
    if (!node_is_constant(node->inputs[i])) continue;
    *gamma = node->inputs[i];
    return node->inputs[1 - i];
  }
  return node;
}

// [gamma *] (x - mean) / sqrt(...), or times [gamma *] rsqrt(...).
static Node *find_quotient_form(Graph *graph, Node *node, void *context) {
  (void)context;
  const bool divides = node_is_map(node, MAP_DIVIDE);
  for (int i = 0; i < (divides ? 1 : node_is_map(node, MAP_MULTIPLY) ? 2 : 0); i++) {
    Spread spread;
    Node *gamma = NULL;
    const Node *factor = divides ? node->inputs[1] : without_gamma(node->inputs[1 - i], &gamma);
    if (!match_spread(factor, divides ? MAP_SQRT : MAP_RSQRT, &spread)) continue;
    if (is_centred(node->inputs[i], &spread) || (!gamma && is_centred(without_gamma(node->inputs[i], &gamma), &spread)))
      return gamma ? op_multiply(graph, normalise(graph, &spread), gamma) : normalise(graph, &spread);
  }
  return node;
}

// [beta] - mean * factor, where the sign may be on the mean.
static bool match_offset(const Node *node, const Spread *spread, const Node *factor, Node **beta) {
  *beta = NULL;
  bool subtracts = node_is_map(node, MAP_NEGATE);
  if (subtracts) {
    node = node->inputs[0];
  } else if (node_is_map(node, MAP_SUBTRACT) || node_is_map(node, MAP_ADD)) {
    subtracts = node_is_map(node, MAP_SUBTRACT);
    const int at = !subtracts && node_is_constant(node->inputs[1]);
    if (!node_is_constant(node->inputs[at])) return false;
    *beta = node->inputs[at];
    node = node->inputs[1 - at];
  }
  const Node *mean = cofactor(node, factor);
  return mean && spread->mean &&
         (subtracts ? mean == spread->mean : node_is_map(mean, MAP_NEGATE) && mean->inputs[0] == spread->mean);
}

// x * factor + (beta - mean * factor), with factor = rsqrt(...) [* gamma], as tf.nn.batch_normalization has it.
static Node *find_sum_form(Graph *graph, Node *node, void *context) {
  (void)context;
  for (int i = 0; i < 4 && node_is_map(node, MAP_ADD); i++) {
    const Node *product = node->inputs[i / 2], *offset = node->inputs[1 - i / 2];
    if (!node_is_map(product, MAP_MULTIPLY)) continue;
    const Node *factor = product->inputs[i % 2];
    Spread spread;
    Node *gamma, *beta;
    if (!match_spread(without_gamma(factor, &gamma), MAP_RSQRT, &spread) || cofactor(product, factor) != spread.x ||
        !match_offset(offset, &spread, factor, &beta))
      continue;
    Node *result = normalise(graph, &spread);
    if (gamma) result = op_multiply(graph, result, gamma);
    return beta ? op_add(graph, result, beta) : result;
  }
  return node;
}

kiln_status pass_find_layer_norms(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){find_quotient_form, find_sum_form, NULL}, NULL);
}
