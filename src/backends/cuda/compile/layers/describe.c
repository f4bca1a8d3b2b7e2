// Describes the nodes that start layers, and the operands of epilogues.
#include "backends/cuda/compile/layers/describe.h"

#include "graph/convolution.h"

// A mean over more pixels is better spread over a block, as the general kernels do. A tile can share it among lanes.
enum { LARGEST_GLOBAL_POOL = 64, LARGEST_GLOBAL_POOL_IN_A_TILE = 256 };

static bool has_int8_weights(const Convolution *c) {
  return c->kernel->type == KILN_INT8 && c->kernel->quantization.zero_point == 0;
}

static bool describe_anchor(const Network *network, const Node *node, Layer *layer) {
  if (!node_is_narrow_real(node) || !has_one_scale(node->inputs[0])) return false;
  const Node *input = node->inputs[0];
  if (node_is_empty(input) || !has_fixed_channels(input)) return false;
  *layer = (Layer){LAYER_POOL, .result = image_of(network, node), .is_fp16 = input->type == KILN_FLOAT16,
                   .segment_count = 1, .part_count = 1};
  layer->is_int8 = input->type == KILN_INT8 && network->target->architecture >= FIRST_INT8_ARCHITECTURE;
  KSegment *segment = &layer->segments[0];
  *segment = (KSegment){input, image_of(network, input), .groups = (int32_t)shape_last(&input->shape)};
  Convolution convolution;
  if (convolution_of(node, &convolution)) {
    layer->kind = convolution_is_depthwise(&convolution) ? LAYER_DEPTHWISE : LAYER_GEMM;
    // Pixels are small numbers, so the first convolution may round them. Any other float32 input is so for a reason.
    const bool pixels = node->op == OP_CONV && placement_of(network, input)->owner->op == OP_INPUT;
    layer->is_fp16 = (layer->is_fp16 || pixels) && convolution.kernel->type == KILN_FLOAT16;
    segment->window = convolution.window;
    segment->groups = convolution.groups;
    layer->is_int8 = layer->is_int8 && has_int8_weights(&convolution) && segment_depth(segment) <= MAX_INT8_DEPTH;
    return true;
  }
  if (node->op == OP_POOL) {
    layer->reduction = node->as.pool.reduction;
    segment->window = node->as.pool.window;
    return true;
  }
  // A pool's maximum passes over a NaN, which a reduction's must keep.
  if (!node_is_image_mean(node) || image_has_free_side(segment->image)) return false;
  layer->reduction = REDUCE_MEAN;
  segment->window =
      (Window){.size = {segment->image.height, segment->image.width}, .stride = {1, 1}, .dilation = {1, 1}};
  const bool tiles = (layer->is_fp16 || layer->is_int8) && network->target->tier >= TIER_MMA;
  const int64_t pixels = (int64_t)segment->image.height * segment->image.width;
  return pixels <= (tiles ? LARGEST_GLOBAL_POOL_IN_A_TILE : LARGEST_GLOBAL_POOL);
}

static bool leads_to_convolution(const Network *network, const Node *node) {
  for (int maps = 0; node && node->op == OP_MAP && maps < MAX_EPILOGUE; maps++)
    node = uses_sole_reader(network->uses, node);
  return node && node->op == OP_CONV;
}

// A tile can do this as it loads. Alone, a general kernel does it better.
static bool quantizes_an_image(const Network *network, const Node *node) {
  if (!node_is_map(node, MAP_COPY) || node->type != KILN_INT8 || shape_last(&node->shape) > 4 ||
      network->target->tier < TIER_MMA)
    return false;
  const Node *reader = uses_sole_reader(network->uses, node);
  Convolution c;
  return reader && convolution_of(reader, &c) && c.groups == 1 && has_int8_weights(&c);
}

// See layer_only_maps.
static bool describe_map(const Network *network, const Node *node, Layer *layer) {
  if (node->shape.rank != 4) return false;
  const bool quantizes = quantizes_an_image(network, node);
  if (!quantizes && (node->type != KILN_FLOAT16 || !leads_to_convolution(network, node))) return false;
  for (int i = 0; i < node->input_count; i++)
    if (!has_one_scale(node->inputs[i]) || !has_fixed_channels(node->inputs[i])) return false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (input->type != (quantizes ? KILN_FLOAT32 : KILN_FLOAT16) || !shape_equal(&input->shape, &node->shape) ||
        node_is_constant(input) || input->op == OP_SLICE)
      continue;
    const ImageShape image = image_of(network, node);
    const KSegment segment = {input, image, {{1, 1}, {1, 1}, {1, 1}}, image.channels};
    *layer =
        (Layer){LAYER_POOL, REDUCE_MAX, image, !quantizes, .segments = {segment}, .segment_count = 1, .part_count = 1};
    return true;
  }
  return false;
}

bool describe_root(const Network *network, const Node *node, Layer *layer) {
  if (!node->input_count || !has_fixed_channels(node)) return false;
  return node->op == OP_MAP ? describe_map(network, node, layer) : describe_anchor(network, node, layer);
}

EpilogueOperand describe_operand(const Node *node, const Node *reader) {
  EpilogueOperand operand = {OPERAND_BROADCAST, node, node, .step = {1, 1}};
  if (node_is_constant(node) && node_elements(node) == shape_last(&node->shape)) {
    operand.kind = node_elements(node) == 1 ? OPERAND_SCALAR : OPERAND_CHANNELS;
  } else if (shape_equal(&node->shape, &reader->shape)) {
    operand.kind = OPERAND_TENSOR;
  }
  return operand;
}
