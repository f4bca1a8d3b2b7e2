// A fusion group: the nodes that one kernel computes, and the conditions under which it may take another.
#ifndef KILN_LOWER_GROUP_H
#define KILN_LOWER_GROUP_H

#include "lower/uses.h"

enum { MAX_ANCHORS = 2 };

typedef struct Group {
  const struct FusionRule *rule;
  const Node **values;  // the root, and then its consumers in the graph's order
  int32_t value_count;
  LIST(const Node *) producers;  // one that is evaluated at several places is listed for each
  // The root and the producers that are not injective, such as a convolution. They decide the form of the kernel.
  const Node *anchors[MAX_ANCHORS];
  int32_t anchor_count;

  // The kernel runs where the node with this index stands in the graph: after all that it reads, and before all that
  // reads it. Only the groups of one concat share a position.
  int32_t position;
  int32_t first_input, end_input;  // the root's inputs that it covers: all of them, unless a concat is split
  int32_t operands;                // the inputs of all the nodes in its code, which bounds its size and its arguments
  bool reindexed;                  // a transpose or a slice among the consumers has changed where elements go
  struct Group *next_sibling;
} Group;

static inline const Node *group_root(const Group *group) { return group->values[0]; }
static inline const Node *group_result(const Group *group) { return group->values[group->value_count - 1]; }
bool group_has_value(const Group *group, const Node *node);
// Whether a value is an output or is read outside the group, so that the kernel must store it.
bool group_value_escapes(const Uses *uses, const Group *group, const Node *value);

// For one kernel that computes several groups with their siblings: the index of the first node outside them all that
// reads the value, or INT32_MAX if none does. The caller reads an output, and counts as -1, before all nodes.
int32_t groups_first_outside_reader(const Uses *uses, const Group *const *groups, int32_t count, const Node *value);

// Whether the node reads a tensor that is neither a constant nor one of the group's values.
bool group_must_wait_for(const Group *group, const Node *node);
// Whether a node that reads some of the group's values, and comes after them all, may become its last value.
bool group_can_take_consumer(const Uses *uses, const Group *group, const Node *node, bool multi_output);
// Whether the group could run at any time after its root's first input is written.
bool group_reads_one_tensor(const Group *group);

// Whether each element can be computed by itself from its index, with no loop: an element-wise op, or data movement.
bool node_is_injective(const Node *node);
// Whether element i of the node is made from element i of that input, and from no other of its elements.
bool node_reads_elementwise(const Node *node, const Node *input);

#endif
