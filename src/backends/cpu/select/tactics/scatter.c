// Scatters. Each thread owns some rows of the result, and applies their updates in order.
#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"
#include "backends/cpu/select/tactics/typed_rows.h"

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_SCATTER && !node_is_quantized(node) && node_keeps_type(node, node->inputs[0]) &&
         node_keeps_type(node, node->inputs[2]) &&
         (node->as.scatter.combine == MAP_COPY || typed_row(node->as.scatter.combine, node->type));
}

static size_t row_bytes(const Node *node) { return node_bytes(node) / (size_t)node->shape.dims[0]; }

static kiln_status prepare(Planner *planner, Step *step) {
  const Node *node = step->node;
  step->scratch_bytes = row_bytes(node);
  step->parts = planner_parts(planner, (double)(node_bytes(node) + node_bytes(node->inputs[2])) / 16);
  return KILN_OK;
}

// Inlined for lone words, for which a call would cost more than the copy.
static inline void update_rows(const Step *step, const Job *job, IndexRange rows, const size_t bytes) {
  const Node *node = step->node;
  const Map map = {node->as.scatter.combine};
  TypedRow *const combine = map.function == MAP_COPY ? NULL : typed_row(map.function, node->type);
  const int32_t *indices = operand_data(&step->inputs.items[1], job);
  const char *update = operand_data(&step->inputs.items[2], job);
  char *out = operand_data(&step->output, job);
  const int64_t width = (int64_t)(bytes / type_size(node->type));
  for (int64_t i = 0, count = node_elements(node->inputs[1]); i < count; i++, update += bytes) {
    if (indices[i] < rows.first || indices[i] >= rows.end) continue;
    char *row = out + (size_t)indices[i] * bytes;
    if (combine) combine(job->scratch, update, row, NULL, width, &map);
    memcpy(row, combine ? job->scratch : update, bytes);
  }
}

static void run(const Step *step, const Job *job) {
  const IndexRange rows = job_range(job, step->node->shape.dims[0]);
  const size_t bytes = row_bytes(step->node), start = (size_t)rows.first * bytes;
  memcpy((char *)operand_data(&step->output, job) + start,
         (const char *)operand_data(&step->inputs.items[0], job) + start, (size_t)(rows.end - rows.first) * bytes);
  if (bytes == sizeof(float))
    update_rows(step, job, rows, sizeof(float));
  else
    update_rows(step, job, rows, bytes);
}

const Tactic cpu_tactic_scatter = {"scatter", accepts, NULL, prepare, run, AS_THE_RESULT};
