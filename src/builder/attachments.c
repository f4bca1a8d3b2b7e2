// What a plan stores beside its network: how pixels become its input.
#include <math.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "graph/op_table.h"
#include "passes/affine.h"
#include "plan/ports.h"

// Numbers that make sense only for pixels from 0 to 255.
static bool is_meant_for_pixels(const Node *map, const Node *constant) {
  enum { LEAST_DIVISOR = 32, LEAST_MEAN = 64 };
  double least = INFINITY, greatest = 0;
  for (int64_t i = 0; i < node_elements(constant); i++) {
    least = fmin(least, fabs(constant_at(constant, i)));
    greatest = fmax(greatest, fabs(constant_at(constant, i)));
  }
  if (node_is_map(map, MAP_MULTIPLY)) return greatest * LEAST_DIVISOR <= 1;
  return least >= (node_is_map(map, MAP_DIVIDE) ? LEAST_DIVISOR : LEAST_MEAN);
}

// Follows the pixels from the input for as long as they are only moved, scaled or shifted.
static bool scales_its_own_input(const Graph *graph) {
  const Node *pixels = graph->inputs.items[0].node;
  if (pixels->type == KILN_UINT8) return true;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i], *constant;
    if (affine_operand(node, &constant) == pixels) {
      if (constant && is_meant_for_pixels(node, constant)) return true;
      pixels = node;
    }
    const bool moves = op_info(node->op)->only_moves || node->op == OP_CAST || node->op == OP_RESIZE;
    for (int j = 0; moves && j < node->input_count; j++)
      if (node->inputs[j] == pixels) pixels = node;
  }
  return false;
}

kiln_status build_attach_preprocessing(Build *build) {
  const Graph *graph = build->plan.graph;
  Preprocess *preprocess = &build->plan.preprocess;
  const bool requested = preprocess_was_requested(&build->options);
  if (ports_fed(graph) != 1) {
    if (!requested) return KILN_OK;
    return fail(KILN_ERROR_ARGUMENT, "preprocessing needs a model with one input, and this has %d", ports_fed(graph));
  }
  const Port *input = &graph->inputs.items[0];
  ImageInput image;
  if (preprocess_image_input(preprocess, &input->node->shape, &image) != KILN_OK)
    return requested ? error_context("input %s cannot be preprocessed", input->name) : KILN_OK;
  if (!scales_its_own_input(graph)) return KILN_OK;
  if (preprocess_changes_levels(preprocess))
    report(
        build->options.callbacks, KILN_LOG_WARNING,
        "the model seems to take pixels from 0 to 255, so with this preprocessing they are scaled twice; --preprocess "
        "raw leaves them as they are");
  preprocess->scaling_known = true;
  return KILN_OK;
}
