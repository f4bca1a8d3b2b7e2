// The fusion rule of the tuned kernels: which groups of nodes they can compute as one layer, and which are worth it.
#ifndef KILN_BACKENDS_CUDA_LAYERS_RULE_H
#define KILN_BACKENDS_CUDA_LAYERS_RULE_H

#include "backends/cuda/compile/network.h"
#include "lower/fusion.h"

// The policy's context must be one of these.
typedef struct LayerContext {
  const Network *network;
  const int32_t *depths;  // by node index: the most windows, GEMMs and reductions on a path from an input
} LayerContext;

// It lives in the arena of the network's graph.
const LayerContext *layer_context_create(const Network *network);
extern const FusionRule layer_rule;

#endif
