// The element-wise nodes that masks and indices are made of: comparisons, selections, and plain arithmetic on int32
// and bools. A detector runs these over all its anchors, where the reference would take longer than suppression does.
#include <string.h>

#include "backends/cpu/select/tactics/loops.h"

typedef void Row(void *restrict result, const void *restrict first, const void *restrict second,
                 const void *restrict third, int32_t count);

// Whole blocks have a fixed length, which compilers turn into vector code.
enum { BLOCK = 16 };
#define ROW(name, Result, X, Y, expression)                                                                      \
  static void name(void *restrict result, const void *restrict first, const void *restrict second,               \
                   const void *restrict third, int32_t count) {                                                  \
    const X *x = first;                                                                                          \
    const Y *y = second, *z = third;                                                                             \
    int32_t start = 0;                                                                                           \
    (void)y, (void)z;                                                                                            \
    for (; start + BLOCK <= count; start += BLOCK)                                                               \
      for (int32_t lane = 0, i = start; lane < BLOCK; lane++, i++) ((Result *)result)[i] = (Result)(expression); \
    for (int32_t i = start; i < count; i++) ((Result *)result)[i] = (Result)(expression);                        \
  }
#define COMPARISONS(prefix, X)                         \
  ROW(prefix##_equal, uint8_t, X, X, x[i] == y[i])     \
  ROW(prefix##_not_equal, uint8_t, X, X, x[i] != y[i]) \
  ROW(prefix##_less, uint8_t, X, X, x[i] < y[i])       \
  ROW(prefix##_less_equal, uint8_t, X, X, x[i] <= y[i])

COMPARISONS(float, float)
COMPARISONS(int, int32_t)
ROW(int_add, uint32_t, uint32_t, uint32_t, x[i] + y[i])
ROW(int_subtract, uint32_t, uint32_t, uint32_t, x[i] - y[i])
ROW(int_multiply, uint32_t, uint32_t, uint32_t, x[i] * y[i])
ROW(int_minimum, int32_t, int32_t, int32_t, x[i] < y[i] ? x[i] : y[i])
ROW(int_maximum, int32_t, int32_t, int32_t, x[i] > y[i] ? x[i] : y[i])
ROW(bool_and, uint8_t, uint8_t, uint8_t, (x[i] != 0) & (y[i] != 0))
ROW(bool_or, uint8_t, uint8_t, uint8_t, (x[i] | y[i]) != 0)
ROW(select_words, uint32_t, uint8_t, uint32_t, z[i] ^ ((y[i] ^ z[i]) & -(uint32_t)(x[i] != 0)))
ROW(bool_to_int, int32_t, uint8_t, uint8_t, x[i] != 0)
ROW(bool_to_float, float, uint8_t, uint8_t, x[i] != 0)
ROW(int_to_float, float, int32_t, int32_t, x[i])

static Row *row_of(const Node *node) {
  static Row *const of_floats[MAP_FUNCTION_COUNT] = {[MAP_EQUAL] = float_equal,
                                                     [MAP_NOT_EQUAL] = float_not_equal,
                                                     [MAP_LESS] = float_less,
                                                     [MAP_LESS_EQUAL] = float_less_equal,
                                                     [MAP_SELECT] = select_words};
  static Row *const of_ints[MAP_FUNCTION_COUNT] = {
      [MAP_EQUAL] = int_equal,           [MAP_NOT_EQUAL] = int_not_equal, [MAP_LESS] = int_less,
      [MAP_LESS_EQUAL] = int_less_equal, [MAP_SELECT] = select_words,     [MAP_ADD] = int_add,
      [MAP_SUBTRACT] = int_subtract,     [MAP_MULTIPLY] = int_multiply,   [MAP_MINIMUM] = int_minimum,
      [MAP_MAXIMUM] = int_maximum};
  static Row *const of_bools[MAP_FUNCTION_COUNT] = {[MAP_MINIMUM] = bool_and, [MAP_MAXIMUM] = bool_or};
  if (node->op != OP_MAP && node->op != OP_CAST) return NULL;
  const kiln_type type = node->inputs[node->input_count - 1]->type;
  if (node->op == OP_CAST && node->type == KILN_INT32) return type == KILN_BOOL ? bool_to_int : NULL;
  if (node->op == OP_CAST && node->type == KILN_FLOAT32)
    return type == KILN_BOOL ? bool_to_float : type == KILN_INT32 ? int_to_float : NULL;
  if (node->op == OP_CAST || (node->type != type && node->type != KILN_BOOL)) return NULL;
  if (node->input_count > 1 && node->inputs[node->input_count - 2]->type != type) return NULL;
  const MapFunction function = node->as.map.function;
  return type == KILN_FLOAT32 ? of_floats[function]
         : type == KILN_INT32 ? of_ints[function]
         : type == KILN_BOOL  ? of_bools[function]
                              : NULL;
}

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return row_of(node) != NULL;
}

static kiln_status prepare(Planner *planner, Step *step) {
  Loops *loops = step->plan = ARENA_NEW(&planner->program->arena, Loops, 1);
  if (!loops) return error_status();
  loops_over_operands(loops, step);
  step->scratch_bytes = step->inputs.count * BLOCK_ELEMENTS * sizeof(uint32_t);
  step->parts = planner_parts(planner, (double)node_elements(step->node));
  return KILN_OK;
}

static char *row_start(const Operand *operand, const Job *job, const Loops *loops, const LoopBlock *block,
                       int32_t tensor, int32_t row) {
  const int64_t offset = block->offsets[tensor] + row * loops_rows(loops)->strides[tensor];
  return (char *)operand_data(operand, job) + (size_t)offset * type_size(operand->node->type);
}

static const void *repeated(const void *element, size_t size, int32_t count, uint32_t *room) {
  uint32_t word = 0x01010101u * *(const uint8_t *)element;
  if (size == sizeof word) memcpy(&word, element, sizeof word);
  for (int32_t start = 0; (size_t)start * sizeof word < (size_t)count * size; start += BLOCK)
    for (int32_t lane = 0; lane < BLOCK; lane++) room[start + lane] = word;
  return room;
}

static void run(const Step *step, const Job *job) {
  const Loops *loops = step->plan;
  Row *const compute = row_of(step->node);
  const IndexRange blocks = job_range(job, loops->block_count);
  for (int64_t index = blocks.first; index < blocks.end; index++) {
    const LoopBlock block = loops_block(loops, index);
    for (int32_t row = 0; row < block.rows; row++) {
      const void *x[3] = {NULL};
      for (int32_t i = 0; i < (int32_t)step->inputs.count; i++) {
        const Operand *input = &step->inputs.items[i];
        x[i] = row_start(input, job, loops, &block, i + 1, row);
        if (!loops_columns(loops)->strides[i + 1])
          x[i] = repeated(x[i], type_size(input->node->type), block.columns,
                          (uint32_t *)job->scratch + (ptrdiff_t)i * BLOCK_ELEMENTS);
      }
      compute(row_start(&step->output, job, loops, &block, 0, row), x[0], x[1], x[2], block.columns);
    }
  }
}

const Tactic cpu_tactic_index_map = {"index map", accepts, NULL, prepare, run, AS_THEY_ARE};
