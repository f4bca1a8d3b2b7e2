// Alias analysis: which tensors lie inside others, so that a reshape, a slice or a concat moves no data.
//
// A reshape or a slice is a view of its input, and the inputs of a concat are written straight into its result. This
// file decides where that is legal. A backend says only which placements its kernels can address.
#ifndef KILN_LOWER_ALIASES_H
#define KILN_LOWER_ALIASES_H

#include "lower/placement.h"
#include "lower/uses.h"

typedef struct AliasPolicy {
  const void *context;
  // Whether the kernels that write and read the node can address it there. A dense buffer of its own is not asked.
  bool (*accepts_placement)(const void *context, const Node *node, Placement placement);
  // Whether a slice is better read in place than stored by a kernel. NULL stands for never.
  bool (*accepts_slice)(const void *context, const Node *slice, Placement placement);
  // The pitch that it prefers for a buffer which no port or reshape needs dense. NULL stands for no padding.
  int64_t (*padded_pitch)(const Node *node);
  // A concat's kernel can copy some inputs and skip the others. Otherwise all lie in place, or none does.
  bool partial_concats;
} AliasPolicy;

typedef struct Alias {
  Placement placement;
  bool is_view;    // its elements are in place as soon as its inputs' are, so it needs no kernel
  bool is_shared;  // it owns a buffer in which other tensors lie
} Alias;

// A tensor and all that lie in its buffer are stored alike. An input and a constant own their buffers, nothing lies in
// a constant's, and an output is dense and spans a whole buffer.
typedef struct Aliases {
  const Uses *uses;
  Alias *nodes;  // by node index
} Aliases;

// The result lives in `arena`, and borrows `uses`.
kiln_status aliases_find(const Uses *uses, const AliasPolicy *policy, Arena *arena, Aliases *aliases);

static inline Placement aliases_placement(const Aliases *aliases, const Node *node) {
  return aliases->nodes[node->index].placement;
}
static inline bool aliases_is_view(const Aliases *aliases, const Node *node) {
  return aliases->nodes[node->index].is_view;
}
// Whether no other tensor lies in the node's buffer.
static inline bool aliases_is_alone(const Aliases *aliases, const Node *node) {
  return aliases_placement(aliases, node).owner == node && !aliases->nodes[node->index].is_shared;
}

#endif
