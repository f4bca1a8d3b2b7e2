// RNN, GRU and LSTM. Each direction is one OP_RECURRENT, or is unrolled where it has an option that the op lacks.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/onnx/ops/lowering.h"
#include "ops/cells.h"
#include "ops/unrolling.h"

enum { IN_X, IN_W, IN_R, IN_B, IN_LENGTHS, IN_H, IN_C, IN_PEEPHOLES };
enum { OF_GATES, OF_CANDIDATE, OF_CELL, MOST_ACTIVATIONS };
enum { FORWARD, REVERSE, BOTH };

// One direction, with its gates in Kiln's order.
typedef struct Direction {
  Graph *graph;
  Cell cell;
  int64_t units;
  bool reverse;
  OnnxActivation activations[MOST_ACTIVATIONS];
  double clip;      // of every activation's operand but the cell's
  bool couples;     // an LSTM forgets as much as it takes in
  Node *peepholes;  // [3, units] for the input, output and forget gates, or NULL
  Node *inputs[RECURRENT_MASK + 1];
} Direction;

// ---- Step by step

static Node *recur(void *context, Node *h, int64_t first_gate, int64_t gates) {
  const Direction *d = context;
  Graph *g = d->graph;
  return op_dense(g, h, op_slice(g, d->inputs[RECURRENT_KERNEL], 1, first_gate * d->units, gates * d->units),
                  op_slice(g, d->inputs[RECURRENT_BIAS], 0, first_gate * d->units, gates * d->units));
}

static Node *activate(void *context, Node *x, bool is_gate) {
  const Direction *d = context;
  return onnx_activate(d->graph, d->activations[is_gate ? OF_GATES : OF_CANDIDATE],
                       op_clamp(d->graph, x, -d->clip, d->clip));
}

static Node *lstm_gate(Direction *d, Node *gates, int64_t gate, int64_t peephole, Node *c) {
  Graph *g = d->graph;
  Node *x = op_slice(g, gates, -1, gate * d->units, d->units);
  return activate(d, d->peepholes ? op_add(g, x, op_multiply(g, op_index(g, d->peepholes, 0, peephole), c)) : x, true);
}

static void step_lstm(Direction *d, Node *input, Node **states) {
  Graph *g = d->graph;
  Node *gates = op_add(g, input, recur(d, states[0], 0, 4));
  Node *taken = lstm_gate(d, gates, 0, 0, states[1]);
  Node *kept = d->couples ? op_subtract(g, op_real(g, 1), taken) : lstm_gate(d, gates, 1, 2, states[1]);
  Node *candidate = activate(d, op_slice(g, gates, -1, 2 * d->units, d->units), false);
  states[1] = op_add(g, op_multiply(g, kept, states[1]), op_multiply(g, taken, candidate));
  states[0] =
      op_multiply(g, lstm_gate(d, gates, 3, 1, states[1]), onnx_activate(g, d->activations[OF_CELL], states[1]));
}

static void step(void *context, Node *input, Node **states) {
  Direction *d = context;
  if (d->cell == CELL_LSTM)
    step_lstm(d, input, states);
  else
    op_cell_step(&(CellSteps){d->graph, d->cell, d->units, recur, activate, d}, input, states);
}

// Gives the result as OP_RECURRENT does.
static Node *run_direction(Direction *d) {
  RecurrentAttributes attributes = {d->cell, .reverse = d->reverse};
  Map of_cell;
  const bool op_takes = !d->peepholes && !d->couples && d->clip == INFINITY &&
                        onnx_activation_as_map(d->activations[OF_GATES], &attributes.gate) &&
                        onnx_activation_as_map(d->activations[OF_CANDIDATE], &attributes.activation) &&
                        onnx_activation_as_map(d->activations[OF_CELL], &of_cell) &&
                        of_cell.function == attributes.activation.function && of_cell.a == attributes.activation.a &&
                        of_cell.b == attributes.activation.b;
  return op_takes ? op_recurrent(d->graph, attributes, d->inputs)
                  : op_unroll_steps(d->graph, attributes, d->inputs, step, d);
}

// ---- Reading the node

static kiln_status read_activations(OnnxCall *call, Cell cell, int count, Direction *directions) {
  enum { ROOM = 2 * MOST_ACTIVATIONS };
  const int each = cell == CELL_LSTM ? 3 : cell == CELL_SIMPLE ? 1 : 2;
  Span names[ROOM];
  double alphas[ROOM + 1], betas[ROOM + 1];
  const double *alpha = alphas, *beta = betas;
  alphas[attr_reals(call, "activation_alpha", alphas, ROOM)] = NAN;
  betas[attr_reals(call, "activation_beta", betas, ROOM)] = NAN;
  const int given = attr_texts(call, "activations", names, ROOM);
  if (given && given < each * count) return fail(KILN_ERROR_FORMAT, "it needs %d activations", each * count);
  for (int d = 0; d < count; d++) {
    OnnxActivation *activations = directions[d].activations;
    for (int i = 0; i < each; i++) {
      const char *usual = i == 0 && each > 1 ? "Sigmoid" : "Tanh";
      TRY(onnx_find_activation(given ? names[d * each + i] : (Span){(const uint8_t *)usual, strlen(usual)}, &alpha,
                               &beta, &activations[i]));
    }
    for (int i = each; i < MOST_ACTIVATIONS; i++) activations[i] = activations[i - 1];
  }
  return KILN_OK;
}

// ONNX has an LSTM's gates in the order input, output, forget, candidate, along the first axis.
static Node *in_gate_order(const Direction *d, Node *weights) {
  static const int64_t order[] = {0, 2, 3, 1};
  Graph *g = d->graph;
  if (d->cell != CELL_LSTM) return weights;
  return op_merge_axes(g, op_gather(g, op_split_axis(g, weights, 0, 4, true), op_integers(g, order, 4), 0, 0), 0, 2);
}

// Exporters spell out the defaults, a state of zeros and the whole length for every sequence, as broadcasts.
static bool is_everywhere(SizeTable *sizes, const Node *x, Size value) {
  double known;
  while (x->op == OP_BROADCAST || x->op == OP_RESHAPE || x->op == OP_TRANSPOSE || x->op == OP_SLICE ||
         (x->op == OP_CAST && node_is_integer(x) && type_size(x->type) >= sizeof(int32_t) &&
          node_is_integer(x->inputs[0])) ||
         (x->op == OP_CONCAT && x->input_count == 2 && x->inputs[0] == x->inputs[1]))
    x = x->inputs[0];
  if (x->op == OP_SIZES) return node_elements(x) == 1 && x->sizes[0] == value;
  return is_uniform(x, &known) && size_number(sizes, known) == value;
}

// `x` is [n, steps, features], and the file's first states are [directions, n, units] or, if `batch_first`, the other
// way round.
static kiln_status read_operands(const OnnxCall *call, Node *x, Node *const weights[2], int index, bool batch_first,
                                 Direction *d) {
  Graph *g = d->graph;
  Node *const *in = call->in, *matrices[2], *biases[2], *states[2];
  const int64_t width = cell_gates(d->cell) * d->units;
  Node *zeros = op_full(g, x->type, (Shape){2, x->shape.batched & 1, {x->shape.dims[0], d->units}}, 0);
  for (int i = 0; i < 2; i++) {
    matrices[i] = op_move_axis(g, in_gate_order(d, op_index(g, weights[i], 0, index)), 0, 1);
    biases[i] = in[IN_B] ? in_gate_order(d, op_slice(g, op_index(g, in[IN_B], 0, index), 0, i * width, width))
                         : op_full(g, KILN_FLOAT32, SHAPE(width), 0);
    Node *given = in[IN_H + i] && !is_everywhere(g->sizes, in[IN_H + i], 0) ? in[IN_H + i] : NULL;
    states[i] = given ? op_index(g, given, batch_first, index) : zeros;
  }
  // Only a GRU that resets after its product needs the two biases apart.
  if (d->cell != CELL_GRU_RESET_AFTER) {
    biases[0] = op_add(g, biases[0], biases[1]);
    biases[1] = op_full(g, KILN_FLOAT32, SHAPE(width), 0);
  }
  d->inputs[RECURRENT_PROJECTED] = op_add_bias(g, op_matmul(g, x, matrices[0]), biases[0]);
  d->inputs[RECURRENT_KERNEL] = matrices[1];
  d->inputs[RECURRENT_BIAS] = biases[1];
  d->inputs[RECURRENT_STATE] = op_stack(g, states, cell_states(d->cell), 1);
  for (int i = 0; i < RECURRENT_MASK; i++)
    if (!d->inputs[i]) return error_status();
  if (!in[IN_PEEPHOLES] || is_everywhere(g->sizes, in[IN_PEEPHOLES], 0)) return KILN_OK;
  d->peepholes = op_reshape(g, op_index(g, in[IN_PEEPHOLES], 0, index), SHAPE(3, d->units));
  return d->peepholes ? KILN_OK : error_status();
}

static kiln_status read_mask(const OnnxCall *call, Size steps, Node **mask) {
  Graph *g = call->graph;
  Node *lengths = call->in[IN_LENGTHS];
  *mask = NULL;
  if (!lengths || is_everywhere(g->sizes, lengths, steps)) return KILN_OK;
  lengths = op_checked_indices(g, lengths, 0, op_size(g, size_add(g->sizes, steps, 1)), call->scope->only_if);
  *mask = op_binary(g, MAP_LESS, op_iota(g, steps), op_expand_dims(g, lengths, 1));
  return *mask ? KILN_OK : error_status();
}

static Node *run_directions(OnnxCall *call, Cell cell, Node *kernel, Node *recurrent_kernel) {
  Graph *g = call->graph;
  const bool batch_first = attr_int(call, "layout", 0);
  int way;
  int64_t units;
  Size steps;
  Node *mask, *x = batch_first ? call->in[IN_X] : op_move_axis(g, call->in[IN_X], 0, 1);
  TRY_OR_NULL(attr_choice(call, "direction", (const char *const[]){"forward", "reverse", "bidirectional", NULL}, &way));
  TRY_OR_NULL(require_rank(x, 3, 3));
  TRY_OR_NULL(require_rank(kernel, 3, 3));
  TRY_OR_NULL(require_rank(recurrent_kernel, 3, 3));
  TRY_OR_NULL(fixed_axis_size(recurrent_kernel, 2, &units));
  TRY_OR_NULL(axis_size(x, 1, &steps));
  TRY_OR_NULL(read_mask(call, steps, &mask));
  const int count = way == BOTH ? 2 : 1;
  Direction directions[2];
  for (int i = 0; i < count; i++)
    directions[i] = (Direction){g,
                                cell,
                                units,
                                way == REVERSE || i == 1,
                                .clip = attr_real(call, "clip", INFINITY),
                                .couples = attr_int(call, "input_forget", 0),
                                .inputs[RECURRENT_MASK] = mask};
  TRY_OR_NULL(read_activations(call, cell, count, directions));

  Node *sequences[2], *states[2][2];
  for (int i = 0; i < count; i++) {
    TRY_OR_NULL(read_operands(call, x, (Node *[]){kernel, recurrent_kernel}, i, batch_first, &directions[i]));
    Node *rows = run_direction(&directions[i]), *all = op_slice(g, rows, 1, 0, steps);
    sequences[i] = mask ? op_select(g, op_expand_dims(g, mask, -1), all, op_real(g, 0)) : all;
    states[0][i] = op_index(g, all, 1, directions[i].reverse ? 0 : -1);
    states[1][i] = op_index(g, rows, 1, -1);
  }
  for (int s = 0; s < cell_states(cell); s++)
    TRY_OR_NULL(onnx_give(call, 1 + s, op_stack(g, states[s], count, batch_first)));
  Node *y = op_stack(g, sequences, count, 2);
  return batch_first ? y : op_move_axis(g, y, 0, 2);
}

static Node *lower_recurrent(OnnxCall *call) {
  const Cell cell = attr_int(call, "linear_before_reset", 0) ? CELL_GRU_RESET_AFTER : (Cell)call->variant;
  return run_directions(call, cell, call->in[IN_W], call->in[IN_R]);
}

#define SHARED_ATTRIBUTES "activation_alpha activation_beta activations clip direction hidden_size layout"

const OnnxOp onnx_recurrent_ops[] = {
    {"RNN", 7, 3, 6, lower_recurrent, SHARED_ATTRIBUTES, CELL_SIMPLE},
    {"GRU", 7, 3, 6, lower_recurrent, SHARED_ATTRIBUTES " linear_before_reset", CELL_GRU},
    {"LSTM", 7, 3, 8, lower_recurrent, SHARED_ATTRIBUTES " input_forget", CELL_LSTM},
    {0}};
