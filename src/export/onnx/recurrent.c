// Recurrences as ONNX's LSTM, GRU and RNN, which take in the product that projects their input.
#include <math.h>

#include "export/onnx/onnx.h"
#include "ops/ops.h"

typedef struct Activation {
  const char *name;
  int parameters;
} Activation;

static Activation activation_of(Map map) {
  static const Activation activations[MAP_FUNCTION_COUNT] = {
      [MAP_SIGMOID] = {"Sigmoid"}, [MAP_TANH] = {"Tanh"}, [MAP_HARD_SIGMOID] = {"HardSigmoid", 2}};
  const bool is_relu = map.function == MAP_CLAMP && map.a == 0 && map.b == INFINITY;
  return is_relu ? (Activation){"Relu"} : activations[map.function];
}

// ONNX has lengths but no masks. Runtimes disagree on how parameters pair up, unless only the first takes any.
bool onnx_has_recurrence(const Node *node) {
  const RecurrentAttributes *recurrent = &node->as.recurrent;
  const Activation activation = activation_of(recurrent->activation);
  return node->input_count <= RECURRENT_MASK && node->inputs[RECURRENT_KERNEL]->op == OP_CONSTANT &&
         node->inputs[RECURRENT_BIAS]->op == OP_CONSTANT && activation.name && !activation.parameters &&
         (recurrent->cell == CELL_SIMPLE || activation_of(recurrent->gate).name);
}

// Which of Kiln's columns a row of ONNX's weights is: an LSTM's gates go from i, f, g, o to i, o, f, g.
static int64_t column_of(Cell cell, int64_t row, int64_t units) {
  static const int gates[] = {0, 3, 1, 2};
  return cell == CELL_LSTM ? gates[row / units] * units + row % units : row;
}

// [1, width, depth] from a matrix [depth, width], or from the identity when there is none.
static Entry *weights_of(Onnx *onnx, const Node *node, const Node *matrix, kiln_type type) {
  const Cell cell = node->as.recurrent.cell;
  const int64_t units = shape_last(&node->shape), width = units * cell_gates(cell);
  const int64_t depth = matrix ? matrix->shape.dims[0] : width;
  float *values = emitter_array(&onnx->emitter, (size_t)(width * depth), sizeof(float));
  if (!values) return &onnx->emitter.blank;
  for (int64_t row = 0; row < width; row++) {
    const int64_t column = column_of(cell, row, units);
    for (int64_t i = 0; i < depth; i++)
      values[row * depth + i] = (float)(matrix ? constant_at(matrix, i * width + column) : i == column);
  }
  return emit_constant(&onnx->emitter, type, SHAPE(1, width, depth), KILN_FLOAT32, values);
}

static Entry *biases_of(Onnx *onnx, const Node *node, const Node *input_bias, kiln_type type) {
  const Cell cell = node->as.recurrent.cell;
  const int64_t units = shape_last(&node->shape), width = units * cell_gates(cell);
  float *values = emitter_array(&onnx->emitter, (size_t)(2 * width), sizeof(float));
  if (!values) return &onnx->emitter.blank;
  for (int64_t row = 0; row < width; row++) {
    values[row] = input_bias ? (float)constant_at(input_bias, column_of(cell, row, units)) : 0;
    values[width + row] = (float)constant_at(node->inputs[RECURRENT_BIAS], column_of(cell, row, units));
  }
  return emit_constant(&onnx->emitter, type, SHAPE(1, 2 * width), KILN_FLOAT32, values);
}

static bool is_projection(const Node *node) {
  return node->op == OP_MATMUL && node->inputs[1]->op == OP_CONSTANT && node->inputs[1]->shape.rank == 2 &&
         (node->input_count == 2 || node->inputs[2]->op == OP_CONSTANT);
}

static bool is_zero(const Node *node) {
  double value;
  while (node->op == OP_BROADCAST || node->op == OP_RESHAPE) node = node->inputs[0];
  return is_uniform(node, &value) && value == 0;
}

static void describe(Entry *y, const Node *node) {
  const RecurrentAttributes *recurrent = &node->as.recurrent;
  const Activation gate = activation_of(recurrent->gate);
  const char *activation = activation_of(recurrent->activation).name;
  const char *const names[] = {recurrent->cell == CELL_SIMPLE ? activation : gate.name, activation, activation};
  onnx_texts(y, "activations", names, recurrent->cell == CELL_SIMPLE ? 1 : recurrent->cell == CELL_LSTM ? 3 : 2);
  if (recurrent->cell != CELL_SIMPLE && gate.parameters) {
    onnx_reals(y, "activation_alpha", &recurrent->gate.a, 1);
    onnx_reals(y, "activation_beta", &recurrent->gate.b, 1);
  }
  onnx_integer(y, "hidden_size", shape_last(&node->shape));
  onnx_text(y, "direction", recurrent->reverse ? "reverse" : "forward");
  if (recurrent->cell == CELL_GRU_RESET_AFTER) onnx_integer(y, "linear_before_reset", 1);
}

Form onnx_recurrent(Onnx *onnx, const Node *node, kiln_type type) {
  static const char *const ops[] = {
      [CELL_SIMPLE] = "RNN", [CELL_LSTM] = "LSTM", [CELL_GRU] = "GRU", [CELL_GRU_RESET_AFTER] = "GRU"};
  enum { INPUT, INPUT_WEIGHTS, STATE_WEIGHTS, BIASES, LENGTHS, FIRST_STATE, INPUT_COUNT = FIRST_STATE + 2 };
  Emitter *emitter = &onnx->emitter;
  const Layout time_first = {{1, 0, 2, 3, 4, 5, 6, 7}};
  const Node *projected = node->inputs[RECURRENT_PROJECTED], *state = node->inputs[RECURRENT_STATE];
  const int states = cell_states(node->as.recurrent.cell);
  const bool absorbs = is_projection(projected);

  Entry *inputs[INPUT_COUNT] = {onnx_value(onnx, absorbs ? projected->inputs[0] : projected, time_first, type)};
  inputs[INPUT_WEIGHTS] = weights_of(onnx, node, absorbs ? projected->inputs[1] : NULL, type);
  inputs[STATE_WEIGHTS] = weights_of(onnx, node, node->inputs[RECURRENT_KERNEL], type);
  inputs[BIASES] = biases_of(onnx, node, absorbs && projected->input_count > 2 ? projected->inputs[2] : NULL, type);
  for (int i = 0; i < states && !is_zero(state); i++) {
    Entry *all = onnx_value(onnx, state, time_first, type);
    inputs[FIRST_STATE + i] = states == 1 ? all : onnx_slice(onnx, all, 0, i, i + 1);
  }
  Entry *y = emit_op(emitter, ops[node->as.recurrent.cell], inputs, INPUT_COUNT);
  describe(y, node);

  Shape steps = layout_shape(time_first, &node->shape);
  steps.dims[0] = projected->shape.dims[1];
  Entry *rows = onnx_reshape(onnx, y, steps);
  if (states == 2) rows = onnx_integer(EMIT(emitter, "Concat", rows, emitter_result(emitter, y, 2)), "axis", 0);
  return (Form){rows, time_first, type};
}
