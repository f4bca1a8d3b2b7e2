// Fusion: partitions a graph into groups of nodes, each of which becomes one kernel.
//
// A group starts at a root, which unlike XLA's need not be its output, and grows in three ways.
//   consumers  Nodes after the root are applied to its values before they are stored. This is epilogue fusion.
//   producers  Nodes before it are computed where they are read, and never stored. Several groups may inline one.
//   siblings   Groups that read the same tensor share a kernel. This is horizontal fusion.
//
// This folder decides what is legal: that the groups can run in some order, that whatever is read outside a group is
// stored, and that each value is at hand where it is needed. A backend gives a rule for each family of its kernels,
// which says only what those kernels can do, and what is worth doing. A rule is asked only about legal fusions.
#ifndef KILN_LOWER_FUSION_H
#define KILN_LOWER_FUSION_H

#include "lower/aliases.h"
#include "lower/group.h"

typedef struct Fusion Fusion;

// A predicate that is NULL accepts nothing, except for `accepts_root`.
typedef struct FusionRule {
  // NULL in a policy's last rule, and only there: that one takes whatever is left.
  bool (*accepts_root)(const Fusion *fusion, const Node *node);
  bool (*accepts_consumer)(const Fusion *fusion, const Group *group, const Node *node);
  // `evaluations` estimates how often each of the node's elements would be computed, in all the groups that read it.
  bool (*accepts_producer)(const Fusion *fusion, const Group *group, const Node *node, float evaluations);
  bool (*accepts_sibling)(const Fusion *fusion, const Group *leader, const Group *group);

  bool multi_output;  // a kernel can store any of its values, and not only the last
  int32_t max_consumers, max_anchors, max_siblings;
  // These two have no limit when they are 0. A concat with more inputs is split into several groups.
  int32_t max_operands, max_concat_inputs;
} FusionRule;

typedef struct FusionPolicy {
  const FusionRule *const *rules;  // the earlier ones have the first pick of the nodes
  const Aliases *aliases;          // with these a view gets no group; NULL if tensors are placed after fusion
  const void *context;             // for the rules
  const double *size_values;       // at which free sizes are weighed; NULL if there are none
} FusionPolicy;

// A zeroed Fusion is empty.
struct Fusion {
  const Uses *uses;
  FusionPolicy policy;
  LIST(Group *) groups;  // in an order in which they can run; siblings are reached through their leader
  struct NodeState *nodes;
  Arena arena;
};

// Inputs, constants, empty tensors and what only those need are in no group. Free the result after a failure too.
kiln_status fusion_find(const Uses *uses, const FusionPolicy *policy, Fusion *fusion);
void fusion_free(Fusion *fusion);

// A group that computes the node, or NULL while there is none.
const Group *fusion_group_of(const Fusion *fusion, const Node *node);
// Whether the node is computed as a producer, and so is not in memory.
bool fusion_is_inlined(const Fusion *fusion, const Node *node);

#endif
