// What a group may legally take.
#include "lower/group.h"

#include "lower/placement.h"

bool node_is_injective(const Node *node) {
  static const bool injective[OP_COUNT] = {
      [OP_MAP] = true,       [OP_CAST] = true,   [OP_RESHAPE] = true, [OP_BROADCAST] = true,
      [OP_TRANSPOSE] = true, [OP_SLICE] = true,  [OP_PAD] = true,     [OP_CONCAT] = true,
      [OP_GATHER] = true,    [OP_RESIZE] = true, [OP_SIZES] = true,   [OP_IOTA] = true};
  return injective[node->op];
}

bool node_reads_elementwise(const Node *node, const Node *input) {
  return node->op == OP_MAP ? !node_broadcasts(node, input) : node->op == OP_CAST || node->op == OP_RESHAPE;
}

bool group_has_value(const Group *group, const Node *node) {
  for (int32_t i = 0; i < group->value_count; i++)
    if (group->values[i] == node) return true;
  return false;
}

// As if `joining` were in the group already.
static bool escapes(const Uses *uses, const Group *group, const Node *value, const Node *joining) {
  const Readers *readers = uses_readers(uses, value);
  for (int32_t i = 0; i < readers->count; i++)
    if (readers->nodes[i] != joining && !group_has_value(group, readers->nodes[i])) return true;
  return uses_is_output(uses, value);
}

bool group_value_escapes(const Uses *uses, const Group *group, const Node *value) {
  return escapes(uses, group, value, NULL);
}

static bool computes(const Group *group, const Node *node) {
  for (size_t i = 0; i < group->producers.count; i++)
    if (group->producers.items[i] == node) return true;
  return group_has_value(group, node) || (group->next_sibling && computes(group->next_sibling, node));
}

int32_t groups_first_outside_reader(const Uses *uses, const Group *const *groups, int32_t count, const Node *value) {
  if (uses_is_output(uses, value)) return -1;
  const Readers *readers = uses_readers(uses, value);
  for (int32_t i = 0; i < readers->count; i++) {
    int32_t inside = 0;
    while (inside < count && !computes(groups[inside], readers->nodes[i])) inside++;
    if (inside == count) return readers->nodes[i]->index;
  }
  return INT32_MAX;
}

bool group_must_wait_for(const Group *group, const Node *node) {
  for (int32_t i = 0; i < node->input_count; i++)
    if (!node_is_constant(node->inputs[i]) && !group_has_value(group, node->inputs[i])) return true;
  return false;
}

// A kernel holds one element of each value at a time, so a consumer can use only the elements at its own index. A
// transpose or a slice of the last value only changes where that element goes, and it then meets no other tensor.
static bool has_its_values_at_hand(const Uses *uses, const Group *group, const Node *node) {
  const bool reindexes = node->op == OP_TRANSPOSE || node->op == OP_SLICE;
  if (reindexes || group->reindexed)
    return node->input_count == 1 && uses_sole_reader(uses, group_result(group)) == node &&
           (reindexes || node_reads_elementwise(node, group_result(group)));
  for (int32_t i = 0; i < node->input_count; i++)
    if (group_has_value(group, node->inputs[i]) && !node_reads_elementwise(node, node->inputs[i])) return false;
  return true;
}

// A consumer that reads another tensor delays the whole group to its own position. Whatever reads one of the earlier
// values would be delayed too, and might be what computes that tensor, which would close a cycle. So a group waits only
// while nothing waits for it.
bool group_can_take_consumer(const Uses *uses, const Group *group, const Node *node, bool multi_output) {
  if (!has_its_values_at_hand(uses, group, node)) return false;
  if (multi_output && !group_must_wait_for(group, node)) return true;
  for (int32_t i = 0; i < group->value_count; i++)
    if (escapes(uses, group, group->values[i], node)) return false;
  return true;
}

bool group_reads_one_tensor(const Group *group) {
  const Node *root = group_root(group);
  for (int32_t i = 1; i < root->input_count; i++)
    if (!node_is_constant(root->inputs[i])) return false;
  return group->position == root->index;
}
