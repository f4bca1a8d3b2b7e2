// Divides the nodes that no tactic took into steps, each of which becomes one kernel.
#ifndef KILN_BACKENDS_CUDA_GENERAL_FUSION_H
#define KILN_BACKENDS_CUDA_GENERAL_FUSION_H

#include "backends/cuda/compile/network.h"

// A step stores one node. Element-wise nodes and moves are inlined into it as expressions, and it may hold one node of
// any other op, its anchor, which then decides the form of the kernel.
typedef struct GeneralStep {
  const Node *result;
  const Node *anchor;            // NULL, the result itself, or a node that reaches the result element by element
  int32_t first_part, end_part;  // the inputs of the result that it covers: all of them, except for a wide join
  int32_t narrowest;             // bytes in the smallest element among its activations
  int32_t size;                  // operands in its text, which bounds its arguments and the time to compile it
} GeneralStep;

typedef struct GeneralFusion {
  LIST(GeneralStep) steps;  // from the last to run to the first
  bool *in_memory;          // by node index
} GeneralFusion;

kiln_status general_fuse(const Network *network, const bool *taken, GeneralFusion *fusion);
void general_fusion_free(GeneralFusion *fusion);

// Whether element i of the node is made from element i of that input, and from no other of its elements.
static inline bool reads_in_step(const Node *node, const Node *input) {
  return (node->op == OP_MAP || node->op == OP_CAST || node->op == OP_RESHAPE) &&
         node_elements(node) == node_elements(input);
}

#endif
