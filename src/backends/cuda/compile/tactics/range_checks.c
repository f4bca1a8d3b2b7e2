// Bounds a layer's values again, now that it is known which of its inputs come from memory.
#include "backends/cuda/compile/tactics/range_checks.h"

#include <math.h>

#include "backends/cuda/compile/magnitudes.h"

void emit_range_check(Kernel *kernel, const char *name, const Node *node, bool needed) {
  emit(kernel, "  static DEVICE void %s(const Arguments &a, bool failed) {", name);
  if (needed) emit(kernel, " fail_check_if(failed, a.p%d);", kernel_check(kernel, CHECK_FP16_RANGE, node));
  emit(kernel, " }\n");
}

bool input_may_overflow(const Network *network, const Node *input) {
  return input->type == KILN_FLOAT32 && may_overflow_fp16(network->magnitudes[input->index]);
}

bool accumulators_may_overflow(const Network *network, const Layer *layer) {
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++)
    if (may_overflow_fp16(network->magnitudes[part->values[0]->index])) return true;
  return false;
}

// Of the accumulators, with their bias.
static float first_magnitude(const Network *network, const Layer *layer, const LayerPart *part,
                             bool accumulates_in_fp16) {
  const Node *anchor = part->anchors[0];
  const float magnitude = network->magnitudes[part->values[0]->index];
  if (layer_only_maps(layer)) return magnitude;
  if (layer->kind == LAYER_POOL) return stored_magnitude(network->magnitudes, layer->segments->input);
  if (!accumulates_in_fp16) return magnitude;
  return fminf(magnitude, HALF_MAX + (anchor->input_count > 2 ? network->magnitudes[anchor->inputs[2]->index] : 0));
}

// An infinity that is no overflow comes from a pole or from a float32 operand, such as an additive mask.
static bool brings_infinity(const LayerPart *part, const Node *node) {
  if (node_is_map(node, MAP_LOG) || node_is_map(node, MAP_LOG1P) || node_is_map(node, MAP_RSQRT) ||
      node_is_map(node, MAP_DIVIDE) || node_is_map(node, MAP_POWER) || node_is_map(node, MAP_ATANH))
    return true;
  for (int i = 0; node->op == OP_MAP && i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (input->type == KILN_FLOAT32 && !node_is_constant(input) && part_value_index(part, input) < 0) return true;
  }
  return false;
}

EpilogueRange epilogue_range(const Network *network, const Layer *layer, const LayerPart *part,
                             bool accumulates_in_fp16) {
  EpilogueRange range = {0};
  float magnitudes[MAX_EPILOGUE + 1] = {first_magnitude(network, layer, part, accumulates_in_fp16)};
  for (int i = 0; i < part->value_count; i++) {
    const Node *node = part->values[i];
    float inputs[3] = {0};
    for (int j = 0; i > 0 && j < node->input_count; j++) {
      const int value = part_value_index(part, node->inputs[j]);
      inputs[j] = value < 0 ? stored_magnitude(network->magnitudes, node->inputs[j]) : magnitudes[value];
    }
    if (i > 0) magnitudes[i] = magnitude_of(node, inputs);
    range.needs_check[i] = node->type == KILN_FLOAT16 && may_overflow_fp16(magnitudes[i]);
    range.may_be_infinite |= brings_infinity(part, node);
  }
  return range;
}
