// Fake quantisation, which follows the conventions of ops.h. See QuantizeAttributes for what it computes.
#ifndef KILN_OPS_QUANTIZATION_H
#define KILN_OPS_QUANTIZATION_H

#include "ops/ops.h"

// `inputs` is indexed by QuantizeInput, and `count` tells whether it has an inverse scale. They broadcast as in NumPy.
Node *op_quantize(Graph *graph, QuantizeAttributes attributes, Node *const *inputs, int count);
// The same, made of element-wise functions.
Node *op_quantize_decomposed(Graph *graph, QuantizeAttributes attributes, Node *const *inputs, int count);

#endif
