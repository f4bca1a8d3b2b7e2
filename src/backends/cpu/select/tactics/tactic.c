// What tactics share: questions about nodes, and the costs of threads and of weights.
#include "backends/cpu/select/tactics/tactic.h"

#include <math.h>

// How fast a core fetches weights: from the shared cache, or from memory when the graph's do not fit there.
enum { SHARED_CACHE_BYTES = 8 << 20, NEAR_BYTES_PER_CYCLE = 20, FAR_BYTES_PER_CYCLE = 8 };

kiln_status step_add_input(Step *step, const Node *node) { return LIST_PUSH(&step->inputs, (Operand){node}); }

kiln_status step_add_node_inputs(Step *step) {
  for (int32_t i = 0; i < step->node->input_count; i++) TRY(step_add_input(step, step->node->inputs[i]));
  return KILN_OK;
}

Along along_axes(const Shape *shape, int first, int end) {
  return (Along){shape_product(shape, 0, first).size, shape_product(shape, first, end).size,
                 shape_product(shape, end, shape->rank).size};
}

int32_t planner_parts(const Planner *planner, double cycles) {
  // The least of cycles / parts + parts * cycles_per_part.
  const double parts = sqrt(cycles / planner->settings->cycles_per_part);
  return parts < 1 ? 1 : parts > planner->settings->threads ? planner->settings->threads : (int32_t)parts;
}

// Prefetching hides much of the shorter of the two behind the longer.
double cycles_with_weights(const CpuSettings *settings, double cycles, double bytes) {
  return hypot(cycles,
               bytes / (settings->weight_bytes > SHARED_CACHE_BYTES ? FAR_BYTES_PER_CYCLE : NEAR_BYTES_PER_CYCLE));
}

bool node_is_int8_activation(const Node *node) {
  return node->type == KILN_INT8 && node->quantization.scale_count == 1 && node->op != OP_CONSTANT;
}

static bool has_only(const Node *node, bool int8) {
  for (int32_t i = -1; i < node->input_count; i++) {
    const Node *tensor = i < 0 ? node : node->inputs[i];
    const bool constant = node_is_constant(tensor) && node_is_narrow_real(tensor);
    if (tensor->type != KILN_FLOAT32 && !constant && !(int8 && node_is_int8_activation(tensor))) return false;
  }
  return true;
}

bool node_is_all_floats(const Node *node) { return has_only(node, false); }
bool node_is_all_reals(const Node *node) { return has_only(node, true); }

bool node_keeps_type(const Node *node, const Node *input) {
  return stored_alike(node, input) ||
         (node->type == KILN_FLOAT32 && node_is_constant(input) && node_is_narrow_real(input));
}
