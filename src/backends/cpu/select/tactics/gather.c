// Look-ups along an axis, such as embeddings.
#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"
#include "base/types.h"

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_GATHER && !node_is_quantized(node) && node_keeps_type(node, node->inputs[0]);
}

static kiln_status prepare(Planner *planner, Step *step) {
  step->parts = planner_parts(planner, (double)node_bytes(step->node) / 8);
  return KILN_OK;
}

// Inlined for the sizes of lone elements, for which a call would cost more than the copy. False for an index outside.
static inline bool look_up(char *to, const char *table, int64_t length, const int32_t *indices, int64_t count,
                           const size_t bytes) {
  bool all_inside = true;
  for (int64_t i = 0; i < count; i++, to += bytes) {
    if (indices[i] >= 0 && indices[i] < length) {
      memcpy(to, table + (size_t)indices[i] * bytes, bytes);
    } else {
      memset(to, 0, bytes);
      all_inside = false;
    }
  }
  return all_inside;
}

static void run(const Step *step, const Job *job) {
  const GatherAttributes *gather = &step->node->as.gather;
  const Shape *shape = &step->node->inputs[0]->shape;
  const Along x = along_axes(shape, gather->axis, gather->axis + 1);
  const int64_t batches = shape_product(shape, 0, gather->batch_axes).size, tables_per_batch = x.outer / batches;
  const int64_t count = node_elements(step->node->inputs[1]) / batches;
  const size_t bytes = (size_t)x.inner * type_size(step->node->type);
  const char *tables = operand_data(&step->inputs.items[0], job);
  const int32_t *all_indices = operand_data(&step->inputs.items[1], job);
  const IndexRange rows = job_range(job, x.outer * count);
  for (int64_t row = rows.first, taken; row < rows.end; row += taken) {
    const int64_t table = row / count, first = row % count;
    const char *from = tables + (size_t)(table * x.length) * bytes;
    const int32_t *indices = all_indices + table / tables_per_batch * count + first;
    char *to = (char *)operand_data(&step->output, job) + (size_t)row * bytes;
    taken = min64(count - first, rows.end - row);
    const bool all_inside = bytes == 1   ? look_up(to, from, x.length, indices, taken, 1)
                            : bytes == 4 ? look_up(to, from, x.length, indices, taken, 4)
                                         : look_up(to, from, x.length, indices, taken, bytes);
    if (!all_inside && gather->checked) checks_record(job->failed, CHECK_INDEX, step->node->index);
  }
}

const Tactic cpu_tactic_gather = {"gather", accepts, NULL, prepare, run, AS_THE_RESULT};
