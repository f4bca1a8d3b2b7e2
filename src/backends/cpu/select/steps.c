// Partitions a graph into fusion groups, and gives each to the first tactic in the table that accepts its root.
#include "backends/cpu/select/steps.h"

#include "backends/cpu/select/layout.h"
#include "backends/cpu/select/tactics/layer.h"
#include "backends/cpu/select/tactics/panels.h"

// The first LAYER_TACTICS of these compute layers, which take an epilogue.
enum { LAYER_TACTICS = 8 };
static const Tactic *const tactics[] = {
    &cpu_tactic_winograd,     &cpu_tactic_paired,  &cpu_tactic_strassen,  &cpu_tactic_dots,
    &cpu_tactic_depthwise,    &cpu_tactic_integer, &cpu_tactic_direct,    &cpu_tactic_pool,
    &cpu_tactic_view,         &cpu_tactic_move,    &cpu_tactic_gather,    &cpu_tactic_cast,
    &cpu_tactic_map,          &cpu_tactic_matmul,  &cpu_tactic_recurrent, &cpu_tactic_reduce,
    &cpu_tactic_along_rows,   &cpu_tactic_resize,  &cpu_tactic_typed_map, &cpu_tactic_suppress,
    &cpu_tactic_top_k,        &cpu_tactic_compact, &cpu_tactic_attention, &cpu_tactic_moments,
    &cpu_tactic_typed_reduce, &cpu_tactic_scan,    &cpu_tactic_scatter,   &cpu_tactic_reference};

// The index of the first tactic that accepts the node. Only the last one, the reference, can read an empty tensor.
static size_t select_tactic(const Planner *planner, const Node *node) {
  for (int32_t i = 0; i < node->input_count; i++)
    if (node_is_empty(node->inputs[i])) return COUNT_OF(tactics) - 1;
  size_t index = 0;
  while (!tactics[index]->accepts(planner, node)) index++;
  return index;
}

static bool starts_layer(const Fusion *fusion, const Node *node) {
  return select_tactic(fusion->policy.context, node) < LAYER_TACTICS;
}

static kiln_status add_step(Planner *planner, const Group *group) {
  const Node *root = group_root(group);
  const Tactic *tactic = tactics[select_tactic(planner, root)];
  Step *step = ARENA_NEW(&planner->program->arena, Step, 1);
  if (!step) return error_status();
  *step = (Step){tactic->run, tactic->name, root, .output = {group_result(group)}, .phases = 1, .parts = 1};
  TRY(LIST_PUSH(&planner->schedule->steps, step));
  for (int32_t i = 0; i < group->value_count; i++) {
    TRY(LIST_PUSH(&step->nodes, group->values[i]->index));
    planner->step_of[group->values[i]->index] = step;
  }
  planner->tactic_of[root->index] = tactic;
  planner->group = group;
  return tactic->claim ? tactic->claim(planner, step) : step_add_node_inputs(step);
}

// Layers have the first pick of the element-wise nodes. Any other kernel computes one node.
static kiln_status add_steps(Planner *planner) {
  static const FusionRule layer_rule = {starts_layer, layer_accepts_consumer, .max_consumers = MAX_LAYER_CONSUMERS};
  static const FusionRule single_rule = {0};
  static const FusionRule *const rules[] = {&layer_rule, &cpu_map_rule, &single_rule};
  Fusion fusion;
  kiln_status status = fusion_find(&planner->uses, &(FusionPolicy){rules, .context = planner}, &fusion);
  for (size_t i = 0; i < fusion.groups.count && status == KILN_OK; i++)
    status = add_step(planner, fusion.groups.items[i]);
  planner->group = NULL;
  fusion_free(&fusion);
  return status;
}

static kiln_status bind_constant(CpuProgram *program, const Step *step, Constants wanted, Operand *operand) {
  const Node *node = operand->node;
  operand->constant = node->data;
  if (!node_is_narrow_real(node) || wanted == AS_THEY_ARE ||
      (wanted == AS_THE_RESULT && node->type == step->node->type))
    return KILN_OK;
  bool is_new;
  float *floats = panels_reserve(program, (Packing){node, PACKED_FLOATS}, &program->packed[node->index], &(Panels){0},
                                 (size_t)node_elements(node) * sizeof(float), &is_new);
  if (!floats) return error_status();
  if (is_new) constant_to_floats(node, floats);
  operand->constant = floats;
  return KILN_OK;
}

static kiln_status prepare_step(Planner *planner, Step *step) {
  const Tactic *tactic = planner->tactic_of[step->node->index];
  for (size_t i = 0; i < step->inputs.count; i++) {
    Operand *input = &step->inputs.items[i];
    if (input->node->op == OP_CONSTANT) TRY(bind_constant(planner->program, step, tactic->constants, input));
  }
  if (tactic->prepare) TRY(tactic->prepare(planner, step));
  if (step->layer) TRY(cpu_chain_prepare(planner, step));
  const WeightOwner *owner = &planner->settings->weight_owner;
  const Node *kernel = step->layer ? step->layer->shape.kernel : NULL;
  if (owner->drop && kernel && kernel->uses == 1) owner->drop(owner->context, kernel);
  CpuSchedule *schedule = planner->schedule;
  schedule->scratch_bytes = (size_t)max64((int64_t)schedule->scratch_bytes, (int64_t)step->scratch_bytes);
  return KILN_OK;
}

static kiln_status plan_steps(Planner *planner) {
  CpuSchedule *schedule = planner->schedule;
  TRY(add_steps(planner));
  cpu_chain_layers(planner);
  TRY(cpu_lay_out(planner));
  for (size_t i = 0; i < schedule->steps.count; i++) TRY(prepare_step(planner, schedule->steps.items[i]));
  return KILN_OK;
}

kiln_status cpu_select_kernels(CpuProgram *program, CpuSchedule *schedule) {
  Arena arena = {0};
  const size_t count = schedule->graph->nodes.count;
  Planner planner = {program, &program->settings, schedule, ARENA_NEW(&arena, Step *, count),
                     ARENA_NEW(&arena, const Tactic *, count)};
  kiln_status status =
      planner.step_of && planner.tactic_of ? uses_find(schedule->graph, &arena, &planner.uses) : error_status();
  if (status == KILN_OK) status = plan_steps(&planner);
  arena_free(&arena);
  return status;
}
