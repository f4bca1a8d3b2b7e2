// The tensors of a file that is already quantised. These follow the conventions of ops.h.
//
// An importer computes every op in reals: it dequantises the operands, weights included, and quantises the result. So a
// quantised convolution is op_quantize_linear(op_conv(op_dequantize(x), op_dequantize(kernel))). The passes then give
// 8-bit tensors the type int8 with the file's scales, and the layers between them run on the integer kernels.
#ifndef KILN_OPS_QUANTIZED_H
#define KILN_OPS_QUANTIZED_H

#include "ops/ops.h"

// An integer q stands for (q - zero_point) * scale. The two broadcast against the tensor as in NumPy, so those of a
// channel need op_append_axes. They may be computed at run time, but then the tensor stays in FP32.
typedef struct Quantizer {
  Node *scale, *zero_point;  // a NULL is a failure; where a file has no zero point, pass op_real(graph, 0)
  kiln_type type;            // of q: an integer of up to 32 bits
  int bits;                  // that q may use, such as 4, or 0 for all that its type has
} Quantizer;

// Reals to integers, as ONNX's QuantizeLinear: round(x / scale) + zero_point, with ties to even, and saturating.
Node *op_quantize_linear(Graph *graph, Node *x, Quantizer quantizer);
// Integers to reals. Where q comes from op_quantize_linear, perhaps through data movement or a max pool, the result
// does not read those integers, so that they are never computed unless something else does.
Node *op_dequantize(Graph *graph, Node *q, Quantizer quantizer);
// Reals to reals: the two in a row.
Node *op_requantize(Graph *graph, Node *x, Quantizer quantizer);

#endif
