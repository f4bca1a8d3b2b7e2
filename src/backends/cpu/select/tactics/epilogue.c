// Which element-wise nodes a layer's epilogue can apply, and how it applies each.
#include "backends/cpu/select/tactics/layer.h"

static const Node *other_operand(const Node *map, const Node *known) { return map->inputs[map->inputs[0] == known]; }

// An epilogue is a residual, then a clamp, then post-ops, and any of them may be missing.
typedef enum Role { ROLE_NONE, ROLE_RESIDUAL, ROLE_CLAMP, ROLE_POST_OP, ROLE_COPY } Role;

// What `map` is to the layer, as the consumer of value number `after`.
static Role role_of(const Group *group, int32_t after, const Node *map) {
  const Node *other = map->input_count == 2 ? other_operand(map, group->values[after]) : NULL;
  if (after == 0 && node_is_map(map, MAP_ADD) && shape_equal(&other->shape, &map->shape) &&
      (!node_is_int8_activation(other) || node_is_int8_activation(group_root(group)->inputs[0])))
    return ROLE_RESIDUAL;
  if (node_is_map(map, MAP_CLAMP) &&
      (after == 0 || (after == 1 && role_of(group, 0, group->values[1]) == ROLE_RESIDUAL)))
    return ROLE_CLAMP;
  if (other && (!node_is_constant(other) || node_elements(other) != shape_last(&other->shape))) return ROLE_NONE;
  return node_is_map(map, MAP_COPY) ? ROLE_COPY : ROLE_POST_OP;
}

bool layer_accepts_consumer(const Fusion *fusion, const Group *group, const Node *node) {
  int32_t post_ops = 0;
  for (int32_t i = 1; i < group->value_count; i++) post_ops += role_of(group, i - 1, group->values[i]) == ROLE_POST_OP;
  return post_ops < MAX_POST_OPS && map_applies_in_place(fusion->policy.context, node, group_result(group)) &&
         role_of(group, group->value_count - 1, node) != ROLE_NONE;
}

static kiln_status add_to_epilogue(Step *step, const Group *group, int32_t after) {
  CpuLayer *layer = step->layer;
  const Node *map = group->values[after + 1];
  const Node *other = map->input_count == 2 ? other_operand(map, group->values[after]) : NULL;
  const Role role = role_of(group, after, map);
  if (role == ROLE_RESIDUAL) {
    layer->has_residual = true;
    step->overwrites = other;
  } else if (role == ROLE_CLAMP) {
    layer->low = map->as.map.a;
    layer->high = map->as.map.b;
  } else if (role == ROLE_POST_OP) {
    layer->post_ops[layer->post_op_count++] =
        (PostOp){map->as.map, other ? (int32_t)step->inputs.count : 0, map->inputs[0] == other};
  }
  return other ? step_add_input(step, other) : KILN_OK;
}

kiln_status layer_take_epilogue(Step *step, const Group *group) {
  for (int32_t i = 0; i + 1 < group->value_count; i++) TRY(add_to_epilogue(step, group, i));
  return KILN_OK;
}
