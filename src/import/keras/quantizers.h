// QKeras's quantisers, which a file gives as an object or as text such as "quantized_relu(6, 1)".
#ifndef KILN_IMPORT_KERAS_QUANTIZERS_H
#define KILN_IMPORT_KERAS_QUANTIZERS_H

#include "import/keras/layer.h"

#define QKERAS_QUANTIZERS "quantized_bits quantized_relu quantized_tanh quantized_sigmoid binary ternary"

// Applies one to x. For a kernel, QKeras takes an `alpha` of None as "auto_po2".
Node *qkeras_quantize(Graph *graph, const Json *quantizer, Node *x, bool is_kernel);

#endif
