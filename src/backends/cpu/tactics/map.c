// A run of element-wise nodes, each of which reads the one before. They are applied in turn to a block of the output
// while it is in the nearest cache.
#include "backends/cpu/tactics/loops.h"

// Tensor 0 of the loops is the output, which also holds the value so far, and tensor i + 1 is the step's input i.
enum { MAX_OPERATIONS = 8, OUTPUT = 0 };

typedef struct Operation {
  void (*apply)(const MapBlock *block);
  int32_t tensors[2];
  float a, b;
} Operation;

typedef struct Maps {
  Operation operations[MAX_OPERATIONS];
  int32_t count;
  Loops loops;
} Maps;

static bool accepts(const Planner *planner, const Node *node) {
  return node->op == OP_MAP && node_is_all_floats(node) &&
         planner->settings->kernels->map->apply[node->as.map.function];
}

static kiln_status add_operation(const Planner *planner, Step *step, const Node *node, const Node *previous) {
  Maps *maps = step->plan;
  Operation *operation = &maps->operations[maps->count++];
  *operation = (Operation){
      planner->settings->kernels->map->apply[node->as.map.function], {OUTPUT, OUTPUT}, node->as.map.a, node->as.map.b};
  for (int32_t i = 0; i < node->input_count; i++) {
    if (node->inputs[i] == previous) continue;
    TRY(step_add_input(step, node->inputs[i]));
    operation->tensors[i] = (int32_t)step->inputs.count;
  }
  return KILN_OK;
}

static kiln_status claim(Planner *planner, Step *step) {
  const Node *first = step->node;
  const Maps *maps = step->plan = ARENA_NEW(&planner->program->arena, Maps, 1);
  if (!maps) return error_status();
  // The kernels need neighbouring columns, which a strided tensor of one channel does not have.
  step->strided = shape_last(&first->shape) > 1;
  if (shape_equal(&first->inputs[0]->shape, &first->shape)) step->overwrites = first->inputs[0];
  TRY(add_operation(planner, step, first, NULL));
  while (maps->count < MAX_OPERATIONS && step->inputs.count + 1 < MAX_LOOP_TENSORS) {
    const Node *next = planner_next(planner, step);
    if (!next || !accepts(planner, next) || !shape_equal(&next->shape, &first->shape)) break;
    TRY(add_operation(planner, step, next, step->output.node));
    TRY(planner_take(planner, step, next));
  }
  return KILN_OK;
}

static const Operand *tensor_of(const Step *step, int32_t tensor) {
  return tensor == OUTPUT ? &step->output : &step->inputs.items[tensor - 1];
}

static kiln_status prepare(Planner *planner, Step *step) {
  Maps *maps = step->plan;
  Loops *loops = &maps->loops;
  const Shape *shape = &step->node->shape;
  *loops = (Loops){.count = shape->rank, .tensors = (int32_t)step->inputs.count + 1};
  for (int32_t t = 0; t < loops->tensors; t++) {
    int64_t strides[MAX_RANK];
    operand_strides(tensor_of(step, t), strides);
    for (int axis = 0; axis < shape->rank; axis++) {
      loops->items[axis].count = shape->dims[axis];
      loops->items[axis].strides[t] = strides[axis];
    }
  }
  loops_simplify(loops);
  loops_cut(loops, INT32_MAX);
  const double vectors = (double)node_elements(step->node) / planner->settings->kernels->lanes;
  step->parts = planner_parts(planner, vectors * (2 + 2 * maps->count));
  return KILN_OK;
}

static void run(const Step *step, const Job *job) {
  const Maps *maps = step->plan;
  const Loops *loops = &maps->loops;
  const Share blocks = job_share(job, loops->block_count);
  for (int64_t index = blocks.first; index < blocks.end; index++) {
    const LoopBlock block = loops_block(loops, index);
    Plane planes[MAX_LOOP_TENSORS] = {{0}};
    for (int32_t t = 0; t < loops->tensors; t++) {
      planes[t] = (Plane){(const float *)operand_data(tensor_of(step, t), job) + block.offsets[t],
                          loops_rows(loops)->strides[t], loops_columns(loops)->strides[t] == 0};
    }
    for (const Operation *operation = maps->operations; operation < maps->operations + maps->count; operation++) {
      operation->apply(&(MapBlock){planes[operation->tensors[0]], planes[operation->tensors[1]],
                                   (float *)planes[OUTPUT].data, planes[OUTPUT].row_stride, block.rows, block.columns,
                                   operation->a, operation->b});
    }
  }
}

const Tactic cpu_tactic_map = {"map", accepts, claim, prepare, run};
