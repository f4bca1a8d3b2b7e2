// The fused recurrent ops. Their kernels have a row for each unit, and their states are variable tensors.
#include "import/tflite/evaluator.h"
#include "ops/lstm.h"

enum { ABSENT = -1 };

// Where an op keeps the operands of one direction.
typedef struct Direction {
  int weights, states;     // the first of each
  int norms, aux_weights;  // or ABSENT
  bool reverse;
} Direction;

// The fields of an op's options, and its operands. An op that takes a single step has no axis of time.
typedef struct Layout {
  int activation, time_major, merge_outputs;  // or ABSENT
  bool is_time_major_by_default;
  int aux_input;
  int direction_count;
  Direction directions[2];
} Layout;

static Node *required(const LiteCall *call, int input) {
  return call->in[input] ? call->in[input] : fail_null(KILN_ERROR_FORMAT, "it lacks its input number %d", input);
}

static Node *kernel_at(const LiteCall *call, int input) {
  return op_move_axis(call->graph, required(call, input), 0, -1);
}

// A state that --set has pinned serves for every sample of the batch.
static Node *state_at(const LiteCall *call, int input, const Node *sequences) {
  Node *state = required(call, input);
  if (!state || !sequences) return NULL;
  Shape shape = SHAPE(1, shape_last(&state->shape));
  shape_set(&shape, 0, shape_dim(&sequences->shape, 0));
  double value;
  if (is_uniform(state, &value)) return op_full(call->graph, KILN_FLOAT32, shape, value);
  return shape.batched ? (fail_needs_fixed_batch("recurrent state"), NULL) : op_reshape(call->graph, state, shape);
}

// ---- LSTM

enum { INPUT_KERNELS = 0, RECURRENT_KERNELS = 4, PEEPHOLES = 8, BIASES = 11, PROJECTION = 15, PROJECTION_BIAS };

// Puts the four gates' operands side by side. Where the input gate has none, the forget gate's fill its place.
static Node *join_gates(const LiteCall *call, int first) {
  Node *parts[LSTM_GATES];
  for (int i = 0; i < LSTM_GATES; i++)
    parts[i] = kernel_at(call, first + (i || call->in[first] ? i : LSTM_FORGET_GATE));
  return op_concat(call->graph, parts, LSTM_GATES, -1);
}

typedef struct States {
  const LiteCall *call;
  int first;
} States;

static Node *round_state(void *context, Node *x, int state) {
  const States *states = context;
  const LiteCall *call = states->call;
  return lite_round_to(call->model, call->graph, call->operation->inputs.items[states->first + state], x);
}

static Node *run_lstm(const LiteCall *call, const Direction *at, Map activation, Node *x, Node *aux) {
  enum { CELL_CLIP = 1, PROJECTION_CLIP };
  Graph *graph = call->graph;
  Node *const *own = call->in + at->weights;
  Node *states[] = {state_at(call, at->states, x), state_at(call, at->states + 1, x)};
  if (!states[0] || !states[1]) return NULL;
  Lstm lstm = {
      .recurrent_kernel = join_gates(call, at->weights + RECURRENT_KERNELS),
      .bias = join_gates(call, at->weights + BIASES),
      .peepholes = {own[PEEPHOLES], own[PEEPHOLES + 1], NULL, own[PEEPHOLES + 2]},
      .projection_bias = own[PROJECTION_BIAS],
      .norm_epsilon = 1e-8,
      .cell_clip = flat_float(call->options, CELL_CLIP),
      .projection_clip = flat_float(call->options, PROJECTION_CLIP),
      .activation = activation,
      .couples_gates = !own[INPUT_KERNELS],
      .reverse = at->reverse,
      .round_state = lite_is_quantized(call->operation->inputs.items[at->states]) ? round_state : NULL,
      .context = &(States){call, at->states},
  };
  if (own[PROJECTION] && !(lstm.projection = kernel_at(call, at->weights + PROJECTION))) return NULL;
  for (int i = lstm.couples_gates; at->norms != ABSENT && call->in[at->norms + LSTM_FORGET_GATE] && i < LSTM_GATES; i++)
    if (!(lstm.norm_scales[i] = required(call, at->norms + i))) return NULL;
  Node *projected = op_matmul(graph, x, join_gates(call, at->weights + INPUT_KERNELS));
  if (aux) projected = op_add(graph, projected, op_matmul(graph, aux, join_gates(call, at->aux_weights)));
  Node *y = op_lstm(graph, &lstm, projected, states);
  for (int i = 0; y && i < 2; i++) TRY_OR_NULL(lite_update_variable(call, at->states + i, states[i]));
  return y;
}

// ---- The simple cell

static Node *run_simple(const LiteCall *call, const Direction *at, Map activation, Node *x, Node *aux) {
  enum { INPUT_KERNEL, OWN_KERNEL, BIAS };
  Graph *graph = call->graph;
  Node *bias = required(call, at->weights + BIAS);
  if (!bias) return NULL;
  Node *projected = op_dense(graph, x, kernel_at(call, at->weights + INPUT_KERNEL), bias);
  if (aux) projected = op_add(graph, projected, op_matmul(graph, aux, kernel_at(call, at->aux_weights)));
  Node *inputs[] = {projected, kernel_at(call, at->weights + OWN_KERNEL), op_full(graph, KILN_FLOAT32, bias->shape, 0),
                    op_expand_dims(graph, state_at(call, at->states, x), 1), NULL};
  Node *y = op_recurrent(graph, (RecurrentAttributes){CELL_SIMPLE, activation, {MAP_SIGMOID}, at->reverse}, inputs);
  TRY_OR_NULL(lite_update_variable(call, at->states, op_index(graph, y, 1, at->reverse ? 0 : -1)));
  return y;
}

// ---- Either, in one direction or two

enum { ONE_LSTM_STEP, FORWARD_LSTM, TWO_WAY_LSTM, ONE_SIMPLE_STEP, FORWARD_SIMPLE, TWO_WAY_SIMPLE };

static const Layout layouts[] = {
    [ONE_LSTM_STEP] = {0, ABSENT, ABSENT, false, ABSENT, 1, {{1, 18, 20, ABSENT}}},
    [FORWARD_LSTM] = {0, 3, ABSENT, false, ABSENT, 1, {{1, 18, 20, ABSENT}}},
    [TWO_WAY_LSTM] = {0, 4, 3, true, 39, 2, {{1, 35, ABSENT, 40}, {18, 37, ABSENT, 44, true}}},
    [ONE_SIMPLE_STEP] = {0, ABSENT, ABSENT, false, ABSENT, 1, {{1, 4, ABSENT, ABSENT}}},
    [FORWARD_SIMPLE] = {1, 0, ABSENT, false, ABSENT, 1, {{1, 4, ABSENT, ABSENT}}},
    [TWO_WAY_SIMPLE] = {1, 0, 2, false, 9, 2, {{1, 4, ABSENT, 10}, {5, 8, ABSENT, 11, true}}},
};

static bool is_time_major(const LiteCall *call, const Layout *layout) {
  return layout->time_major != ABSENT && flat_flag(call->options, layout->time_major, layout->is_time_major_by_default);
}

static Node *as_sequences(const LiteCall *call, const Layout *layout, Node *x) {
  TRY_OR_NULL(lite_check_rank(x, layout->time_major == ABSENT ? 2 : 3));
  if (layout->time_major == ABSENT) return op_expand_dims(call->graph, x, 1);
  return is_time_major(call, layout) ? op_move_axis(call->graph, x, 0, 1) : x;
}

static Node *from_sequences(const LiteCall *call, const Layout *layout, Node *y) {
  if (layout->time_major == ABSENT) return op_squeeze(call->graph, y, 1);
  return is_time_major(call, layout) ? op_move_axis(call->graph, y, 0, 1) : y;
}

// A second input with weights of its own feeds both directions. One without is the backward direction's only input.
static Node *lower_recurrence(LiteCall *call) {
  const Layout *layout = &layouts[call->variant];
  const bool is_lstm = call->variant <= TWO_WAY_LSTM;
  Map activation;
  TRY_OR_NULL(lite_activation_map(flat_integer(call->options, layout->activation, KILN_INT8, 0), &activation));
  Node *x = as_sequences(call, layout, call->in[0]),
       *aux = layout->aux_input == ABSENT ? NULL : call->in[layout->aux_input];
  if (!x || (aux && !(aux = as_sequences(call, layout, aux)))) return NULL;
  for (int i = 0; i < layout->direction_count; i++) {
    const Direction *at = &layout->directions[i];
    const bool adds_aux = aux && call->in[at->aux_weights + is_lstm];
    Node *own = aux && !adds_aux && at->reverse ? aux : x;
    call->out[i] = from_sequences(call, layout,
                                  (is_lstm ? run_lstm : run_simple)(call, at, activation, own, adds_aux ? aux : NULL));
    if (!call->out[i]) return NULL;
  }
  const bool merges = layout->merge_outputs != ABSENT && flat_flag(call->options, layout->merge_outputs, false);
  return merges ? op_concat(call->graph, call->out, 2, -1) : call->out[0];
}

static Node *lower_lstm_step(LiteCall *call) {
  enum { KERNEL_TYPE = 3 };
  if (flat_integer(call->options, KERNEL_TYPE, KILN_INT8, 0) == 0) return lower_recurrence(call);
  return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln has this op's full kernel, and not its basic one");
}

static Node *lower_lstm_sequence(LiteCall *call) {
  enum { HAS_DIAGONAL_KERNELS = 5 };
  if (!flat_flag(call->options, HAS_DIAGONAL_KERNELS, false)) return lower_recurrence(call);
  return fail_null(KILN_ERROR_UNSUPPORTED, "its recurrent kernels are diagonal, which Kiln does not have");
}

// Each filter keeps its last few responses, and weighs them. A unit is the sum of `rank` neighbouring filters.
static Node *lower_svdf(LiteCall *call) {
  enum { X, FEATURE_KERNEL, TIME_KERNEL, BIAS, MEMORY };
  enum { RANK };
  Graph *graph = call->graph;
  TRY_OR_NULL(lite_check_rank(call->in[X], 2));
  TRY_OR_NULL(lite_check_rank(call->in[TIME_KERNEL], 2));
  const int64_t rank = flat_integer(call->options, RANK, KILN_INT32, 0);
  const Size filters = call->in[TIME_KERNEL]->shape.dims[0], kept = call->in[TIME_KERNEL]->shape.dims[1];
  if (rank < 1 || filters % rank) return fail_null(KILN_ERROR_FORMAT, "its rank does not divide its filters");
  Node *memory = op_reshape(graph, state_at(call, MEMORY, call->in[X]), SHAPE(-1, filters, kept));
  if (!memory) return NULL;
  Node *newest =
      round_state(&(States){call, MEMORY}, op_matmul(graph, call->in[X], kernel_at(call, FEATURE_KERNEL)), 0);
  memory =
      op_concat(graph, (Node *[]){op_slice(graph, memory, 2, 1, kept - 1), op_expand_dims(graph, newest, 2)}, 2, 2);
  TRY_OR_NULL(lite_update_variable(call, MEMORY, memory));
  Node *terms =
      op_reshape(graph, op_multiply(graph, memory, call->in[TIME_KERNEL]), SHAPE(-1, filters / rank, rank * kept));
  Node *y = op_reduce_axis(graph, REDUCE_SUM, terms, 2, false);
  return call->in[BIAS] ? op_add(graph, y, call->in[BIAS]) : y;
}

const LiteOp lite_recurrent_ops[] = {
    {"LSTM", 1, lower_lstm_step, ONE_LSTM_STEP},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 1, lower_lstm_sequence, FORWARD_LSTM},
    {"BIDIRECTIONAL_SEQUENCE_LSTM", 1, lower_recurrence, TWO_WAY_LSTM},
    {"RNN", 5, lower_recurrence, ONE_SIMPLE_STEP},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", 5, lower_recurrence, FORWARD_SIMPLE},
    {"BIDIRECTIONAL_SEQUENCE_RNN", 9, lower_recurrence, TWO_WAY_SIMPLE},
    {"SVDF", 3, lower_svdf, LITE_FUSES(1)},
    {0},
};
