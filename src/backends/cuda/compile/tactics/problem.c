// Decides which runs of layers one kernel may compute.
#include "backends/cuda/compile/tactics/problem.h"

int32_t problem_writer(const Problem *problem, const Node *node) {
  for (int32_t i = 0; i + 1 < problem->layer_count; i++)
    if (part_value_index(problem->layers[i].parts, node) >= 0) return i;
  return -1;
}

static int32_t first_outside_reader(const Problem *problem, const Node *value) {
  const Group *groups[MAX_FUSED_LAYERS];
  for (int32_t i = 0; i < problem->layer_count; i++) groups[i] = problem->layers[i].group;
  return groups_first_outside_reader(problem->network->uses, groups, problem->layer_count, value);
}

const Node *problem_exposed_value(const Problem *problem) {
  const int32_t writer = problem->layer_count - 2;
  const Layer *last = &problem->layers[writer + 1];
  const Node *value = last->segments->input;
  if (writer < 0 || !last->pools_each_pixel_once || part_value_index(problem->layers[writer].parts, value) < 0)
    return NULL;
  const int32_t reader = first_outside_reader(problem, value);
  return reader > last->position && reader < INT32_MAX ? value : NULL;
}

bool problem_can_fuse(const Problem *problem) {
  if (problem_stages(problem) > MAX_STAGES) return false;
  const Node *exposed = problem_exposed_value(problem);
  for (int32_t writer = 0; writer + 1 < problem->layer_count; writer++) {
    const LayerPart *part = problem->layers[writer].parts;
    if (problem->layers[writer].part_count > 1) return false;
    for (int32_t i = 0; i < part->value_count; i++)
      if (part->values[i] != exposed && first_outside_reader(problem, part->values[i]) < INT32_MAX) return false;
  }
  return true;
}
