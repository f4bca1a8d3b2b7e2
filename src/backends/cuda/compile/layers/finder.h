// What the two halves of find_layers share.
#ifndef KILN_BACKENDS_CUDA_LAYERS_FINDER_H
#define KILN_BACKENDS_CUDA_LAYERS_FINDER_H

#include "backends/cuda/compile/layers/layers.h"

typedef struct Finder {
  const Network *network;
  bool *taken;
  int32_t *depths;  // by node: the most windows and products on a path from an input
} Finder;

static inline bool is_float(const Node *node) { return node->type == KILN_FLOAT32 || node->type == KILN_FLOAT16; }

static inline bool has_one_scale(const Node *node) {
  return is_float(node) || (node->type == KILN_INT8 && node->quantization.scale_count == 1);
}

// Adds a map or a reshape to the values of a layer of one part, if that can compute it.
bool absorb_node(const Finder *finder, Layer *layer, const Node *node);
// Adds all that it can, and marks the values that escape.
void grow_epilogue(const Finder *finder, Layer *layer);

#endif
