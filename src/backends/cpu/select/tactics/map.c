// A chain of element-wise nodes, each of which reads the one before. They are applied in turn to a block of the output
// while it is in the nearest cache. The floats of an int8 tensor's block are kept in the scratch.
#include "backends/cpu/select/tactics/loops.h"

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
  const ConversionKernels *conversion;
  bool flat;  // a block's rows are so short that it is computed as one row
} Maps;

static bool accepts(const Planner *planner, const Node *node) {
  return node->op == OP_MAP && node_is_all_reals(node) && planner->settings->kernels->map->apply[node->as.map.function];
}

bool map_applies_in_place(const Planner *planner, const Node *node, const Node *value) {
  return accepts(planner, node) && value->type == KILN_FLOAT32 && value->uses == 1 &&
         shape_equal(&node->shape, &value->shape);
}

static bool accepts_root(const Fusion *fusion, const Node *node) { return accepts(fusion->policy.context, node); }

// The loops must have room for one more input beside the output.
static bool accepts_consumer(const Fusion *fusion, const Group *group, const Node *node) {
  const int32_t inputs = group->operands - (group->value_count - 1);
  return inputs + 1 < MAX_LOOP_TENSORS && map_applies_in_place(fusion->policy.context, node, group_result(group));
}

const FusionRule cpu_map_rule = {accepts_root, accepts_consumer, .max_consumers = MAX_OPERATIONS - 1};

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
  step->plan = ARENA_NEW(&planner->program->arena, Maps, 1);
  if (!step->plan) return error_status();
  // The kernels need neighbouring columns, which a strided tensor of one channel does not have.
  step->strided = shape_last(&first->shape) > 1;
  if (shape_equal(&first->inputs[0]->shape, &first->shape)) step->overwrites = first->inputs[0];
  const Group *group = planner->group;
  for (int32_t i = 0; i < group->value_count; i++)
    TRY(add_operation(planner, step, group->values[i], i ? group->values[i - 1] : NULL));
  return KILN_OK;
}

static const Operand *tensor_of(const Step *step, int32_t tensor) {
  return tensor == OUTPUT ? &step->output : &step->inputs.items[tensor - 1];
}

// Spreading out an operand pays only if that is done once for many blocks.
static bool is_better_flat(const Step *step, const Loops *loops, int32_t lanes) {
  if (loops_columns(loops)->count >= lanes || !loops_block_is_dense(loops, OUTPUT)) return false;
  for (int32_t t = 0; t < loops->tensors; t++) {
    if (node_is_int8_activation(tensor_of(step, t)->node)) return false;
    if (!loops_block_is_dense(loops, t) && loops_rows(loops)->strides[t]) return false;
  }
  return loops_rows(loops)->count > 2 * loops->block_rows;
}

static kiln_status prepare(Planner *planner, Step *step) {
  Maps *maps = step->plan;
  Loops *loops = &maps->loops;
  loops_over_operands(loops, step);
  maps->conversion = planner->settings->kernels->conversion;
  maps->flat = is_better_flat(step, loops, planner->settings->kernels->lanes);
  step->scratch_bytes = (size_t)loops->tensors * BLOCK_ELEMENTS * sizeof(float);
  const double vectors = (double)node_elements(step->node) / planner->settings->kernels->lanes;
  step->parts = planner_parts(planner, vectors * (2 + 2 * maps->count));
  return KILN_OK;
}

static Conversion conversion_of(const Step *step, const Job *job, const LoopBlock *block, int32_t tensor) {
  const Loops *loops = &((const Maps *)step->plan)->loops;
  const Operand *operand = tensor_of(step, tensor);
  const int64_t row_stride = loops_rows(loops)->strides[tensor];
  const int32_t columns = loops_columns(loops)->strides[tensor] ? block->columns : 1;
  return (Conversion){(int8_t *)operand_data(operand, job) + block->offsets[tensor],
                      (float *)job->scratch + (ptrdiff_t)tensor * BLOCK_ELEMENTS,
                      row_stride,
                      row_stride ? columns : 0,
                      row_stride ? block->rows : 1,
                      columns,
                      operand->node->quantization.scales[0],
                      operand->node->quantization.zero_point};
}

static Plane plane_of(const Step *step, const Job *job, const LoopBlock *block, int32_t tensor) {
  const Maps *maps = step->plan;
  const Operand *operand = tensor_of(step, tensor);
  const bool repeats = loops_columns(&maps->loops)->strides[tensor] == 0;
  if (!node_is_int8_activation(operand->node))
    return (Plane){(const float *)operand_data(operand, job) + block->offsets[tensor],
                   loops_rows(&maps->loops)->strides[tensor], repeats};
  const Conversion conversion = conversion_of(step, job, block, tensor);
  if (tensor != OUTPUT) maps->conversion->dequantize(&conversion);
  return (Plane){conversion.floats, conversion.float_stride, repeats};
}

static void run(const Step *step, const Job *job) {
  const Maps *maps = step->plan;
  const IndexRange blocks = job_range(job, maps->loops.block_count);
  DenseBlock dense[MAX_LOOP_TENSORS];
  for (ptrdiff_t t = 0; t < maps->loops.tensors; t++)
    dense[t] = (DenseBlock){(float *)job->scratch + t * BLOCK_ELEMENTS};
  for (int64_t index = blocks.first; index < blocks.end; index++) {
    const LoopBlock block = loops_block(&maps->loops, index);
    Plane planes[MAX_LOOP_TENSORS] = {{0}};
    for (int32_t t = 0; t < maps->loops.tensors; t++)
      planes[t] = maps->flat ? (Plane){loops_dense_block(&maps->loops, &block, t, operand_data(tensor_of(step, t), job),
                                                         sizeof(float), &dense[t])}
                             : plane_of(step, job, &block, t);
    const int32_t rows = maps->flat ? 1 : block.rows, columns = maps->flat ? block.rows * block.columns : block.columns;
    for (const Operation *operation = maps->operations; operation < maps->operations + maps->count; operation++) {
      operation->apply(&(MapBlock){planes[operation->tensors[0]], planes[operation->tensors[1]],
                                   (float *)planes[OUTPUT].data, planes[OUTPUT].row_stride, rows, columns, operation->a,
                                   operation->b});
    }
    if (!node_is_int8_activation(step->output.node)) continue;
    const Conversion conversion = conversion_of(step, job, &block, OUTPUT);
    maps->conversion->quantize(&conversion);
  }
}

const Tactic cpu_tactic_map = {"map", accepts, claim, prepare, run};
