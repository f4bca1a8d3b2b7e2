// The CPU's policy for aliases and buffers, and what its steps read and write. src/lower decides where tensors lie.
#include "backends/cpu/select/layout.h"

#include "lower/buffers.h"

#include <stdlib.h>

enum { GUARD_BYTES = 256 };

// ---- Aliases

// The context says, by node index, which tensors some step needs without gaps.
static bool accepts_placement(const void *needs_dense, const Node *node, Placement placement) {
  return placement_is_dense(placement, node) || !((const bool *)needs_dense)[node->index];
}

static bool accepts_slice(const void *context, const Node *slice, Placement placement) {
  (void)context, (void)slice, (void)placement;
  return true;
}

static kiln_status find_aliases(const Planner *planner, Arena *arena, Aliases *aliases) {
  const CpuSchedule *schedule = planner->schedule;
  bool *needs_dense = ARENA_NEW(arena, bool, schedule->graph->nodes.count);
  if (!needs_dense) return error_status();
  for (size_t i = 0; i < schedule->steps.count; i++) {
    const Step *step = schedule->steps.items[i];
    if (step->strided) continue;
    needs_dense[step->output.node->index] = true;
    for (size_t j = 0; j < step->inputs.count; j++) needs_dense[step->inputs.items[j].node->index] = true;
  }
  const AliasPolicy policy = {needs_dense, accepts_placement, accepts_slice, .partial_concats = true};
  return aliases_find(&planner->uses, &policy, arena, aliases);
}

// ---- Buffers

typedef struct Layout {
  const Planner *planner;
  Aliases aliases;
  int32_t *numbers;  // by node index: the number of the step with that result
  BufferUses uses;
  LIST(size_t *) offsets;  // where each use's answer goes
} Layout;

static kiln_status add_use(Layout *layout, BufferUse use, size_t *offset) {
  TRY(LIST_PUSH(&layout->uses, use));
  return LIST_PUSH(&layout->offsets, offset);
}

// Constants lie in the program, and the tensors inside a chain lie in a thread's scratch.
static kiln_status add_operand(Layout *layout, Operand *operand, BufferUse use) {
  const Step *writer = layout->planner->step_of[operand->node->index];
  operand->stride = aliases_placement(&layout->aliases, operand->node).pitch;
  use.node = operand->node;
  return use.node->op == OP_CONSTANT || (writer && writer->chain_end) ? KILN_OK
                                                                      : add_use(layout, use, &operand->offset);
}

// All the layers of a chain run at once, as its last step, and their strips and threads run ahead of each other.
static kiln_status add_step(Layout *layout, Step *step) {
  const int32_t number = layout->numbers[(step->chain_end ? step->chain_end : step)->output.node->index];
  for (size_t i = 0; i < step->inputs.count; i++) TRY(add_operand(layout, &step->inputs.items[i], (BufferUse){number}));
  return add_operand(layout, &step->output, (BufferUse){number, .writes = true, .overwrites = step->overwrites});
}

static kiln_status list_uses(Layout *layout) {
  const CpuSchedule *schedule = layout->planner->schedule;
  const Graph *graph = schedule->graph;
  Step **steps = schedule->steps.items;
  const int32_t count = (int32_t)schedule->steps.count;
  for (int32_t i = 0; i < count; i++) layout->numbers[steps[i]->output.node->index] = i;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    schedule->inputs[i] = (Operand){graph->inputs.items[i].node};
    TRY(add_operand(layout, &schedule->inputs[i], (BufferUse){0, .writes = true}));
  }
  for (int32_t i = 0; i < count; i++) TRY(add_step(layout, steps[i]));
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const Node *node = graph->outputs.items[i].node;
    schedule->outputs[i] = (Operand){node, node->op == OP_CONSTANT ? node->data : NULL};
    TRY(add_operand(layout, &schedule->outputs[i], (BufferUse){count}));
  }
  for (int32_t i = 0; i < count; i++)
    if (steps[i]->shared_bytes)
      TRY(add_use(layout, (BufferUse){i, .scratch_bytes = steps[i]->shared_bytes}, &steps[i]->shared_offset));
  return KILN_OK;
}

static kiln_status lay_out(Layout *layout, Arena *arena) {
  const Planner *planner = layout->planner;
  CpuSchedule *schedule = planner->schedule;
  layout->numbers = ARENA_NEW(arena, int32_t, schedule->graph->nodes.count);
  if (!layout->numbers) return error_status();
  TRY(find_aliases(planner, arena, &layout->aliases));
  TRY(list_uses(layout));
  const BufferPolicy policy = {CPU_ALIGNMENT, .guard_bytes = planner->settings->guarded ? GUARD_BYTES : 0};
  TRY(buffers_assign(&layout->aliases, &policy, &layout->uses, &schedule->memory_bytes));
  for (size_t i = 0; i < layout->uses.count; i++) *layout->offsets.items[i] = layout->uses.items[i].offset;
  return KILN_OK;
}

kiln_status cpu_lay_out(const Planner *planner) {
  Arena arena = {0};
  Layout layout = {planner};
  const kiln_status status = lay_out(&layout, &arena);
  free(layout.uses.items);
  free(layout.offsets.items);
  arena_free(&arena);
  return status;
}
