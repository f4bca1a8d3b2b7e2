// Recurrent cells: their weights in every layout that Keras has had, and their steps.
#include <string.h>

#include "base/limits.h"
#include "import/keras/layers/recurrence.h"
#include "ops/cells.h"

enum { MAX_GATES = 4, KERAS_1_ARRAYS_PER_GATE = 3 };

typedef struct CellWeights {
  Cell cell;
  int64_t units;
  Node *kernel, *bias, *recurrent_kernel, *recurrent_bias;
} CellWeights;

static Cell cell_of(const KerasLayer *layer) {
  if (strstr(layer->class_name, "LSTM")) return CELL_LSTM;
  if (!strstr(layer->class_name, "GRU")) return CELL_SIMPLE;
  return option_flag(layer, "reset_after", strstr(layer->class_name, "CuDNN")) ? CELL_GRU_RESET_AFTER : CELL_GRU;
}

size_t cell_state_count(const KerasLayer *cell) { return (size_t)cell_states(cell_of(cell)); }

static bool has_arrays_per_gate(const KerasLayer *cell) {
  return cell->dialect->keras_1_weights && !option_is(cell, "consume_less", "gpu");
}

WeightCount count_cell_weights(const KerasLayer *cell) {
  if (has_arrays_per_gate(cell)) return (WeightCount){(size_t)cell_gates(cell_of(cell)) * KERAS_1_ARRAYS_PER_GATE};
  return (WeightCount){count_kernel_and_bias(cell).trainable + 1};
}

// ---- Weights

static Node *read_array(LayerCall *call, size_t index) {
  Node *array = call_weight(call, index);
  return call->layer->rank && array && array->shape.rank > 1 ? convolution_kernel(call, array) : array;
}

// Keras 1 has W, U and b for each gate in turn, and an LSTM's gates in the order i, c, f, o.
static Node *read_gates(LayerCall *call, Cell cell, size_t which) {
  static const size_t lstm_order[] = {0, 2, 1, 3};
  if (!has_arrays_per_gate(call->layer)) return read_array(call, which);
  Node *gates[MAX_GATES];
  for (size_t i = 0; i < (size_t)cell_gates(cell); i++)
    gates[i] = read_array(call, (cell == CELL_LSTM ? lstm_order[i] : i) * KERAS_1_ARRAYS_PER_GATE + which);
  return op_concat(call->graph, gates, cell_gates(cell), -1);
}

// cuDNN's block for a gate holds the elements of its transpose.
static Node *from_cudnn(Graph *g, Node *kernel, int64_t gates, int64_t units) {
  const int64_t rows = kernel->shape.dims[0];
  Node *blocks = op_move_axis(g, op_reshape(g, kernel, SHAPE(rows, gates, units)), 1, 0);
  return op_reshape(g, op_move_axis(g, op_reshape(g, blocks, SHAPE(gates, units, rows)), 2, 0),
                    SHAPE(rows, gates * units));
}

// Weights from a CuDNN layer also load into a plain one, so their shape tells the layout.
static kiln_status read_weights(LayerCall *call, CellWeights *weights) {
  Graph *g = call->graph;
  const Cell cell = cell_of(call->layer);
  Node *kernel = read_gates(call, cell, 0), *recurrent = read_gates(call, cell, 1);
  if (!kernel || !recurrent) return error_status();
  const int64_t gates = cell_gates(cell), width = shape_last(&recurrent->shape), units = width / gates;
  if (!call_check_size(call, call->layer->rank ? "filters" : "units", units)) return error_status();
  Node *zeros = op_full(g, KILN_FLOAT32, SHAPE(width), 0),
       *bias = call->layer->weight_count > 2 ? read_gates(call, cell, 2) : zeros;
  if (!bias) return error_status();
  *weights = (CellWeights){cell, units, kernel, bias, recurrent, zeros};
  if (node_elements(bias) == 2 * width && cell != CELL_GRU) {
    Node *pair = op_reshape(g, bias, SHAPE(2, width));
    weights->bias = op_index(g, pair, 0, 0);
    weights->recurrent_bias = op_index(g, pair, 0, 1);
    if (bias->shape.rank == 1) {
      weights->kernel = from_cudnn(g, kernel, gates, units);
      weights->recurrent_kernel = from_cudnn(g, recurrent, gates, units);
    }
  }
  return weights->kernel && weights->bias && weights->recurrent_kernel && weights->recurrent_bias ? KILN_OK
                                                                                                  : error_status();
}

static Node *project_input(LayerCall *call, const CellWeights *weights, Node *sequence) {
  Graph *g = call->graph;
  if (!call->layer->rank) return op_dense(g, sequence, weights->kernel, weights->bias);
  Node *frames = op_merge_axes(g, sequence, 0, 2);
  if (!frames) return NULL;
  const Sliding sliding = convolution_sliding(call, frames, weights->kernel);
  return split_time(g, op_add(g, op_conv(g, frames, weights->kernel, &sliding), weights->bias), sequence);
}

// ---- Step by step, for a convolutional cell or an activation that OP_RECURRENT lacks

typedef struct UnrolledCell {
  LayerCall *call;
  const CellWeights *weights;
} UnrolledCell;

static Node *recur(void *context, Node *h, int64_t first_gate, int64_t gates) {
  const UnrolledCell *cell = context;
  const LayerCall *call = cell->call;
  const CellWeights *weights = cell->weights;
  Graph *g = call->graph;
  Node *kernel = op_slice(g, weights->recurrent_kernel, -1, first_gate * weights->units, gates * weights->units);
  Node *bias = op_slice(g, weights->recurrent_bias, -1, first_gate * weights->units, gates * weights->units);
  return call->layer->rank ? op_conv(g, h, kernel, &(Sliding){.padding = PADDING_SAME}) : op_dense(g, h, kernel, bias);
}

static Node *activate(void *context, Node *x, bool is_gate) {
  const UnrolledCell *cell = context;
  return keras_activate(cell->call, is_gate ? "recurrent_activation" : "activation", is_gate ? "sigmoid" : "tanh", x);
}

static kiln_status run_unrolled(LayerCall *call, const CellWeights *weights, Node *projected, Pass *pass) {
  Graph *g = call->graph;
  const int64_t steps = projected->shape.dims[1];
  if (size_is_free(steps)) return fail_needs_fixed_size("a recurrent layer that has to be unrolled");
  if (steps > LIMIT_UNROLLED_STEPS)
    return fail(KILN_ERROR_LIMIT, "it has to be unrolled, and is over the limit of %d steps", LIMIT_UNROLLED_STEPS);
  Node **outputs = ARENA_NEW(&call->session->arena, Node *, steps);
  if (!outputs) return error_status();
  const CellSteps cell = {g, weights->cell, weights->units, recur, activate, &(UnrolledCell){call, weights}};
  for (int64_t i = 0; i < steps; i++) {
    const int64_t t = pass->reverse ? steps - 1 - i : i;
    Node *next[2] = {pass->states[0], weights->cell == CELL_LSTM ? pass->states[1] : NULL};
    op_cell_step(&cell, op_index(g, projected, 1, t), next);
    Node *kept = pass->mask ? expand_mask(g, op_index(g, pass->mask, 1, t), projected->shape.rank - 1) : NULL;
    for (int s = 0; s < cell_states(weights->cell); s++)
      pass->states[s] = pass->mask ? op_select(g, kept, next[s], pass->states[s]) : next[s];
    if (!(outputs[t] = pass->states[0])) return error_status();
  }
  pass->sequence = op_stack(g, outputs, (int)steps, 1);
  return KILN_OK;
}

// ---- As one node

static kiln_status run_whole(LayerCall *call, const CellWeights *weights, RecurrentAttributes attributes,
                             Node *projected, Pass *pass) {
  Graph *g = call->graph;
  const int64_t steps = projected->shape.dims[1];
  Node *const inputs[] = {[RECURRENT_PROJECTED] = projected,
                          [RECURRENT_KERNEL] = weights->recurrent_kernel,
                          [RECURRENT_BIAS] = weights->recurrent_bias,
                          [RECURRENT_STATE] = op_stack(g, pass->states, cell_states(weights->cell), 1),
                          [RECURRENT_MASK] = pass->mask};
  Node *rows = op_recurrent(g, attributes, inputs);
  if (!rows) return error_status();
  pass->sequence = op_slice(g, rows, 1, 0, steps);
  pass->states[0] = op_index(g, rows, 1, pass->reverse ? 0 : size_subtract(g->sizes, steps, 1));
  if (weights->cell == CELL_LSTM) pass->states[1] = op_index(g, rows, 1, steps);
  return KILN_OK;
}

static Node *first_state(LayerCall *call, const Pass *pass, const Node *projected, int64_t units) {
  Shape shape = SCALAR_SHAPE;
  for (int axis = 0; axis < projected->shape.rank - 1; axis++)
    if (axis != 1) shape_append(&shape, shape_dim(&projected->shape, axis));
  shape_append(&shape, (Dim){units});
  if (!pass->stateful) return op_full(call->graph, KILN_FLOAT32, shape, 0);
  if (shape_has_free_size(&shape)) return (void)fail_needs_fixed_size("a state that is kept between runs"), NULL;
  Importer *importer = call->session->importer;
  const char *name = arena_printf(&call->session->arena, "%s/state_%zu", call->name, importer->states.count);
  return name ? import_state(importer, name, shape) : NULL;
}

kiln_status cell_run(LayerCall *call, Pass *pass) {
  CellWeights weights = {0};
  TRY(read_weights(call, &weights));
  Node *projected = project_input(call, &weights, pass->sequence), *kept[2] = {0};
  if (!projected) return error_status();
  const int state_count = cell_states(weights.cell);
  for (int s = 0; s < state_count; s++)
    if (!pass->states[s] && !(kept[s] = pass->states[s] = first_state(call, pass, projected, weights.units)))
      return error_status();

  RecurrentAttributes attributes = {weights.cell, .reverse = pass->reverse};
  const bool whole = !call->layer->rank &&
                     keras_activation_map(call->layer, "activation", "tanh", &attributes.activation) &&
                     keras_activation_map(call->layer, "recurrent_activation", "sigmoid", &attributes.gate);
  TRY(whole ? run_whole(call, &weights, attributes, projected, pass) : run_unrolled(call, &weights, projected, pass));
  for (int s = 0; s < state_count; s++) {
    if (!pass->sequence || !pass->states[s]) return error_status();
    if (pass->stateful && kept[s]) TRY(import_next_state(call->session->importer, kept[s], pass->states[s]));
  }
  return KILN_OK;
}
