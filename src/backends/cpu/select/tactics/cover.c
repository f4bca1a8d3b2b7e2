// Covers a graph with steps: the first tactic in the table that accepts a node computes it.
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/select/tactics/layer.h"

// The layers come first, in a pass of their own, so that they have the first pick of the element-wise nodes.
static const Tactic *const layer_tactics[] = {&cpu_tactic_winograd, &cpu_tactic_paired,    &cpu_tactic_strassen,
                                              &cpu_tactic_dots,     &cpu_tactic_depthwise, &cpu_tactic_integer,
                                              &cpu_tactic_direct,   &cpu_tactic_pool,      NULL};
static const Tactic *const other_tactics[] = {&cpu_tactic_view,
                                              &cpu_tactic_move,
                                              &cpu_tactic_gather,
                                              &cpu_tactic_map,
                                              &cpu_tactic_matmul,
                                              &cpu_tactic_recurrent,
                                              &cpu_tactic_reduce,
                                              &cpu_tactic_along_rows,
                                              &cpu_tactic_resize,
                                              &cpu_tactic_reference,
                                              NULL};

const Node *planner_next(const Planner *planner, const Step *step) {
  const Node *user = uses_sole_reader(&planner->uses, step->output.node);
  return user && !planner->step_of[user->index] ? user : NULL;
}

kiln_status planner_take(Planner *planner, Step *step, const Node *node) {
  TRY(LIST_PUSH(&step->nodes, node->index));
  planner->step_of[node->index] = step;
  step->output.node = node;
  return KILN_OK;
}

kiln_status step_add_input(Step *step, const Node *node) { return LIST_PUSH(&step->inputs, (Operand){node}); }

kiln_status step_add_node_inputs(Step *step) {
  for (int32_t i = 0; i < step->node->input_count; i++) TRY(step_add_input(step, step->node->inputs[i]));
  return KILN_OK;
}

int32_t planner_parts(const Planner *planner, double cycles) {
  // The least of cycles / parts + parts * cycles_per_part.
  const double parts = sqrt(cycles / planner->settings->cycles_per_part);
  return parts < 1 ? 1 : parts > planner->settings->threads ? planner->settings->threads : (int32_t)parts;
}

bool node_has_levels(const Node *node) {
  return node->type == KILN_INT8 && node->quantization.scale_count == 1 && node->op != OP_CONSTANT;
}

static bool has_only(const Node *node, bool levels) {
  for (int32_t i = -1; i < node->input_count; i++) {
    const Node *tensor = i < 0 ? node : node->inputs[i];
    const bool constant = node_is_constant(tensor) && node_is_narrow_real(tensor);
    if (tensor->type != KILN_FLOAT32 && !constant && !(levels && node_has_levels(tensor))) return false;
  }
  return true;
}

bool node_is_all_floats(const Node *node) { return has_only(node, false); }
bool node_is_all_reals(const Node *node) { return has_only(node, true); }

static bool has_empty_tensor(const Node *node) {
  for (int32_t i = 0; i < node->input_count; i++)
    if (node_elements(node->inputs[i]) == 0) return true;
  return node_elements(node) == 0;
}

static kiln_status add_step(Planner *planner, const Tactic *tactic, const Node *node) {
  Step *step = ARENA_NEW(&planner->program->arena, Step, 1);
  if (!step) return error_status();
  *step = (Step){.tactic = tactic, .name = tactic->name, .node = node, .phases = 1, .parts = 1};
  TRY(LIST_PUSH(&planner->schedule->steps, step));
  TRY(planner_take(planner, step, node));
  return tactic->claim ? tactic->claim(planner, step) : step_add_node_inputs(step);
}

static kiln_status cover_with(Planner *planner, const Tactic *const *tactics) {
  const Graph *graph = planner->schedule->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->op == OP_INPUT || node->op == OP_CONSTANT) continue;
    for (const Tactic *const *tactic = tactics; *tactic && !planner->step_of[i]; tactic++) {
      if (*tactic != &cpu_tactic_reference && has_empty_tensor(node)) continue;
      if ((*tactic)->accepts(planner, node)) TRY(add_step(planner, *tactic, node));
    }
  }
  return KILN_OK;
}

// A step runs where its last node stood, when all that it reads is there.
static int by_result(const void *a, const void *b) {
  return (*(Step *const *)a)->output.node->index - (*(Step *const *)b)->output.node->index;
}

static kiln_status bind_constant(CpuProgram *program, const Step *step, Operand *operand) {
  const Node *node = operand->node;
  const Constants wanted = step->tactic->constants;
  operand->constant = node->data;
  if (!node_is_narrow_real(node) || wanted == AS_THEY_ARE ||
      (wanted == AS_THE_RESULT && node->type == step->node->type))
    return KILN_OK;
  Packed *packed = &program->packed[node->index];
  if (!packed->weights) {
    float *floats = cpu_program_weights(program, (size_t)node_elements(node) * sizeof(float));
    if (!floats) return error_status();
    constant_to_floats(node, floats);
    packed->weights = floats;
  }
  operand->constant = packed->weights;
  return KILN_OK;
}

static kiln_status prepare_step(Planner *planner, Step *step) {
  for (size_t i = 0; i < step->inputs.count; i++) {
    Operand *input = &step->inputs.items[i];
    if (input->node->op == OP_CONSTANT) TRY(bind_constant(planner->program, step, input));
  }
  if (step->tactic->prepare) TRY(step->tactic->prepare(planner, step));
  if (step->layer) TRY(cpu_chain_prepare(planner, step));
  Schedule *schedule = planner->schedule;
  schedule->scratch_bytes = (size_t)max64((int64_t)schedule->scratch_bytes, (int64_t)step->scratch_bytes);
  return KILN_OK;
}

static kiln_status plan_steps(Planner *planner) {
  Schedule *schedule = planner->schedule;
  TRY(cover_with(planner, layer_tactics));
  TRY(cover_with(planner, other_tactics));
  if (schedule->steps.count) qsort(schedule->steps.items, schedule->steps.count, sizeof(Step *), by_result);
  cpu_chain_layers(planner);
  TRY(cpu_lay_out(planner));
  for (size_t i = 0; i < schedule->steps.count; i++) TRY(prepare_step(planner, schedule->steps.items[i]));
  return KILN_OK;
}

kiln_status cpu_cover(CpuProgram *program, Schedule *schedule) {
  Arena arena = {0};
  Planner planner = {program, &program->settings, schedule, ARENA_NEW(&arena, Step *, schedule->graph->nodes.count)};
  kiln_status status = planner.step_of ? uses_find(schedule->graph, &arena, &planner.uses) : error_status();
  if (status == KILN_OK) status = plan_steps(&planner);
  arena_free(&arena);
  return status;
}
