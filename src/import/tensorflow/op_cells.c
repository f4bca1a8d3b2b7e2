// The fused recurrent cells of tf.contrib.rnn.
#include <stdlib.h>

#include "base/limits.h"
#include "import/tensorflow/op_table.h"

// In the ops' own order.
enum { LSTM_X, LSTM_CELL, LSTM_HIDDEN, LSTM_KERNEL, LSTM_PEEP_INPUT, LSTM_PEEP_FORGET, LSTM_PEEP_OUTPUT, LSTM_BIAS };
enum { GATE_INPUT, NEW_CELL, GATE_FORGET, GATE_OUTPUT, CANDIDATE, SQUASHED_CELL, NEW_HIDDEN, LSTM_RESULTS };
#define LSTM_RESULT_NAMES "i cs f o ci co h"

static Node *dense_of_pair(Graph *graph, Node *x, Node *hidden, Node *kernel, Node *bias) {
  return op_dense(graph, op_concat(graph, (Node *[]){x, hidden}, 2, -1), kernel, bias);
}

static Node *gate(const TfCall *call, Node *sum, Node *cell, Node *peephole) {
  Graph *graph = call->graph;
  if (tf_flag(call->node, "use_peephole", false)) sum = op_add(graph, sum, op_multiply(graph, cell, peephole));
  return op_unary(graph, MAP_SIGMOID, sum);
}

// The second version swaps the forget gate and the candidate, and has other defaults.
static void lstm_step(const TfCall *call, Node *const *in, Node *x, Node *cell, Node *hidden, Node **out) {
  Graph *graph = call->graph;
  const bool is_second = call->variant;
  const int64_t units = shape_last(&in[LSTM_CELL]->shape);
  const double clip = tf_real(call->node, "cell_clip", is_second ? 0 : 3);
  Node *sums = dense_of_pair(graph, x, hidden, in[LSTM_KERNEL], in[LSTM_BIAS]), *parts[4];
  for (int i = 0; i < 4; i++) parts[i] = op_slice(graph, sums, -1, i * units, units);
  Node *forget = op_offset(graph, parts[2 - is_second], tf_real(call->node, "forget_bias", !is_second));
  out[GATE_INPUT] = gate(call, parts[0], cell, in[LSTM_PEEP_INPUT]);
  out[GATE_FORGET] = gate(call, forget, cell, in[LSTM_PEEP_FORGET]);
  out[CANDIDATE] = op_unary(graph, MAP_TANH, parts[1 + is_second]);
  cell = op_add(graph, op_multiply(graph, out[CANDIDATE], out[GATE_INPUT]), op_multiply(graph, cell, out[GATE_FORGET]));
  out[NEW_CELL] = clip > 0 ? op_clamp(graph, cell, -clip, clip) : cell;
  out[GATE_OUTPUT] = gate(call, parts[3], out[NEW_CELL], in[LSTM_PEEP_OUTPUT]);
  out[SQUASHED_CELL] = op_unary(graph, MAP_TANH, out[NEW_CELL]);
  out[NEW_HIDDEN] = op_multiply(graph, out[SQUASHED_CELL], out[GATE_OUTPUT]);
}

static Node *lower_lstm_cell(TfCall *call) {
  TRY_OR_NULL(fixed_axis_size(call->in[LSTM_CELL], -1, &(int64_t){0}));
  if (!call->shared[call->result])
    lstm_step(call, call->in, call->in[LSTM_X], call->in[LSTM_CELL], call->in[LSTM_HIDDEN], call->shared);
  return call->shared[call->result];
}

// `steps[result * count + t]` receives each step's results.
static void run_lstm(TfCall *call, int64_t count, Node **steps) {
  Graph *graph = call->graph;
  Node *const *in = call->in + 1;
  Node *out[LSTM_RESULTS] = {[NEW_CELL] = in[LSTM_CELL], [NEW_HIDDEN] = in[LSTM_HIDDEN]};
  for (int64_t t = 0; t < count; t++) {
    lstm_step(call, in, op_index(graph, in[LSTM_X], 0, t), out[NEW_CELL], out[NEW_HIDDEN], out);
    for (int result = 0; result < LSTM_RESULTS; result++) steps[result * count + t] = out[result];
  }
  Node *has_run = op_append_axes(graph, op_binary(graph, MAP_LESS, op_iota(graph, count), call->in[0]), 3);
  for (int result = 0; result < LSTM_RESULTS; result++)
    call->shared[result] =
        op_select(graph, has_run, op_stack(graph, steps + result * count, (int)count, 0), op_real(graph, 0));
}

static Node *lower_lstm(TfCall *call) {
  if (call->shared[call->result]) return call->shared[call->result];
  int64_t count;
  TRY_OR_NULL(fixed_axis_size(call->in[1 + LSTM_CELL], -1, &(int64_t){0}));
  TRY_OR_NULL(fixed_axis_size(call->in[1 + LSTM_X], 0, &count));
  if (count > LIMIT_UNROLLED_STEPS)
    return fail_null(KILN_ERROR_LIMIT, "it has more steps than the limit of %d", LIMIT_UNROLLED_STEPS);
  Node **steps = HEAP_NEW(Node *, LSTM_RESULTS * count);
  if (steps) run_lstm(call, count, steps);
  free(steps);
  return call->shared[call->result];
}

static Node *lower_gru_cell(TfCall *call) {
  enum { X, HIDDEN, GATES_KERNEL, CANDIDATE_KERNEL, GATES_BIAS, CANDIDATE_BIAS };
  Graph *graph = call->graph;
  Node **in = call->in, **out = call->shared;
  if (out[call->result]) return out[call->result];
  int64_t units;
  TRY_OR_NULL(fixed_axis_size(in[HIDDEN], -1, &units));
  Node *gates = op_unary(graph, MAP_SIGMOID, dense_of_pair(graph, in[X], in[HIDDEN], in[GATES_KERNEL], in[GATES_BIAS]));
  Node *reset = out[0] = op_slice(graph, gates, -1, 0, units),
       *update = out[1] = op_slice(graph, gates, -1, units, units);
  out[2] = op_unary(
      graph, MAP_TANH,
      dense_of_pair(graph, in[X], op_multiply(graph, in[HIDDEN], reset), in[CANDIDATE_KERNEL], in[CANDIDATE_BIAS]));
  out[3] = op_add(graph, op_multiply(graph, update, op_subtract(graph, in[HIDDEN], out[2])), out[2]);
  return out[call->result];
}

const TfOp tf_cell_ops[] = {
    {"LSTMBlockCell", 8, lower_lstm_cell, false, LSTM_RESULT_NAMES},
    {"BlockLSTM", 9, lower_lstm, false, LSTM_RESULT_NAMES},
    {"BlockLSTMV2", 9, lower_lstm, true, LSTM_RESULT_NAMES},
    {"GRUBlockCell", 6, lower_gru_cell, .results = "r u c h"},
    {0},
};
