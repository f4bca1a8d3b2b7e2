// Fake quantisation, as one op and as arithmetic.
#include "ops/quantization.h"

#include <math.h>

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

Node *op_quantize_between(Graph *graph, Node *x, Node *min, Node *max, int bits, bool narrow_range) {
  const double first = narrow_range, last = ldexp(1, bits) - 1;
  Node *range = op_subtract(graph, max, min), *steps = op_real(graph, last - first);
  Node *scale = op_divide(graph, range, steps), *inverse = op_divide(graph, steps, range);
  Node *zero = op_round_half_up(
      graph, op_clamp(graph, op_subtract(graph, op_real(graph, first), op_divide(graph, min, scale)), first, last));
  Node *y = op_quantize(graph, (QuantizeAttributes){(int32_t)first, (int32_t)last, QUANTIZE_HALF_UP_FROM_LEAST},
                        (Node *[]){x, scale, zero, inverse}, 4);
  return op_select(graph, op_not(graph, range), op_real(graph, 0), y);
}

// A backend may skip a node's rounding to float16, so this is arithmetic: x is rounded to a multiple of the spacing at
// its exponent. The logarithm can misjudge that only beside a power of two, where both spacings give the same result.
// bfloat16's spacing stops at the least normal float32, since devices may flush smaller numbers to zero.
Node *op_round_to_16_bits(Graph *graph, Node *x, bool to_bfloat16) {
  const int fraction_bits = to_bfloat16 ? 7 : 10, least = to_bfloat16 ? -119 : -14, greatest = to_bfloat16 ? 127 : 15;
  float spacings[256];
  for (int exponent = least; exponent <= greatest; exponent++)
    spacings[exponent - least] = ldexpf(1, exponent - fraction_bits);
  x = op_cast(graph, x, KILN_FLOAT32);
  Node *exponent = op_scale(graph, op_unary(graph, MAP_LOG, op_unary(graph, MAP_ABS, x)), M_LOG2E);
  Node *row = op_cast(graph, op_clamp(graph, op_offset(graph, exponent, -least), 0, greatest - least), KILN_INT32);
  Node *spacing = op_gather(graph, op_constant(graph, KILN_FLOAT32, SHAPE(greatest - least + 1), spacings), row, 0, 0);
  Node *y = op_multiply(graph, op_unary(graph, MAP_ROUND, op_divide(graph, x, spacing)), spacing);
  if (to_bfloat16) return y;
  return op_select(graph, op_compare(graph, op_unary(graph, MAP_ABS, y), MAP_LESS_EQUAL, 65504), y,
                   op_scale(graph, y, INFINITY));
}
