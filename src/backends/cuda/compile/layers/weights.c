// A layer's weights and biases, across its K segments and parts, for what tactics compute from them.
#include "backends/cuda/compile/layers/layers.h"

static float gain_of(const LayerPart *part) { return part->gain ? part->gain : 1; }

static const LayerPart *part_of(const Layer *layer, int32_t filter) {
  if (filter >= layer->result.channels) return NULL;
  const LayerPart *part = layer->parts;
  while (filter >= part->first_filter + part->filters) part++;
  return part;
}

float layer_weight(const Layer *layer, int segment, int64_t k, int32_t filter) {
  const LayerPart *part = part_of(layer, filter);
  if (!part) return 0;
  const Node *kernel = part->anchors[segment]->inputs[1];
  const int64_t index = k * part->filters + filter - part->first_filter;
  if (kernel->type == KILN_FLOAT16) return half_to_float(((const Half *)kernel->data)[index]);
  if (kernel->type == KILN_FLOAT32) return ((const float *)kernel->data)[index];
  return (float)(constant_at(kernel, index) * gain_of(part));
}

float layer_bias(const Layer *layer, int32_t filter) {
  const LayerPart *part = part_of(layer, filter);
  double bias = 0;
  for (int segment = 0; part && segment < layer->segment_count; segment++)
    if (part->anchors[segment]->input_count > 2)
      bias += constant_at(part->anchors[segment]->inputs[2], filter - part->first_filter);
  return part ? (float)(bias * gain_of(part)) : 0;
}

int8_t layer_int8_weight(const Layer *layer, int segment, int64_t k, int32_t filter) {
  const LayerPart *part = part_of(layer, filter);
  if (!part) return 0;
  return ((const int8_t *)part->anchors[segment]->inputs[1]->data)[k * part->filters + filter - part->first_filter];
}

float layer_scale(const Layer *layer, int32_t filter) {
  const LayerPart *part = part_of(layer, filter);
  if (!part) return 0;
  if (layer->kind == LAYER_POOL) return layer->segments[0].input->quantization.scales[0];
  return accumulator_scale(part->anchors[0], filter - part->first_filter) * gain_of(part);
}

// Whether multiplying the accumulators and the operands by a positive number does the same to the result.
static bool is_proportional(const LayerPart *part) {
  for (int i = 0; i < part->operand_count; i++)
    if (part->operands[i].kind != OPERAND_TENSOR || part->operands[i].source->type != KILN_INT8) return false;
  for (int i = 0; i < part->value_count; i++) {
    const Node *node = part->values[i];
    if (node != part_result(part) && (part->escapes[i] || node->type == KILN_INT8)) return false;
    if (i > 0 && node->op == OP_MAP && !node_is_map(node, MAP_ADD) && !node_is_map(node, MAP_CLAMP) &&
        !node_is_map(node, MAP_COPY))
      return false;
  }
  return true;
}

float layer_gain(const Layer *layer, const LayerPart *part) {
  if (!layer->is_int8 || layer->kind == LAYER_POOL || part_result(part)->type != KILN_INT8) return 0;
  const float scale = part_result(part)->quantization.scales[0];
  return is_proportional(part) && scale > 0x1p-40f && scale < 0x1p40f ? 1 / scale : 0;
}
