// Recurrent layers: their layouts, initial states, masks and results, around the cells of cells.c.
#include <string.h>

#include "base/callbacks.h"
#include "import/keras/layers/recurrence.h"

#define LAYER_OPTIONS                                                                                     \
  "return_sequences return_state go_backwards stateful unroll time_major zero_output_for_mask use_cudnn " \
  "num_constants "
#define CELL_OPTIONS \
  "units activation recurrent_activation use_bias unit_forget_bias reset_after implementation consume_less "

static Node *build_recurrent(LayerCall *call);
static Node *build_cell(LayerCall *call);

bool is_recurrent(const KerasLayer *layer) { return layer->kind && layer->kind->build == build_recurrent; }

int recurrent_time_axis(const KerasLayer *layer) { return option_flag(layer, "time_major", false) ? 0 : 1; }

// Keras 3.16.0 drops the mask here, so that is how its models were trained.
void pass_on_sequence_mask(LayerCall *call, Node *mask) {
  const Dialect *dialect = call->layer->dialect;
  if (mask && dialect->guessed && dialect->major == 3)
    report(call->session->importer->options->callbacks, KILN_LOG_WARNING,
           "layer %s passes its mask on, as in every Keras but 3.16.0; JSON has no version, so if that one saved the "
           "model, give its .keras file",
           call->name);
  call->mask = dialect_is_3_16_0(dialect) ? NULL : mask;
}

// An RNN has a cell or a stack of them; any other recurrent layer is its own.
static const KerasLayer *cell_at(const KerasLayer *layer, size_t index) {
  const KerasLayer *cell = layer_part(layer, "cell");
  if (cell && layer_part(cell, "cells")) return index < cell->part_count ? cell->parts[index] : NULL;
  return index ? NULL : cell ? cell : layer;
}

size_t recurrent_state_count(const KerasLayer *layer) {
  size_t count = 0;
  for (size_t i = 0; cell_at(layer, i); i++) count += cell_state_count(cell_at(layer, i));
  return count;
}

// Keras 2 lists the initial states after the sequence, and Keras 3 passes them as an argument.
static const KerasTensor *given_states(const LayerCall *call, size_t *count) {
  const Argument *argument = call_argument(call, "initial_state");
  *count = argument ? argument->tensor_count : call->input_count - 1;
  return argument ? call->tensors + argument->first_tensor : call->inputs + 1;
}

static Node *move_channels(Graph *g, const KerasLayer *layer, Node *x, int64_t from, int64_t to) {
  return is_channels_first(layer) ? op_move_axis(g, x, from, to) : x;
}

static kiln_status read_states(LayerCall *call, const KerasLayer *layer, size_t first, Recurrence *result) {
  size_t count;
  const KerasTensor *given = given_states(call, &count);
  result->state_count = recurrent_state_count(layer);
  if (!(result->states = ARENA_NEW(&call->session->arena, Node *, result->state_count))) return error_status();
  if (!count) return KILN_OK;
  if (count < first + result->state_count)
    return fail(KILN_ERROR_FORMAT, "it is given %zu initial states, which is too few", count);
  if (option_flag(layer, "stateful", false) && layer->dialect->major < 3)
    return fail(KILN_ERROR_UNSUPPORTED,
                "it is stateful and also given a state, and releases of Keras 2 differ over which counts");
  for (size_t i = 0; i < result->state_count; i++)
    if (!(result->states[i] =
              move_channels(call->graph, layer, op_cast(call->graph, given[first + i].node, KILN_FLOAT32), 1, -1)))
      return error_status();
  return KILN_OK;
}

static kiln_status run_cells(LayerCall *call, const KerasLayer *layer, Pass *pass) {
  const KerasLayer *owner = call->layer, *cell;
  kiln_status status = KILN_OK;
  for (size_t i = 0; status == KILN_OK && (cell = cell_at(layer, i)); i++) {
    if (!cell->kind || cell->kind->count_weights != count_cell_weights)
      return fail(KILN_ERROR_UNSUPPORTED, "%s is not a cell that Kiln knows", cell->class_name);
    call->layer = cell;
    status = cell_run(call, pass);
    call->layer = owner;
    pass->states += cell_state_count(cell);
  }
  return status;
}

// Keras 3 hands a layer the mask that travels with its input only when it is called with no other tensor.
static Node *sequence_mask(LayerCall *call) {
  const Argument *states = call_argument(call, "initial_state");
  const bool withheld =
      call->layer->dialect->major >= 3 && states && states->tensor_count && !call_argument(call, "mask");
  return withheld ? NULL : call_mask(call, 0);
}

// A masked step repeats the output before it. That is the state, except before the first step that counts, where it is
// zero; only the standalone Keras shows the initial state there.
static Node *clear_masked(LayerCall *call, const KerasLayer *layer, const Pass *pass, bool from_zeros) {
  Graph *g = call->graph;
  if (!pass->mask || layer->dialect->standalone) return pass->sequence;
  const bool sequences = option_flag(layer, "return_sequences", false), is_direction = layer != call->layer;
  const bool zeroes = is_direction ? sequences : option_flag(layer, "zero_output_for_mask", false);
  // When Keras unrolls a backward pass, it zeroes by the mask in its forward order.
  const bool mirrored = zeroes && sequences && pass->reverse && option_flag(layer, "unroll", false);
  Node *y = pass->sequence, *zero = op_real(g, 0);
  const int rank = y->shape.rank;
  if (!from_zeros && (!zeroes || mirrored)) {
    Node *counted = op_scan(g, REDUCE_SUM, op_cast(g, pass->mask, KILN_INT32), 1, false, pass->reverse);
    y = op_select(g, expand_mask(g, op_cast(g, counted, KILN_BOOL), rank), y, zero);
  }
  return zeroes ? op_select(g, expand_mask(g, mirrored ? op_reverse(g, pass->mask, 1) : pass->mask, rank), y, zero) : y;
}

kiln_status recurrent_run(LayerCall *call, const KerasLayer *layer, bool reverse, size_t first_state,
                          Recurrence *result) {
  Graph *g = call->graph;
  const int time_axis = recurrent_time_axis(layer);
  TRY(read_states(call, layer, first_state, result));
  Node *mask = sequence_mask(call);
  Pass pass = {move_channels(g, layer, op_move_axis(g, call_real_input(call), time_axis, 1), 2, -1),
               op_move_axis(g, mask, time_axis, 1), reverse, result->states, option_flag(layer, "stateful", false)};
  if (!pass.sequence || (mask && !pass.mask)) return error_status();
  if (pass.sequence->shape.rank != layer->rank + 3)
    return fail(KILN_ERROR_SHAPE, "it takes %d axes, but its input is %s", layer->rank + 3,
                shape_text(&pass.sequence->shape).text);
  if (shape_is_batched(&pass.sequence->shape, 1)) return fail_needs_fixed_batch("a recurrence along the first axis");
  const bool from_zeros = !result->states[0] && !pass.stateful;
  TRY(run_cells(call, layer, &pass));

  Node *sequence = move_channels(g, layer, clear_masked(call, layer, &pass, from_zeros), -1, 2);
  result->output = option_flag(layer, "return_sequences", false) ? op_move_axis(g, sequence, 1, time_axis)
                                                                 : op_index(g, sequence, 1, reverse ? 0 : -1);
  for (size_t i = 0; i < result->state_count; i++)
    result->states[i] = move_channels(g, layer, result->states[i], -1, 1);
  return result->output ? KILN_OK : error_status();
}

static Node *build_recurrent(LayerCall *call) {
  const KerasLayer *layer = call->layer;
  const bool reverse = option_flag(layer, "go_backwards", false);
  Recurrence result;
  if (recurrent_run(call, layer, reverse, 0, &result) != KILN_OK) return NULL;
  for (size_t i = 0; i < result.state_count && option_flag(layer, "return_state", false); i++)
    if (call_add_result(call, result.states[i], NULL) != KILN_OK) return NULL;
  if (!option_flag(layer, "return_sequences", false)) return result.output;
  pass_on_sequence_mask(call, call_mask(call, 0));
  return reverse ? op_reverse(call->graph, result.output, recurrent_time_axis(layer)) : result.output;
}

// A cell on its own takes one step, and gives its output and then its states.
static Node *build_cell(LayerCall *call) {
  Graph *g = call->graph;
  const Argument *given = call_argument(call, "states");
  const size_t count = cell_state_count(call->layer);
  if (layer_part(call->layer, "cells") || !given || given->tensor_count != count)
    return call_refuse(call, "it is called outside an RNN, in a way that Kiln does not know");
  Node *states[2];
  for (size_t i = 0; i < count; i++) states[i] = call->tensors[given->first_tensor + i].node;
  Pass pass = {op_expand_dims(g, call_real_input(call), 1), .states = states};
  if (cell_run(call, &pass) != KILN_OK) return NULL;
  for (size_t i = 0; i < count; i++)
    if (call_add_result(call, states[i], NULL) != KILN_OK) return NULL;
  return states[0];
}

const LayerKind keras_recurrent_layers[] = {
    {"SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM", build_recurrent, LAYER_OPTIONS CELL_OPTIONS, TAKES_LIST,
     count_cell_weights, "cell", RECURRENT_PARAMETERS},
    {"ConvLSTM1D ConvLSTM2D ConvLSTM3D", build_recurrent,
     LAYER_OPTIONS CELL_OPTIONS "filters kernel_size strides padding data_format dilation_rate nb_row nb_col",
     TAKES_LIST, count_cell_weights, "cell", RECURRENT_PARAMETERS},
    {"RNN", build_recurrent, LAYER_OPTIONS "cell", TAKES_LIST, RECURRENT_PARAMETERS},
    {"SimpleRNNCell GRUCell LSTMCell", build_cell, CELL_OPTIONS, 0, count_cell_weights,
     .parameters = "states training"},
    {"StackedRNNCells", build_cell, "cells", .parameters = "states training"},
    {0},
};
