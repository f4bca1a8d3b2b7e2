// What the general kernels fuse. Such a kernel stores one node, its group's root. Injective nodes are inlined into it
// as expressions, and it may hold one anchor, which is the root or reaches it element by element.
#ifndef KILN_BACKENDS_CUDA_GENERAL_FUSION_H
#define KILN_BACKENDS_CUDA_GENERAL_FUSION_H

#include "lower/fusion.h"

// It takes any root, so it is a policy's last rule.
extern const FusionRule general_rule;

// The bytes in the smallest element among the group's activations.
int32_t group_narrowest_element(const Group *group);

#endif
