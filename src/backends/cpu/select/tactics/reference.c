// The tactic of last resort: the reference's plain loop, for ops and types that networks spend little time in.
#include "backends/reference/reference.h"

#include "backends/cpu/select/tactics/tactic.h"

static bool accepts(const Planner *planner, const Node *node) {
  (void)planner, (void)node;
  return true;
}

// The scratch starts with the list of inputs.
static size_t list_bytes(const Step *step) {
  return (size_t)round_up((int64_t)(step->inputs.count * sizeof(void *)), CPU_ALIGNMENT);
}

static kiln_status prepare(Planner *planner, Step *step) {
  (void)planner;
  step->scratch_bytes = list_bytes(step) + reference_scratch_bytes(step->node);
  return KILN_OK;
}

static void run(const Step *step, const Job *job) {
  const void **inputs = job->scratch;
  for (size_t i = 0; i < step->inputs.count; i++) inputs[i] = operand_data(&step->inputs.items[i], job);
  reference_node(step->node, inputs, operand_data(&step->output, job), (char *)job->scratch + list_bytes(step));
}

const Tactic cpu_tactic_reference = {"reference", accepts, NULL, prepare, run, AS_THEY_ARE};
