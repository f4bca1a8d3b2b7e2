// cuDNN's recurrent layers, as Keras writes them: one layer in one direction, with all its weights in one vector.
#include "import/tensorflow/op_table.h"

enum { IN_X, IN_HIDDEN, IN_CELL, IN_WEIGHTS, IN_LENGTHS };
enum { OUT_SEQUENCE, OUT_HIDDEN, OUT_CELL };

#define WAY_OUT \
  "; load the weights into the matching plain layers or cells, such as Keras's LSTM and GRU, and save that model"

typedef struct CudnnLayer {
  Cell cell;
  int time_axis;  // of the input and the result; the states have their layers there
  Size steps;
  int64_t depth, units;
} CudnnLayer;

static kiln_status read_layer(const TfCall *call, CudnnLayer *layer) {
  const TfNode *node = call->node;
  const Node *x = call->in[IN_X], *hidden = call->in[IN_HIDDEN];
  int is_gru;
  if (tf_choice(node, "rnn_mode", "lstm gru", &is_gru) != KILN_OK ||
      tf_choice(node, "input_mode", "linear_input", &(int){0}) != KILN_OK ||
      tf_choice(node, "direction", "unidirectional", &(int){0}) != KILN_OK || tf_integer(node, "num_proj", 0) ||
      tf_real(node, "dropout", 0) != 0)
    return fail(KILN_ERROR_UNSUPPORTED,
                "Kiln has it only as an LSTM or GRU in one direction, with no projection or dropout" WAY_OUT);
  *layer = (CudnnLayer){is_gru ? CELL_GRU_RESET_AFTER : CELL_LSTM, !tf_flag(node, "time_major", true)};
  TRY(require_rank(x, 3, 3));
  TRY(require_rank(hidden, 3, 3));
  TRY(axis_size(x, layer->time_axis, &layer->steps));
  TRY(fixed_axis_size(x, 2, &layer->depth));
  TRY(fixed_axis_size(hidden, 2, &layer->units));
  if (hidden->shape.dims[layer->time_axis] != 1)
    return fail(KILN_ERROR_UNSUPPORTED, "Kiln has it only with one layer" WAY_OUT);
  const int64_t given = node_elements(call->in[IN_WEIGHTS]), gates = cell_gates(layer->cell);
  if (given % gates || given / gates != layer->units * (layer->depth + layer->units + 2))
    return fail(KILN_ERROR_SHAPE, "its %lld weights do not fit %lld units on %lld features", (long long)given,
                (long long)layer->units, (long long)layer->depth);
  return KILN_OK;
}

// Takes the next [gates, units, depth] from the vector, as [depth, gates * units]. A GRU has its reset gate first
// there.
static Node *take_weights(const TfCall *call, const CudnnLayer *layer, int64_t depth, int64_t *start) {
  Graph *graph = call->graph;
  const int64_t gates = cell_gates(layer->cell), count = gates * layer->units * depth;
  Node *part = op_slice(graph, op_reshape(graph, call->in[IN_WEIGHTS], SHAPE(-1)), 0, *start, count);
  *start += count;
  part = op_reshape(graph, part, SHAPE(gates, layer->units, depth));
  if (layer->cell != CELL_LSTM) part = op_gather(graph, part, op_integers(graph, (const int64_t[]){1, 0, 2}, 3), 0, 0);
  return op_move_axis(graph, op_merge_axes(graph, part, 0, 2), 0, 1);
}

static Node *run_layer(const TfCall *call, const CudnnLayer *layer, Node *mask) {
  Graph *graph = call->graph;
  int64_t start = 0;
  Node *kernel = take_weights(call, layer, layer->depth, &start);
  Node *recurrent_kernel = take_weights(call, layer, layer->units, &start);
  Node *bias = take_weights(call, layer, 1, &start);
  Node *recurrent_bias = op_squeeze(graph, take_weights(call, layer, 1, &start), 0);
  Node *states = op_concat(graph, call->in + IN_HIDDEN, cell_states(layer->cell), layer->time_axis);
  Node *x = op_move_axis(graph, call->in[IN_X], layer->time_axis, 1);
  Node *const inputs[] = {[RECURRENT_PROJECTED] = op_add(graph, op_matmul(graph, x, kernel), bias),
                          [RECURRENT_KERNEL] = recurrent_kernel,
                          [RECURRENT_BIAS] = recurrent_bias,
                          [RECURRENT_STATE] = op_move_axis(graph, states, layer->time_axis, 1),
                          [RECURRENT_MASK] = mask};
  return op_recurrent(graph, (RecurrentAttributes){layer->cell, {MAP_TANH}, {MAP_SIGMOID}}, inputs);
}

// Keras gives the lengths even when every sequence is whole.
static bool all_are_whole(const Node *lengths, Size steps) {
  double length;
  while (lengths->op == OP_BROADCAST) lengths = lengths->inputs[0];
  if (lengths->op == OP_SIZES) return node_elements(lengths) == 1 && lengths->sizes[0] == steps;
  return !size_is_free(steps) && is_uniform(lengths, &length) && length == (double)steps;
}

// The variant is whether it has lengths, past which a sequence is zeros.
static Node *lower_cudnn(TfCall *call) {
  Graph *graph = call->graph;
  CudnnLayer layer;
  TRY_OR_NULL(read_layer(call, &layer));
  if (call->result >= 1 + cell_states(layer.cell))
    return fail_null(KILN_ERROR_UNSUPPORTED, "its result number %d holds nothing for inference", call->result);
  Node **rows = &call->shared[0], **mask = &call->shared[1];
  if (!*mask && call->variant && !all_are_whole(call->in[IN_LENGTHS], layer.steps)) {
    *mask = op_binary(graph, MAP_LESS, op_iota(graph, layer.steps), op_expand_dims(graph, call->in[IN_LENGTHS], 1));
    if (!*mask) return NULL;
  }
  if (!*rows) *rows = run_layer(call, &layer, *mask);
  Node *result =
      call->result == OUT_SEQUENCE
          ? op_slice(graph, *rows, 1, 0, layer.steps)
          : op_slice(graph, *rows, 1, size_subtract(graph->sizes, layer.steps, call->result == OUT_HIDDEN), 1);
  if (*mask && call->result == OUT_SEQUENCE)
    result = op_select(graph, op_expand_dims(graph, *mask, 2), result, op_real(graph, 0));
  return op_move_axis(graph, result, 1, layer.time_axis);
}

#define RESULTS "output output_h output_c reserve_space"

const TfOp tf_cudnn_ops[] = {
    {"CudnnRNN", 4, lower_cudnn, false, RESULTS},
    {"CudnnRNNV2", 4, lower_cudnn, false, RESULTS " host_reserved"},
    {"CudnnRNNV3", 5, lower_cudnn, true, RESULTS " host_reserved"},
    {0},
};
