// Fake quantisation, as one op and as arithmetic.
#include "ops/quantization.h"

#include "ops/arithmetic.h"
#include "ops/shared.h"

static Node *dequantised(Graph *graph, int32_t value, Node *const *inputs) {
  return op_multiply(graph, op_subtract(graph, op_real(graph, value), inputs[QUANTIZE_ZERO_POINT]),
                     inputs[QUANTIZE_SCALE]);
}

Node *op_quantize_decomposed(Graph *graph, QuantizeAttributes attributes, Node *const *inputs, int count) {
  Node *low = dequantised(graph, attributes.least, inputs), *high = dequantised(graph, attributes.greatest, inputs);
  Node *origin = attributes.rounding == QUANTIZE_HALF_UP_FROM_LEAST ? low : op_real(graph, 0);
  Node *x = op_subtract(graph, op_clip(graph, inputs[QUANTIZE_X], low, high), origin);
  Node *steps = count > QUANTIZE_INVERSE_SCALE ? op_multiply(graph, x, inputs[QUANTIZE_INVERSE_SCALE])
                                               : op_divide(graph, x, inputs[QUANTIZE_SCALE]);
  steps =
      attributes.rounding == QUANTIZE_HALF_EVEN ? op_unary(graph, MAP_ROUND, steps) : op_round_half_up(graph, steps);
  if (attributes.form == QUANTIZE_TO_INTEGERS) return op_add(graph, steps, inputs[QUANTIZE_ZERO_POINT]);
  return op_add(graph, op_multiply(graph, steps, inputs[QUANTIZE_SCALE]), origin);
}

// The op takes only narrow reals, and weights are folded faster by the element-wise loops.
Node *op_quantize(Graph *graph, QuantizeAttributes attributes, Node *const *inputs, int count) {
  int rank = 0;
  for (int i = 0; i < count; i++) {
    if (!inputs[i]) return NULL;
    if (inputs[i]->shape.rank > rank) rank = inputs[i]->shape.rank;
  }
  if (inputs[QUANTIZE_X]->type != KILN_FLOAT32 || inputs[QUANTIZE_X]->op == OP_CONSTANT)
    return op_quantize_decomposed(graph, attributes, inputs, count);
  Node *operands[QUANTIZE_INVERSE_SCALE + 1] = {NULL};
  for (int i = 0; i < count; i++) operands[i] = with_rank(graph, op_cast(graph, inputs[i], KILN_FLOAT32), rank);
  return op_node(graph, &(Node){OP_QUANTIZE, .as.quantize = attributes, .inputs = operands, .input_count = count});
}
