// Turns each fusion group of the tuned kernels into a Layer.
#include "backends/cuda/compile/layers/find.h"

#include "backends/cuda/compile/attention/describe.h"
#include "backends/cuda/compile/general/fusion.h"
#include "backends/cuda/compile/layers/describe.h"
#include "backends/cuda/compile/layers/rule.h"

static void add_operands(const Fusion *fusion, const Group *group, const Node *node, LayerPart *part) {
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (group_has_value(group, input)) continue;
    EpilogueOperand operand = describe_operand(input, node);
    if (fusion_is_inlined(fusion, input)) {
      operand.source = input->inputs[0];
      memcpy(operand.start, &input->as.slice.start[1], sizeof operand.start);
      memcpy(operand.step, &input->as.slice.step[1], sizeof operand.step);
    }
    part->operands[part->operand_count++] = operand;
  }
}

static void note_pixel_shuffle(const Node *node, PixelShuffle *shuffle) {
  if (node->op == OP_TRANSPOSE)
    for (int i = 0; i < 2; i++) shuffle->phases[i] = (int32_t)node->inputs[0]->shape.dims[3 + i];
  if (node->op == OP_SLICE) memcpy(shuffle->skipped, &node->as.slice.start[1], sizeof shuffle->skipped);
}

// With two K segments the accumulators are the sum of both, which is the group's second value.
static void describe_part(const Fusion *fusion, const Group *group, LayerPart *part) {
  const int32_t accumulators = group->anchor_count > 1;
  part->anchors[0] = group_root(group);
  part->anchors[1] = group->anchors[1];
  part->filters = (int32_t)shape_last(&group_root(group)->shape);
  for (int32_t i = accumulators; i < group->value_count; i++) {
    const Node *value = group->values[i];
    if (i > accumulators || group->anchor_count == 0) add_operands(fusion, group, value, part);
    note_pixel_shuffle(value, &part->pixel_shuffle);
    part->escapes[part->value_count] = group_value_escapes(fusion->uses, group, value);
    part->values[part->value_count++] = value;
  }
}

static bool pools_each_pixel_once(const Network *network, const Layer *layer) {
  const KSegment *segment = layer->segments;
  bool once = layer->kind == LAYER_POOL && segment_taps(segment) > 1;
  for (int i = 0; i < 2 && once; i++) {
    const Size results = image_side(layer->result, i),
               covered = size_multiply(sizes_of(network), results, segment->window.size[i]);
    once = segment->window.before[i] == 0 && segment->window.dilation[i] == 1 &&
           (segment->window.stride[i] == segment->window.size[i] || results == 1) &&
           is_always_at_least(network, covered, image_side(segment->image, i));
  }
  return once;
}

static kiln_status describe_layer(const Network *network, const Fusion *fusion, const Group *leader, Layer *layer) {
  describe_root(network, group_root(leader), layer);
  layer->position = leader->position;
  layer->group = leader;
  layer->pools_each_pixel_once = pools_each_pixel_once(network, layer);
  Layer second;
  if (leader->anchor_count > 1 && describe_root(network, leader->anchors[1], &second))
    layer->segments[layer->segment_count++] = second.segments[0];
  for (const Group *group = leader->next_sibling; group; group = group->next_sibling) layer->part_count++;
  LayerPart *part = layer->parts = ARENA_NEW(&network->graph->arena, LayerPart, layer->part_count);
  if (!part) return error_status();
  layer->result.channels = 0;
  for (const Group *group = leader; group; group = group->next_sibling, part++) {
    describe_part(fusion, group, part);
    part->first_filter = layer->result.channels;
    layer->result.channels += part->filters;
    part->gain = layer_gain(layer, part);
  }
  layer->result.sizes.channels = layer->result.channels;
  return KILN_OK;
}

kiln_status find_layers(const Network *network, Fusion *fusion, LayerList *layers) {
  static const FusionRule *const rules[] = {&layer_rule, &attention_rule, &general_rule};
  const FusionPolicy policy = {rules, &network->aliases, layer_context_create(network), network->values};
  TRY(policy.context ? fusion_find(network->uses, &policy, fusion) : error_status());
  for (size_t i = 0; i < fusion->groups.count; i++) {
    const Group *group = fusion->groups.items[i];
    if (group->rule == &general_rule) continue;
    Layer layer;
    TRY(group->rule == &layer_rule ? describe_layer(network, fusion, group, &layer)
                                   : describe_attention(network, group, &layer));
    TRY(LIST_PUSH(layers, layer));
  }
  return KILN_OK;
}
