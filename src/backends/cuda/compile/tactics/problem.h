// A problem is a run of neighbouring layers for one kernel to compute.
#ifndef KILN_BACKENDS_CUDA_TACTICS_PROBLEM_H
#define KILN_BACKENDS_CUDA_TACTICS_PROBLEM_H

#include "backends/cuda/compile/layers/layers.h"

enum { MAX_STAGES = 8, MAX_FUSED_LAYERS = MAX_STAGES + 1 };

typedef struct Problem {
  const Network *network;
  const Layer *layers;
  int32_t layer_count;
} Problem;

// The layers but for a first that only rounds an image, which is done as that is loaded.
static inline int32_t problem_stages(const Problem *problem) {
  return problem->layer_count - (problem->layer_count > 1 && layer_only_quantizes(problem->layers));
}

// Whether one kernel may compute these layers: they are few enough, and only the last one's values and an exposed one
// are read outside.
bool problem_can_fuse(const Problem *problem);
// The input of a last layer that pools each pixel once, if later kernels read it too; else NULL. Whichever block needs
// a pixel for the pool can store it for them, as for a U-Net's skip connection or for squeeze-and-excite.
const Node *problem_exposed_value(const Problem *problem);
// The index of the layer before the last that computes the node, or -1.
int32_t problem_writer(const Problem *problem, const Node *node);
static inline bool problem_has_intermediate(const Problem *problem, const Node *node) {
  return problem_writer(problem, node) >= 0;
}

#endif
