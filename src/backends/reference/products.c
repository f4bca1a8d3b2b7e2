// Matrix products and recurrence.
#include <string.h>

#include "backends/reference/loops.h"

// Four rows at a time, so that y is loaded and stored less often.
void add_product(const double *x, const double *matrix, int64_t rows, int64_t columns, int64_t pitch, double *y) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    const double *w = matrix + row * pitch, x0 = x[row], x1 = x[row + 1], x2 = x[row + 2], x3 = x[row + 3];
    for (int64_t i = 0; i < columns; i++)
      y[i] += x0 * w[i] + x1 * w[pitch + i] + x2 * w[2 * pitch + i] + x3 * w[3 * pitch + i];
  }
  for (; row < rows; row++)
    for (int64_t i = 0; i < columns; i++) y[i] += x[row] * matrix[row * pitch + i];
}

void loop_matmul(const Operands *operands) {
  const Node *node = operands->node;
  const Shape *y_shape = &node->inputs[1]->shape;
  const int axes = node->shape.rank - 1;
  const int64_t depth = shape_last(&node->inputs[0]->shape), columns = shape_last(&node->shape);
  int64_t x_strides[MAX_RANK], y_strides[MAX_RANK] = {0};
  shape_strides(&node->inputs[0]->shape, x_strides);
  if (y_shape->rank > 2) shape_strides(y_shape, y_strides);
  y_strides[axes - 1] = 0;
  for (int64_t row = 0, rows = node_elements(node) / columns; row < rows; row++) {
    double *result = operands->result + row * columns;
    for (int64_t i = 0; i < columns && node->input_count > 2; i++) result[i] = operands->inputs[2][i];
    add_product(operands->inputs[0] + offset_of(&node->shape, axes, x_strides, row),
                operands->inputs[1] + offset_of(&node->shape, axes, y_strides, row), depth, columns, columns, result);
  }
}

static double apply(Map map, double x) { return reference_map(map, x, 0, 0); }

// One step of one sequence, in the terms of RecurrentAttributes. `h` is followed by `c`, and `q` by room for one gate.
static void step_cell(const Operands *operands, const double *p, double *h, double *q) {
  const RecurrentAttributes *recurrent = &operands->node->as.recurrent;
  const Map s = recurrent->gate, f = recurrent->activation;
  const int64_t units = shape_last(&operands->node->shape), width = units * cell_gates(recurrent->cell);
  const double *kernel = operands->inputs[RECURRENT_KERNEL];
  memcpy(q, operands->inputs[RECURRENT_BIAS], (size_t)width * sizeof *q);
  add_product(h, kernel, units, recurrent->cell == CELL_GRU ? 2 * units : width, width, q);
  if (recurrent->cell == CELL_GRU) {
    double *reset = q + width;
    for (int64_t u = 0; u < units; u++) reset[u] = apply(s, p[units + u] + q[units + u]) * h[u];
    add_product(reset, kernel + 2 * units, units, units, width, q + 2 * units);
  }
  for (int64_t u = 0; u < units; u++) {
    const int64_t second = units + u, third = 2 * units + u, fourth = 3 * units + u;
    if (recurrent->cell == CELL_SIMPLE) {
      h[u] = apply(f, p[u] + q[u]);
    } else if (recurrent->cell == CELL_LSTM) {
      double *c = h + units;
      c[u] = apply(s, p[second] + q[second]) * c[u] + apply(s, p[u] + q[u]) * apply(f, p[third] + q[third]);
      h[u] = apply(s, p[fourth] + q[fourth]) * apply(f, c[u]);
    } else {
      const double z = apply(s, p[u] + q[u]), t = recurrent->cell == CELL_GRU ? 1 : apply(s, p[second] + q[second]);
      h[u] = z * h[u] + (1 - z) * apply(f, p[third] + t * q[third]);
    }
  }
}

void loop_recurrent(const Operands *operands) {
  const Node *node = operands->node;
  const int64_t *projected = node->inputs[RECURRENT_PROJECTED]->shape.dims, steps = projected[1];
  const int64_t units = shape_last(&node->shape), states = cell_states(node->as.recurrent.cell);
  const size_t row_bytes = (size_t)units * sizeof(double);
  const int64_t *mask = node->input_count > RECURRENT_MASK ? integer_input(operands, RECURRENT_MASK) : NULL;
  double *state = operands->spare;
  for (int64_t n = 0; n < projected[0]; n++) {
    double *result = operands->result + n * node->shape.dims[1] * units;
    memcpy(state, operands->inputs[RECURRENT_STATE] + n * states * units, (size_t)states * row_bytes);
    for (int64_t i = 0; i < steps; i++) {
      const int64_t t = node->as.recurrent.reverse ? steps - 1 - i : i;
      if (!mask || mask[n * steps + t] != 0)
        step_cell(operands, operands->inputs[RECURRENT_PROJECTED] + (n * steps + t) * projected[2], state,
                  state + 2 * units);
      memcpy(result + t * units, state, row_bytes);
    }
    if (states == 2) memcpy(result + steps * units, state + units, row_bytes);
  }
}
