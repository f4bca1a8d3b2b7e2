// The element-wise nodes that are not from floats to floats: comparisons, selections, and all arithmetic on integers,
// bools and float64.
#include "backends/cpu/select/tactics/loops.h"
#include "backends/cpu/select/tactics/typed_rows.h"

enum { MAX_OPERANDS = 3, BLOCK_BYTES = BLOCK_ELEMENTS * sizeof(uint64_t) };

typedef struct TypedMap {
  TypedRow *row;
  Loops loops;
} TypedMap;

// The type in which a step sees the node.
static kiln_type type_seen(const Node *node) {
  return node_is_constant(node) && node_is_narrow_real(node) ? KILN_FLOAT32 : node->type;
}

static TypedRow *row_of(const Node *node) {
  const MapFunction function = node->as.map.function;
  const kiln_type type = type_seen(node->inputs[node->input_count - 1]);
  for (int32_t i = 0; i < node->input_count; i++) {
    const kiln_type wanted = function == MAP_SELECT && i == 0 ? KILN_BOOL : type;
    if (type_seen(node->inputs[i]) != wanted || node_is_int8_activation(node->inputs[i])) return NULL;
  }
  if (node_is_quantized(node) || node->type != (function_info(function)->gives_bool ? KILN_BOOL : type)) return NULL;
  return typed_row(function, type);
}

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_MAP && row_of(node);
}

static kiln_status prepare(Planner *planner, Step *step) {
  TypedMap *map = step->plan = ARENA_NEW(&planner->program->arena, TypedMap, 1);
  if (!map) return error_status();
  map->row = row_of(step->node);
  loops_over_operands(&map->loops, step);
  step->scratch_bytes = step->inputs.count * BLOCK_BYTES;
  step->parts = planner_parts(planner, (double)node_elements(step->node));
  return KILN_OK;
}

static void run(const Step *step, const Job *job) {
  const TypedMap *map = step->plan;
  const int32_t operands = (int32_t)step->inputs.count;
  DenseBlock dense[MAX_OPERANDS];
  for (ptrdiff_t i = 0; i < operands; i++) dense[i] = (DenseBlock){(char *)job->scratch + i * BLOCK_BYTES};
  const IndexRange blocks = job_range(job, map->loops.block_count);
  for (int64_t index = blocks.first; index < blocks.end; index++) {
    const LoopBlock block = loops_block(&map->loops, index);
    const void *x[MAX_OPERANDS] = {NULL};
    for (int32_t i = 0; i < operands; i++) {
      const Operand *input = &step->inputs.items[i];
      x[i] = loops_dense_block(&map->loops, &block, i + 1, operand_data(input, job), type_size(type_seen(input->node)),
                               &dense[i]);
    }
    char *out = (char *)operand_data(&step->output, job) + (size_t)block.offsets[0] * type_size(step->node->type);
    map->row(out, x[0], x[1], x[2], (int64_t)block.rows * block.columns, &step->node->as.map);
  }
}

const Tactic cpu_tactic_typed_map = {"typed map", accepts, NULL, prepare, run};
