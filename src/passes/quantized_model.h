// Lowering a model that its file holds quantised. Unlike those of precision.h this changes no value: each tensor gets
// the scale and the zero point that the file gives it, so it needs no data and no accuracy check.
#ifndef KILN_PASSES_QUANTIZED_MODEL_H
#define KILN_PASSES_QUANTIZED_MODEL_H

#include "graph/graph.h"

// Whether a convolution or a matmul of an imported graph reads a tensor that the file holds in 8 bits.
bool model_is_quantized(const Graph *graph);
// For such a graph, once it has been optimised for INT8. The file's 8-bit tensors become int8, and so do the kernels of
// the GEMMs that read them, wherever that is exact. No OP_QUANTIZE is left, and the graph is tidy.
kiln_status precision_lower_quantized_model(Graph *graph);

#endif
