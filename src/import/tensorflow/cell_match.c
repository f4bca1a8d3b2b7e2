// Keras writes one cell in many ways: with one product for all the gates or one for each, with the biases added early
// or late, and with a hard sigmoid made of several ops. So each gate's argument is first reduced to x W + h R + b,
// and each activation to one function. What is left to compare is the cell's own formula.
#include "import/tensorflow/cell_match.h"

#include <math.h>

enum { MOST_GATES = 4, DEEPEST_AFFINE = 6, LONGEST_ACTIVATION = 6 };

typedef struct Term {
  const Node *source;  // NULL when there is no such term
  Node *kernel;
} Term;

typedef struct Affine {
  Term input, state;
  Node *bias;
} Affine;

typedef struct Match {
  Graph *graph;
  const Node *h;
  Map activation, gate;
  Affine gates[MOST_GATES];
  Node *candidate_bias;  // the part of a GRU's bias that the reset gate multiplies
} Match;

bool tf_is_filled_with(const Node *node, double *value) {
  return is_uniform(node->op == OP_BROADCAST ? node->inputs[0] : node, value);
}

// Dropout that is turned off may remain as a product with ones.
static const Node *without_dropout(const Node *node) {
  double value;
  for (int side = 0; side < 2 && node_is_map(node, MAP_MULTIPLY); side++)
    if (tf_is_filled_with(node->inputs[side], &value) && value == 1 &&
        shape_equal(&node->shape, &node->inputs[!side]->shape))
      return node->inputs[!side];
  return node;
}

// What `factor` is multiplied by to give `product`, or NULL.
static const Node *cofactor(const Node *product, const Node *factor) {
  for (int side = 0; side < 2 && product && node_is_map(product, MAP_MULTIPLY); side++)
    if (without_dropout(product->inputs[side]) == factor) return product->inputs[!side];
  return NULL;
}

// ---- Activations

// clamp(scale * x + offset, low, high)
typedef struct Ramp {
  double scale, offset, low, high;
} Ramp;

static void clamp_argument(Ramp *ramp, double low, double high) {
  ramp->low = fmax(ramp->low, ramp->scale * low + ramp->offset);
  ramp->high = fmin(ramp->high, ramp->scale * high + ramp->offset);
}

// Takes the node into the ramp and gives its operand, or NULL if a ramp cannot hold it.
static const Node *extend_ramp(Ramp *ramp, const Node *node) {
  if (node->op != OP_MAP || node->input_count > 2) return NULL;
  const Map map = node->as.map;
  if (map.function == MAP_CLAMP) return clamp_argument(ramp, map.a, map.b), node->inputs[0];
  const int side = node->input_count == 2 && node_is_constant(node->inputs[1]);
  if (node->input_count != 2 || !node_is_constant(node->inputs[side]) || node_elements(node->inputs[side]) != 1)
    return NULL;
  const double number = constant_at(node->inputs[side], 0);
  if (!isfinite(number)) return NULL;
  if (map.function == MAP_ADD)
    ramp->offset += ramp->scale * number;
  else if (map.function == MAP_MULTIPLY && number > 0)
    ramp->scale *= number;
  else if (map.function == MAP_DIVIDE && side == 1 && number > 0)
    ramp->scale /= number;
  else if (map.function == MAP_MINIMUM)
    clamp_argument(ramp, -INFINITY, number);
  else if (map.function == MAP_MAXIMUM)
    clamp_argument(ramp, number, INFINITY);
  else
    return NULL;
  return node->inputs[!side];
}

// Gives the activation's argument, or NULL. A node with no activation is its own argument. Accepts NULL.
static const Node *read_activation(const Node *node, Map *map) {
  if (!node) return NULL;
  if (node->op == OP_MAP && node->input_count == 1 && node->as.map.function != MAP_CLAMP) {
    *map = node->as.map;
    return node->inputs[0];
  }
  Ramp ramp = {1, 0, -INFINITY, INFINITY};
  int length = 0;
  for (const Node *operand; length < LONGEST_ACTIVATION && (operand = extend_ramp(&ramp, node)); length++)
    node = operand;
  if (ramp.scale == 1 && ramp.offset == 0 && ramp.low < ramp.high)
    *map = length ? (Map){MAP_CLAMP, (float)ramp.low, (float)ramp.high} : (Map){MAP_COPY};
  else if (ramp.low == 0 && (float)ramp.high == 1)
    *map = (Map){MAP_HARD_SIGMOID, (float)ramp.scale, (float)ramp.offset};
  else
    return NULL;
  return node;
}

// The argument, if the activation is that one.
static const Node *argument_of(Map wanted, const Node *node) {
  Map map;
  node = read_activation(node, &map);
  return node && map.function == wanted.function && map.a == wanted.a && map.b == wanted.b ? node : NULL;
}

// ---- The gates' arguments

static bool read_affine(const Match *match, const Node *node, int depth, Affine *affine);

// The state, perhaps after a GRU's reset gate.
static bool is_state(const Match *match, const Node *node) { return node == match->h || cofactor(node, match->h); }

static bool read_product(const Match *match, const Node *node, Affine *affine) {
  const Node *source = without_dropout(node->inputs[0]);
  Node *kernel = node->inputs[1];
  if (node->input_count != 2 || !node_is_constant(kernel)) return false;
  *affine = (Affine){.bias = op_full(match->graph, KILN_FLOAT32, SHAPE(1, node->shape.dims[1]), 0)};
  if (source->op != OP_CONCAT || source->input_count != 2 || source->as.concat.axis != 1 ||
      !is_state(match, source->inputs[1])) {
    *(is_state(match, source) ? &affine->state : &affine->input) = (Term){source, kernel};
    return true;
  }
  // TensorFlow 1's cells put the input and the state side by side, and have one kernel for both.
  const Node *x = source->inputs[0], *h = source->inputs[1];
  affine->input = (Term){x, op_slice(match->graph, kernel, 0, 0, x->shape.dims[1])};
  affine->state = (Term){h, op_slice(match->graph, kernel, 0, x->shape.dims[1], h->shape.dims[1])};
  return true;
}

static bool read_columns(const Match *match, const Node *node, int depth, Affine *affine) {
  const SliceAttributes *slice = &node->as.slice;
  const int64_t first = slice->start[1], count = node->shape.dims[1];
  if (node->shape.dims[0] != node->inputs[0]->shape.dims[0] || slice->step[0] != 1 || slice->step[1] != 1 ||
      size_is_free(first) || !read_affine(match, node->inputs[0], depth, affine))
    return false;
  affine->input.kernel = op_slice(match->graph, affine->input.kernel, 1, first, count);
  affine->state.kernel = op_slice(match->graph, affine->state.kernel, 1, first, count);
  affine->bias = op_slice(match->graph, affine->bias, 1, first, count);
  return true;
}

static bool add_affine(const Match *match, const Affine *other, Affine *sum) {
  if ((sum->input.source && other->input.source) || (sum->state.source && other->state.source)) return false;
  if (other->input.source) sum->input = other->input;
  if (other->state.source) sum->state = other->state;
  sum->bias = op_add(match->graph, sum->bias, other->bias);
  return true;
}

static bool read_sum(const Match *match, const Node *node, int depth, Affine *affine) {
  *affine = (Affine){.bias = op_real(match->graph, 0)};
  for (int side = 0; side < 2; side++) {
    Node *operand = node->inputs[side];
    Affine part = {.bias = operand};
    const bool is_read = node_is_constant(operand)
                             ? operand->shape.dims[0] == 1
                             : shape_equal(&operand->shape, &node->shape) && read_affine(match, operand, depth, &part);
    if (!is_read || !add_affine(match, &part, affine)) return false;
  }
  return true;
}

static bool read_affine(const Match *match, const Node *node, int depth, Affine *affine) {
  if (!node || depth > DEEPEST_AFFINE || node->type != KILN_FLOAT32 || node->shape.rank != 2 ||
      size_is_free(node->shape.dims[1]))
    return false;
  if (node->op == OP_MATMUL) return read_product(match, node, affine);
  if (node->op == OP_SLICE) return read_columns(match, node, depth + 1, affine);
  return node_is_map(node, MAP_ADD) && read_sum(match, node, depth + 1, affine);
}

// For a node that has one value for each of the state's.
static bool read_argument(const Match *match, const Node *node, Affine *affine) {
  return node && shape_equal(&node->shape, &match->h->shape) && read_affine(match, node, 0, affine);
}

static bool read_gate(Match *match, int gate, const Node *argument) {
  return read_argument(match, argument, &match->gates[gate]) && match->gates[gate].state.source == match->h;
}

// ---- Cells

static bool match_simple(Match *match, const Node *h) {
  return read_gate(match, 0, read_activation(h, &match->activation));
}

// c = f * c + i * g
static bool match_lstm_memory(Match *match, StateStep c) {
  enum { INPUT, FORGET, CANDIDATE };
  if (!node_is_map(c.after, MAP_ADD)) return false;
  const int kept = !cofactor(c.after->inputs[0], c.before);
  const Node *added = c.after->inputs[!kept];
  if (!node_is_map(added, MAP_MULTIPLY) ||
      !read_gate(match, FORGET, argument_of(match->gate, cofactor(c.after->inputs[kept], c.before))))
    return false;
  for (int side = 0; side < 2; side++)
    if (read_gate(match, INPUT, argument_of(match->gate, added->inputs[side])) &&
        read_gate(match, CANDIDATE, argument_of(match->activation, added->inputs[!side])))
      return true;
  return false;
}

// h = o * activation(c)
static bool match_lstm(Match *match, const Node *h, StateStep c) {
  enum { OUTPUT = 3 };
  for (int side = 0; side < 2 && node_is_map(h, MAP_MULTIPLY); side++)
    if (read_activation(h->inputs[side], &match->activation) == c.after)
      return read_gate(match, OUTPUT, read_activation(h->inputs[!side], &match->gate)) && match_lstm_memory(match, c);
  return false;
}

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };

// x W + b + r * (h R + b')
static bool match_reset_after(Match *match, const Node *argument) {
  if (!node_is_map(argument, MAP_ADD)) return false;
  const int reset_side = node_is_map(argument->inputs[1], MAP_MULTIPLY);
  const Node *product = argument->inputs[reset_side];
  Affine own;
  if (!node_is_map(product, MAP_MULTIPLY) || !read_argument(match, argument->inputs[!reset_side], &own) ||
      own.state.source)
    return false;
  for (int side = 0; side < 2; side++) {
    Affine *candidate = &match->gates[GRU_CANDIDATE];
    if (!read_gate(match, GRU_CANDIDATE, product->inputs[side]) || candidate->input.source) continue;
    match->candidate_bias = candidate->bias;
    *candidate = (Affine){own.input, candidate->state, own.bias};
    return read_gate(match, GRU_RESET, argument_of(match->gate, product->inputs[!side]));
  }
  return false;
}

// x W + (r * h) R + b
static bool match_reset_before(Match *match, const Node *argument) {
  Affine *candidate = &match->gates[GRU_CANDIDATE];
  return read_argument(match, argument, candidate) &&
         read_gate(match, GRU_RESET, argument_of(match->gate, cofactor(candidate->state.source, match->h)));
}

static bool is_one_less(const Node *node, const Node *subtracted) {
  double value;
  return node_is_map(node, MAP_SUBTRACT) && node->inputs[1] == subtracted && is_uniform(node->inputs[0], &value) &&
         value == 1;
}

// h = z * h + (1 - z) * activation(candidate)
static bool match_gru(Match *match, const Node *h, Cell *cell) {
  if (!node_is_map(h, MAP_ADD)) return false;
  const int kept = !cofactor(h->inputs[0], match->h);
  const Node *update = cofactor(h->inputs[kept], match->h), *added = h->inputs[!kept];
  if (!node_is_map(added, MAP_MULTIPLY) || !read_gate(match, GRU_UPDATE, read_activation(update, &match->gate)))
    return false;
  const int side = is_one_less(added->inputs[1], update);
  const Node *argument = read_activation(added->inputs[!side], &match->activation);
  if (!argument || !is_one_less(added->inputs[side], update)) return false;
  *cell = match_reset_before(match, argument) ? CELL_GRU : CELL_GRU_RESET_AFTER;
  return *cell == CELL_GRU || match_reset_after(match, argument);
}

static bool join_gates(const Match *match, Cell kind, MatchedCell *cell) {
  Graph *graph = match->graph;
  const int count = cell_gates(kind);
  Node *zeros = op_full(graph, KILN_FLOAT32, SHAPE(1, match->h->shape.dims[1]), 0);
  Node *kernels[MOST_GATES], *recurrent_kernels[MOST_GATES], *biases[MOST_GATES], *recurrent_biases[MOST_GATES];
  for (int i = 0; i < count; i++) {
    const Affine *gate = &match->gates[i];
    if (!gate->input.source || gate->input.source != match->gates[0].input.source) return false;
    kernels[i] = gate->input.kernel;
    recurrent_kernels[i] = gate->state.kernel;
    biases[i] = gate->bias;
    recurrent_biases[i] = kind == CELL_GRU_RESET_AFTER && i == GRU_CANDIDATE ? match->candidate_bias : zeros;
  }
  *cell = (MatchedCell){{kind, match->activation, match->gate},
                        match->gates[0].input.source,
                        op_concat(graph, kernels, count, 1),
                        op_squeeze(graph, op_concat(graph, biases, count, 1), 0),
                        op_concat(graph, recurrent_kernels, count, 1),
                        op_squeeze(graph, op_concat(graph, recurrent_biases, count, 1), 0)};
  return cell->kernel && cell->bias && cell->recurrent_kernel && cell->recurrent_bias;
}

bool tf_match_cell(Graph *graph, StateStep h, const StateStep *c, MatchedCell *cell) {
  Match match = {graph, h.before, .gate = {MAP_SIGMOID}};
  if (!shape_equal(&h.before->shape, &h.after->shape)) return false;
  if (c)
    return shape_equal(&c->before->shape, &h.before->shape) && match_lstm(&match, h.after, *c) &&
           join_gates(&match, CELL_LSTM, cell);
  Cell kind = CELL_SIMPLE;
  return (match_simple(&match, h.after) || match_gru(&match, h.after, &kind)) && join_gates(&match, kind, cell);
}
