// OP_QUANTIZE. Unlike the other loops it rounds each step to float, since the frameworks do, and an element that lies
// between two quantised values would otherwise go to the other one.
#include <math.h>

#include "backends/reference/loops.h"

static float fake_quantise(const Node *node, const float *in) {
  const QuantizeAttributes *quantize = &node->as.quantize;
  const float scale = in[QUANTIZE_SCALE], zero_point = in[QUANTIZE_ZERO_POINT];
  const float low = ((float)quantize->least - zero_point) * scale,
              high = ((float)quantize->greatest - zero_point) * scale;
  const float origin = quantize->rounding == QUANTIZE_HALF_UP_FROM_LEAST ? low : 0;
  const float capped = in[QUANTIZE_X] > high ? high : in[QUANTIZE_X];
  const float x = (capped < low ? low : capped) - origin;
  const float steps = node->input_count > QUANTIZE_INVERSE_SCALE ? x * in[QUANTIZE_INVERSE_SCALE] : x / scale;
  const float whole = quantize->rounding == QUANTIZE_HALF_EVEN ? rintf(steps) : floorf(steps + 0.5f);
  if (quantize->form == QUANTIZE_TO_INTEGERS) return whole + zero_point;
  const float rounded = whole * scale;
  return rounded + origin;
}

void loop_quantize(const Operands *operands) {
  const Node *node = operands->node;
  int64_t strides[QUANTIZE_INVERSE_SCALE + 1][MAX_RANK] = {{0}};
  for (int i = 0; i < node->input_count; i++) shape_strides(&node->inputs[i]->shape, strides[i]);
  for (int64_t index = 0, count = node_elements(node); index < count; index++) {
    float in[QUANTIZE_INVERSE_SCALE + 1] = {0};
    for (int i = 0; i < node->input_count; i++)
      in[i] = (float)operands->inputs[i][offset_of(&node->shape, node->shape.rank, strides[i], index)];
    operands->result[index] = fake_quantise(node, in);
  }
}
