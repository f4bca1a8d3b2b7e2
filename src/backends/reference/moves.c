// The ops that move data.
#include <string.h>

#include "backends/reference/loops.h"

static void copy(double *to, const void *from, int64_t count) { memcpy(to, from, (size_t)count * sizeof *to); }

void loop_copy(const Operands *operands) { copy(operands->result, operands->inputs[0], node_elements(operands->node)); }

// Broadcast, transpose and slice differ only in where they start and how they stride.
void loop_strided(const Operands *operands) {
  const Node *node = operands->node;
  int64_t source[MAX_RANK], strides[MAX_RANK] = {0}, start = 0;
  shape_strides(&node->inputs[0]->shape, source);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    strides[axis] = source[node->op == OP_TRANSPOSE ? node->as.transpose.order[axis] : axis];
    if (node->op != OP_SLICE) continue;
    start += node->as.slice.start[axis] * strides[axis];
    strides[axis] *= node->as.slice.step[axis];
  }
  const int outer_axes = node->shape.rank ? node->shape.rank - 1 : 0;
  const int64_t length = shape_last(&node->shape);
  for (int64_t row = 0, rows = node_elements(node) / length; row < rows; row++) {
    const double *from = operands->inputs[0] + start + offset_of(&node->shape, outer_axes, strides, row);
    for (int64_t i = 0; i < length; i++) copy(operands->result + row * length + i, from + i * strides[outer_axes], 1);
  }
}

// The index that a padded position reads, or -1 for the constant.
static int64_t padded_source(PadMode mode, int64_t position, int64_t size) {
  if (position >= 0 && position < size) return position;
  if (mode == PAD_CONSTANT) return -1;
  if (mode == PAD_EDGE) return position < 0 ? 0 : size - 1;
  const int64_t repeats_edge = mode == PAD_SYMMETRIC;
  return position < 0 ? -position - repeats_edge : 2 * (size - 1) - position + repeats_edge;
}

void loop_pad(const Operands *operands) {
  const Node *node = operands->node;
  const Shape *from = &node->inputs[0]->shape;
  int64_t strides[MAX_RANK];
  shape_strides(from, strides);
  const double real = node->as.pad.value;
  const int64_t integer = node_is_real(node) ? 0 : node_nearest_integer(node, real);
  const void *value = node_is_real(node) ? (const void *)&real : &integer;
  for (int64_t i = 0, count = node_elements(node); i < count; i++) {
    int64_t offset = 0, rest = i;
    for (int axis = from->rank - 1; axis >= 0 && offset >= 0; axis--) {
      const int64_t position = rest % node->shape.dims[axis] - node->as.pad.before[axis];
      const int64_t source = padded_source(node->as.pad.mode, position, from->dims[axis]);
      offset = source < 0 ? -1 : offset + source * strides[axis];
      rest /= node->shape.dims[axis];
    }
    copy(operands->result + i, offset < 0 ? value : operands->inputs[0] + offset, 1);
  }
}

void loop_concat(const Operands *operands) {
  const Node *node = operands->node;
  const int axis = node->as.concat.axis;
  const Around whole = around(&node->shape, axis, axis + 1);
  double *to = operands->result;
  for (int64_t outer = 0; outer < whole.outer; outer++) {
    for (int i = 0; i < node->input_count; i++) {
      const int64_t run = node->inputs[i]->shape.dims[axis] * whole.inner;
      copy(to, operands->inputs[i] + outer * run, run);
      to += run;
    }
  }
}

void loop_gather(const Operands *operands) {
  const Node *node = operands->node;
  const Around x = around(&node->inputs[0]->shape, node->as.gather.axis, node->as.gather.axis + 1);
  const Around indices = around(&node->inputs[1]->shape, node->as.gather.batch_axes, node->inputs[1]->shape.rank);
  for (int64_t outer = 0; outer < x.outer; outer++) {
    const int64_t *picks = integer_input(operands, 1) + outer / (x.outer / indices.outer) * indices.length;
    for (int64_t i = 0; i < indices.length; i++) {
      const int64_t pick = picks[i];
      if (pick < 0 || pick >= x.length) continue;
      copy(operands->result + (outer * indices.length + i) * x.inner,
           operands->inputs[0] + (outer * x.length + pick) * x.inner, x.inner);
    }
  }
}

void loop_scatter(const Operands *operands) {
  const Node *node = operands->node;
  const Around x = around(&node->shape, 0, 1);
  loop_copy(operands);
  for (int64_t i = 0; i < node_elements(node->inputs[1]); i++) {
    const int64_t row = integer_input(operands, 1)[i];
    if (row < 0 || row >= x.length) continue;
    combine_into(node, node->as.scatter.combine, operands->inputs[2] + i * x.inner, operands->result + row * x.inner,
                 x.inner);
  }
}
