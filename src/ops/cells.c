// The arithmetic of simple, LSTM and GRU cells.
#include "ops/cells.h"

static Node *gates_of(const CellSteps *s, Node *all, int64_t first, int64_t count) {
  return op_slice(s->graph, all, -1, first * s->units, count * s->units);
}

static Node *gate(const CellSteps *s, Node *all, int64_t which) {
  return s->activate(s->context, gates_of(s, all, which, 1), true);
}

static Node *activation(const CellSteps *s, Node *x) { return s->activate(s->context, x, false); }

static void step_lstm(const CellSteps *s, Node *input, Node **states) {
  Graph *g = s->graph;
  Node *gates = op_add(g, input, s->recur(s->context, states[0], 0, 4));
  Node *added = op_multiply(g, gate(s, gates, 0), activation(s, gates_of(s, gates, 2, 1)));
  states[1] = op_add(g, op_multiply(g, gate(s, gates, 1), states[1]), added);
  states[0] = op_multiply(g, gate(s, gates, 3), activation(s, states[1]));
}

static Node *step_gru(const CellSteps *s, Node *input, Node *h) {
  Graph *g = s->graph;
  Node *gates = op_add(g, gates_of(s, input, 0, 2), s->recur(s->context, h, 0, 2));
  Node *update = gate(s, gates, 0), *reset = gate(s, gates, 1);
  Node *remembered = s->cell == CELL_GRU ? s->recur(s->context, op_multiply(g, reset, h), 2, 1)
                                         : op_multiply(g, reset, s->recur(s->context, h, 2, 1));
  Node *candidate = activation(s, op_add(g, gates_of(s, input, 2, 1), remembered));
  return op_add(g, candidate, op_multiply(g, update, op_subtract(g, h, candidate)));
}

void op_cell_step(const CellSteps *steps, Node *input, Node **states) {
  if (steps->cell == CELL_LSTM) {
    step_lstm(steps, input, states);
  } else if (steps->cell == CELL_SIMPLE) {
    states[0] = activation(steps, op_add(steps->graph, input, steps->recur(steps->context, states[0], 0, 1)));
  } else {
    states[0] = step_gru(steps, input, states[0]);
  }
}
