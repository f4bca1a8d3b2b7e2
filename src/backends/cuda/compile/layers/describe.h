// How single nodes look to a layer. The fusion rule judges by these descriptions, and find_layers assembles them.
#ifndef KILN_BACKENDS_CUDA_LAYERS_DESCRIBE_H
#define KILN_BACKENDS_CUDA_LAYERS_DESCRIBE_H

#include "backends/cuda/compile/layers/layers.h"

// So many products of two int8 values cannot overflow an int32 accumulator.
enum { MAX_INT8_DEPTH = INT32_MAX / (128 * 128) };

static inline bool is_float(const Node *node) { return node->type == KILN_FLOAT32 || node->type == KILN_FLOAT16; }
static inline bool has_one_scale(const Node *node) {
  return is_float(node) || (node->type == KILN_INT8 && node->quantization.scale_count == 1);
}

static inline bool has_fixed_channels(const Node *node) { return !size_is_free(shape_last(&node->shape)); }

// A layer with one K segment and no parts yet, if the node can start one.
bool describe_root(const Network *network, const Node *node, Layer *layer);
// An input of an epilogue's node that is not one of the layer's own values, as it lies in memory.
EpilogueOperand describe_operand(const Node *node, const Node *reader);

#endif
