// Look-ups along an axis, such as embeddings.
#include <string.h>

#include "backends/cpu/select/tactics/tactic.h"
#include "base/types.h"

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_GATHER && !node_is_quantized(node) && node_keeps_type(node, node->inputs[0]);
}

// A call for each lone score or index would cost more than its copy.
enum { WORD = 4 };
static void copy(void *to, const void *from, size_t bytes) {
  if (bytes == WORD)
    memcpy(to, from, WORD);
  else
    memcpy(to, from, bytes);
}

static void run(const Step *step, const Job *job) {
  const GatherAttributes *gather = &step->node->as.gather;
  const Shape *shape = &step->node->inputs[0]->shape;
  const int64_t batches = shape_product(shape, 0, gather->batch_axes).size, length = shape->dims[gather->axis];
  const int64_t outer = shape_product(shape, gather->batch_axes, gather->axis).size;
  const int64_t count = node_elements(step->node->inputs[1]) / batches;
  const size_t bytes = (size_t)shape_product(shape, gather->axis + 1, shape->rank).size * type_size(step->node->type);
  const char *from = operand_data(&step->inputs.items[0], job);
  const int32_t *indices = operand_data(&step->inputs.items[1], job);
  char *to = operand_data(&step->output, job);
  for (int64_t table = 0; table < batches * outer; table++, from += (size_t)length * bytes) {
    const int32_t *index = indices + table / outer * count;
    for (int64_t i = 0; i < count; i++, to += bytes) {
      if (index[i] >= 0 && index[i] < length) {
        copy(to, from + (size_t)index[i] * bytes, bytes);
        continue;
      }
      if (bytes == WORD)
        memset(to, 0, WORD);
      else
        memset(to, 0, bytes);
      if (gather->checked) checks_record(job->failed, CHECK_INDEX, step->node->index);
    }
  }
}

const Tactic cpu_tactic_gather = {"gather", accepts, NULL, NULL, run, AS_THE_RESULT};
