// The general kernels can inline anything that is legal, so their rule only weighs recomputing against storing.
#include "backends/cuda/compile/general/fusion.h"

#include "backends/cuda/executable/executable.h"
#include "base/numbers.h"
#include "base/types.h"
#include "graph/bind.h"
#include "graph/counts.h"

enum { FREE_EVALUATIONS = 32768 };  // so few that even a small GPU does them in less time than one more kernel

// Whether evaluating it again takes much more than loading it would.
static bool is_costly(const Node *node) {
  static const bool cheap[MAP_FUNCTION_COUNT] = {
      [MAP_COPY] = true,       [MAP_NEGATE] = true,       [MAP_ABS] = true,     [MAP_CLAMP] = true,
      [MAP_LEAKY_RELU] = true, [MAP_HARD_SIGMOID] = true, [MAP_ADD] = true,     [MAP_SUBTRACT] = true,
      [MAP_MULTIPLY] = true,   [MAP_MINIMUM] = true,      [MAP_MAXIMUM] = true, [MAP_PRELU] = true,
      [MAP_EQUAL] = true,      [MAP_NOT_EQUAL] = true,    [MAP_LESS] = true,    [MAP_LESS_EQUAL] = true,
      [MAP_SELECT] = true};
  if (node->op != OP_MAP) return node->op == OP_RESIZE && node->as.resize.interpolation == RESIZE_LINEAR;
  int streams = 0;
  for (int i = 0; i < node->input_count; i++) streams += node_reads_elementwise(node, node->inputs[i]);
  return streams > 1 || !cheap[node->as.map.function];
}

static bool accepts_producer(const Fusion *fusion, const Group *group, const Node *node, float evaluations) {
  // A kernel that binds a count runs even when a rule is broken, so it must not index by earlier counts.
  for (int i = 0; group_root(group)->op == OP_BIND_COUNT && i < node->input_count; i++)
    if (shape_depends_on_data(fusion->uses->graph->sizes, &node->inputs[i]->shape)) return false;
  const Shape typical = shape_bind(&node->shape, fusion->policy.size_values);
  return evaluations <= 1 || !is_costly(node) || evaluations * (float)shape_elements(&typical) <= FREE_EVALUATIONS;
}

const FusionRule general_rule = {
    .accepts_producer = accepts_producer,
    .max_anchors = 1,
    .max_operands = MAX_POINTERS / 2 - 8,  // an operand may bring a table with it
    .max_concat_inputs = 48,
};

static int64_t narrowest_input(const Node *node, int32_t first, int32_t end) {
  int64_t bytes = INT32_MAX;
  for (int32_t i = first; i < end; i++)
    if (node->inputs[i]->op != OP_CONSTANT && !node_is_empty(node->inputs[i]))
      bytes = min64(bytes, (int64_t)type_size(node->inputs[i]->type));
  return bytes;
}

int32_t group_narrowest_element(const Group *group) {
  const Node *root = group_root(group);
  int64_t bytes = min64((int64_t)type_size(root->type), narrowest_input(root, group->first_input, group->end_input));
  for (size_t i = 0; i < group->producers.count; i++)
    bytes = min64(bytes, narrowest_input(group->producers.items[i], 0, group->producers.items[i]->input_count));
  return (int32_t)bytes;
}
