// Fake quantisation, which follows the conventions of ops.h. See QuantizeAttributes for what it computes.
#ifndef KILN_OPS_QUANTIZATION_H
#define KILN_OPS_QUANTIZATION_H

#include "ops/ops.h"

// `inputs` is indexed by QuantizeInput, and `count` tells whether it has an inverse scale. They broadcast as in NumPy.
Node *op_quantize(Graph *graph, QuantizeAttributes attributes, Node *const *inputs, int count);
// The same, made of element-wise functions.
Node *op_quantize_decomposed(Graph *graph, QuantizeAttributes attributes, Node *const *inputs, int count);
// TensorFlow's FakeQuant, to between 1 and 31 bits. The range is nudged so that zero is one of the steps.
Node *op_quantize_between(Graph *graph, Node *x, Node *min, Node *max, int bits, bool narrow_range);
// The nearest float16 or bfloat16, as a float32.
Node *op_round_to_16_bits(Graph *graph, Node *x, bool to_bfloat16);

#endif
