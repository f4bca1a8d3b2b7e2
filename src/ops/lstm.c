// An LSTM as one op where that op can stand for it, and else step by step.
#include "ops/lstm.h"

#include <stdlib.h>

#include "ops/arithmetic.h"
#include "ops/unrolling.h"

static Node *clip(Graph *graph, Node *x, double bound) { return bound > 0 ? op_clamp(graph, x, -bound, bound) : x; }

static Node *round_state(const Lstm *lstm, Node *x, int state) {
  return x && lstm->round_state ? lstm->round_state(lstm->context, x, state) : x;
}

static bool has_norm(const Lstm *lstm) { return lstm->norm_scales[LSTM_FORGET_GATE] != NULL; }

static Node *gate(Graph *graph, const Lstm *lstm, Node *sums, int which, Node *cell) {
  const Size units = shape_last(&lstm->bias->shape) / LSTM_GATES;
  Node *x = op_slice(graph, sums, -1, which * units, units);
  if (lstm->peepholes[which]) x = op_add(graph, x, op_multiply(graph, cell, lstm->peepholes[which]));
  if (has_norm(lstm))
    x = op_add(graph, op_multiply(graph, op_normalize(graph, x, 1u << 1, lstm->norm_epsilon), lstm->norm_scales[which]),
               op_slice(graph, lstm->bias, 0, which * units, units));
  return op_activate(graph, which == LSTM_CANDIDATE ? lstm->activation : (Map){MAP_SIGMOID}, x);
}

static void step(Graph *graph, const Lstm *lstm, Node *input, Node **states) {
  Node *sums = op_add(graph, input, op_matmul(graph, states[0], lstm->recurrent_kernel)), *cell = states[1];
  Node *forget = gate(graph, lstm, sums, LSTM_FORGET_GATE, cell);
  Node *admit = lstm->couples_gates ? op_subtract(graph, op_real(graph, 1), forget)
                                    : gate(graph, lstm, sums, LSTM_INPUT_GATE, cell);
  cell = op_add(graph, op_multiply(graph, forget, cell),
                op_multiply(graph, admit, gate(graph, lstm, sums, LSTM_CANDIDATE, cell)));
  states[1] = cell = round_state(lstm, clip(graph, cell, lstm->cell_clip), 1);
  Node *h =
      op_multiply(graph, gate(graph, lstm, sums, LSTM_OUTPUT_GATE, cell), op_activate(graph, lstm->activation, cell));
  if (lstm->projection)
    h = clip(graph, op_dense(graph, h, lstm->projection, lstm->projection_bias), lstm->projection_clip);
  states[0] = round_state(lstm, h, 0);
}

static Node *unrolled(Graph *graph, const Lstm *lstm, Node *projected, Node **states) {
  const int64_t steps = projected->shape.dims[1];
  Node **rows = room_for_steps(steps);
  if (!rows) return NULL;
  for (int64_t i = 0; i < steps && states[0]; i++) {
    const int64_t t = lstm->reverse ? steps - 1 - i : i;
    step(graph, lstm, op_index(graph, projected, 1, t), states);
    rows[t] = states[0];
  }
  Node *result = op_stack(graph, rows, (int)steps, 1);
  free(rows);
  return result;
}

static Node *as_one_op(Graph *graph, const Lstm *lstm, Node *projected, Node **states) {
  const Size steps = projected->shape.dims[1];
  const RecurrentAttributes attributes = {CELL_LSTM, lstm->activation, {MAP_SIGMOID}, lstm->reverse};
  Node *inputs[] = {projected, lstm->recurrent_kernel, op_full(graph, KILN_FLOAT32, lstm->bias->shape, 0),
                    op_stack(graph, states, 2, 1), NULL};
  Node *rows = op_recurrent(graph, attributes, inputs);
  states[0] = op_index(graph, rows, 1, lstm->reverse ? 0 : -2);
  states[1] = op_index(graph, rows, 1, -1);
  return op_slice(graph, rows, 1, 0, steps);
}

Node *op_lstm(Graph *graph, const Lstm *lstm, Node *projected, Node **states) {
  if (!projected || !lstm->recurrent_kernel || !lstm->bias || !states[0] || !states[1]) return NULL;
  if (projected->shape.rank != 3 || states[0]->shape.rank != 2 || states[1]->shape.rank != 2)
    return fail_null(KILN_ERROR_SHAPE, "an LSTM takes a batch of sequences, and states with a row for each");
  if (!has_norm(lstm) && !(projected = op_add_bias(graph, projected, lstm->bias))) return NULL;
  bool is_plain =
      !has_norm(lstm) && !lstm->projection && !(lstm->cell_clip > 0) && !lstm->couples_gates && !lstm->round_state;
  for (int i = 0; i < LSTM_GATES; i++) is_plain &= !lstm->peepholes[i];
  return (is_plain ? as_one_op : unrolled)(graph, lstm, projected, states);
}
