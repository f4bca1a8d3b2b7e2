// Decides where each tensor lies. A tensor may lie inside another, which saves the copy that a reshape, a slice of
// channels or a concatenation would make, and the second buffer of a step that can work in place.
#include <stdlib.h>

#include "backends/cpu/select/tactics/layer.h"
#include "backends/memory_planner.h"
#include "base/types.h"

enum { GUARD_BYTES = 256 };

typedef struct Home {
  const Node *parent;        // the tensor that this one lies in, if any
  int64_t first;             // the parent's element at which it starts, and once resolved, the root's
  const Node *root, *below;  // the outermost tensor around it; the way back down while that is being found
  int64_t stride;
  bool dense;       // some step needs it without gaps
  bool overlapped;  // it shares elements with another tensor that is alive at the same time
  bool written;     // by a step, as a whole
  int32_t last_step;
  int32_t buffer;  // for a tensor with no parent, from 1
} Home;

typedef struct Layout {
  Schedule *schedule;
  Home *homes;     // by node index
  int32_t *times;  // by node index: when the step with that result runs
  LIST(Lifetime) buffers;
  size_t guard_bytes;
} Layout;

static Home *home_of(const Layout *layout, const Node *node) { return &layout->homes[node->index]; }

static int32_t time_of(const Layout *layout, const Step *step) {
  return layout->times[(step->host ? step->host : step)->output.node->index];
}

// Calls `visit` for each tensor that a step or a port has in the executor's memory.
typedef kiln_status (*Visit)(Layout *layout, Operand *operand, int32_t time, bool dense);
static kiln_status visit_operands(Layout *layout, Visit visit) {
  const Schedule *schedule = layout->schedule;
  for (size_t i = 0; i < schedule->graph->inputs.count; i++) TRY(visit(layout, &schedule->inputs[i], 0, true));
  for (size_t i = 0; i < schedule->steps.count; i++) {
    Step *step = schedule->steps.items[i];
    for (size_t j = 0; j < step->inputs.count; j++)
      TRY(visit(layout, &step->inputs.items[j], time_of(layout, step), !step->strided));
    TRY(visit(layout, &step->output, time_of(layout, step), !step->strided));
  }
  for (size_t i = 0; i < schedule->graph->outputs.count; i++)
    TRY(visit(layout, &schedule->outputs[i], (int32_t)schedule->steps.count, true));
  return KILN_OK;
}

static kiln_status note_use(Layout *layout, Operand *operand, int32_t time, bool dense) {
  Home *home = home_of(layout, operand->node);
  home->dense |= dense;
  if (time > home->last_step) home->last_step = time;
  return KILN_OK;
}

static void nest(Layout *layout, const Node *node, const Node *parent, int64_t first) {
  Home *home = home_of(layout, node);
  home->parent = parent;
  home->first = first;
  home->overlapped = home_of(layout, parent)->overlapped = true;
}

static bool is_channel_slice(const Node *node) {
  const Shape *shape = &node->shape;
  if (node->op != OP_SLICE || node->inputs[0]->op == OP_CONSTANT || shape->rank == 0) return false;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (node->as.slice.step[axis] != 1) return false;
    if (axis < shape->rank - 1 && shape->dims[axis] != node->inputs[0]->shape.dims[axis]) return false;
  }
  return true;
}

static void nest_views(Layout *layout, const Step *step) {
  const Node *node = step->node;
  if (step->tactic == &cpu_tactic_view) nest(layout, node, node->inputs[0], 0);
  if (step->tactic == &cpu_tactic_move && is_channel_slice(node) && !home_of(layout, node)->dense)
    nest(layout, node, node->inputs[0], node->as.slice.start[node->shape.rank - 1]);
}

static void nest_parts(Layout *layout, const Step *step) {
  const Node *node = step->node;
  if (step->tactic != &cpu_tactic_move || node->op != OP_CONCAT || node->as.concat.axis != node->shape.rank - 1) return;
  int64_t first = 0;
  for (int32_t i = 0; i < node->input_count; first += shape_last(&node->inputs[i++]->shape)) {
    const Home *home = home_of(layout, node->inputs[i]);
    if (home->written && !home->dense && !home->parent) nest(layout, node->inputs[i], node, first);
  }
}

// Counts the steps that run as part of `host` too, since their strips and threads run ahead of each other.
static int count_reads(const Step *host, const Node *node) {
  int count = 0;
  for (const Step *step = host; step; step = step->layer ? step->layer->feeder : NULL)
    for (size_t i = 0; i < step->inputs.count; i++) count += step->inputs.items[i].node == node;
  return count;
}

static void nest_in_place(Layout *layout, const Step *step) {
  if (!step->overwrites || step->host || step->overwrites->op == OP_CONSTANT ||
      step->overwrites->type != step->output.node->type)
    return;
  const Home *input = home_of(layout, step->overwrites);
  Home *output = home_of(layout, step->output.node);
  if (!output->parent && !input->overlapped && input->last_step == time_of(layout, step) &&
      count_reads(step, step->overwrites) == 1)
    output->parent = step->overwrites;
}

static bool is_in_memory(const Layout *layout, const Node *node) {
  return node->op == OP_INPUT || home_of(layout, node)->written;
}

static kiln_status add_buffer(Layout *layout, size_t bytes, int32_t time) {
  return LIST_PUSH(&layout->buffers, (Lifetime){bytes + layout->guard_bytes, time, time});
}

// Finds the tensor's root, and its place and stride there. Each tensor is resolved once, however deep the nesting.
static const Node *resolve(const Layout *layout, const Node *start) {
  const Node *node = start;
  for (const Home *home; !(home = home_of(layout, node))->root && home->parent; node = home->parent)
    home_of(layout, home->parent)->below = node;
  for (;; node = home_of(layout, node)->below) {
    Home *home = home_of(layout, node);
    if (!home->root) {
      const Home *parent = home->parent ? home_of(layout, home->parent) : NULL;
      home->root = parent ? parent->root : node;
      home->first += parent ? parent->first : 0;
      home->stride = parent && node->op != OP_RESHAPE ? parent->stride : shape_last(&node->shape);
    }
    if (node == start) return home->root;
  }
}

static kiln_status extend_lifetime(Layout *layout, Operand *operand, int32_t time, bool dense) {
  (void)dense;
  if (!is_in_memory(layout, operand->node)) return KILN_OK;
  const Node *root = resolve(layout, operand->node);
  Home *home = home_of(layout, root);
  if (!home->buffer) {
    TRY(add_buffer(layout, node_bytes(root), time));
    home->buffer = (int32_t)layout->buffers.count;
  }
  Lifetime *buffer = &layout->buffers.items[home->buffer - 1];
  if (time < buffer->first_step) buffer->first_step = time;
  if (time > buffer->last_step) buffer->last_step = time;
  return KILN_OK;
}

static kiln_status place(Layout *layout, Operand *operand, int32_t time, bool dense) {
  (void)time, (void)dense;
  const Node *node = operand->node;
  operand->stride = shape_last(&node->shape);
  if (!is_in_memory(layout, node)) return KILN_OK;
  const Home *home = home_of(layout, node);
  operand->stride = home->stride;
  operand->offset = layout->buffers.items[home_of(layout, home->root)->buffer - 1].offset +
                    (size_t)home->first * type_size(node->type);
  return KILN_OK;
}

static kiln_status lay_out(Layout *layout) {
  Schedule *schedule = layout->schedule;
  Step **steps = schedule->steps.items;
  const int32_t count = (int32_t)schedule->steps.count;
  for (int32_t i = 0; i < count; i++) {
    layout->times[steps[i]->output.node->index] = i;
    home_of(layout, steps[i]->output.node)->written = !steps[i]->host;
  }
  TRY(visit_operands(layout, note_use));
  for (int32_t i = 0; i < count; i++) nest_views(layout, steps[i]);
  for (int32_t i = 0; i < count; i++) nest_parts(layout, steps[i]);
  for (int32_t i = 0; i < count; i++) nest_in_place(layout, steps[i]);

  TRY(visit_operands(layout, extend_lifetime));
  size_t shared = layout->buffers.count;
  for (int32_t i = 0; i < count; i++)
    if (steps[i]->shared_bytes) TRY(add_buffer(layout, steps[i]->shared_bytes, i));
  for (size_t i = 0; layout->guard_bytes && i < layout->buffers.count; i++)
    layout->buffers.items[i] = (Lifetime){layout->buffers.items[i].bytes, 0, count};
  TRY(plan_memory(layout->buffers.items, layout->buffers.count, CPU_ALIGNMENT, &schedule->memory_bytes));

  for (int32_t i = 0; i < count; i++)
    if (steps[i]->shared_bytes) steps[i]->shared_offset = layout->buffers.items[shared++].offset;
  return visit_operands(layout, place);
}

kiln_status cpu_lay_out(Schedule *schedule, bool guarded) {
  const Graph *graph = schedule->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) schedule->inputs[i] = (Operand){graph->inputs.items[i].node};
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const Node *node = graph->outputs.items[i].node;
    schedule->outputs[i] = (Operand){node, node->op == OP_CONSTANT ? node->data : NULL};
  }
  Layout layout = {schedule, HEAP_NEW(Home, graph->nodes.count), HEAP_NEW(int32_t, graph->nodes.count),
                   .guard_bytes = guarded ? GUARD_BYTES : 0};
  const kiln_status status = layout.homes && layout.times ? lay_out(&layout) : error_status();
  free(layout.homes);
  free(layout.times);
  free(layout.buffers.items);
  return status;
}
