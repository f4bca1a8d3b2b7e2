// A problem is a run of neighbouring layers for one kernel to compute.
#ifndef KILN_BACKENDS_CUDA_TACTICS_PROBLEM_H
#define KILN_BACKENDS_CUDA_TACTICS_PROBLEM_H

#include "backends/cuda/layers.h"

enum { MAX_FUSED_LAYERS = 8 };

typedef struct Problem {
  const Network *network;
  const Layer *layers;
  int32_t layer_count;
} Problem;

// Whether one kernel may compute these layers: nothing else reads the values of any but the last, or an exposed one.
bool problem_is_closed(const Problem *problem);
// The input of a last layer that pools each pixel once, if later kernels read it too; else NULL. Whichever block needs
// a pixel for the pool can store it for them, as for a U-Net's skip connection or for squeeze-and-excite.
const Node *problem_exposed_value(const Problem *problem);
// Whether a layer before the last computes the node.
bool problem_holds(const Problem *problem, const Node *node);

#endif
