// Finds the layers of a network from its structure alone.
#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/layers/finder.h"
#include "base/numbers.h"
#include "graph/convolution.h"

// A mean over more pixels is better spread over a block, as the general kernels do. A tile can share it among lanes.
enum { LARGEST_GLOBAL_POOL = 64, LARGEST_GLOBAL_POOL_IN_A_TILE = 256 };
// So many products of two levels cannot overflow an int32.
enum { DEEPEST_IN_BYTES = INT32_MAX / (128 * 128) };

static bool convolution_is_in_levels(const Convolution *c) {
  return c->kernel->type == KILN_INT8 && c->kernel->quantization.zero_point == 0;
}

// Describes a node that can start a layer.
static bool describe_anchor(const Finder *finder, const Node *node, Layer *layer) {
  if (finder->taken[node->index] || node->input_count == 0 || !node_is_narrow_real(node) ||
      !has_one_scale(node->inputs[0]))
    return false;
  const Node *input = node->inputs[0];
  if (node_elements(node) == 0 || node_elements(input) == 0) return false;
  *layer = (Layer){LAYER_POOL,      .result = image_of(node), .in_halves = input->type == KILN_FLOAT16,
                   .term_count = 1, .part_count = 1,          .position = node->index};
  layer->in_bytes = input->type == KILN_INT8 && finder->network->target->architecture >= FIRST_INT8_ARCHITECTURE;
  Term *term = &layer->terms[0];
  *term = (Term){input, image_of(input), .groups = (int32_t)shape_last(&input->shape)};
  Convolution convolution;
  if (convolution_of(node, &convolution)) {
    layer->kind = convolution_is_depthwise(&convolution) ? LAYER_DEPTHWISE : LAYER_PRODUCT;
    // Pixels are small numbers, so the first convolution may round them. Any other float32 input is so for a reason.
    const bool pixels = node->op == OP_CONV && placement_of(finder->network, input)->owner->op == OP_INPUT;
    layer->in_halves = (layer->in_halves || pixels) && convolution.kernel->type == KILN_FLOAT16;
    term->window = convolution.window;
    term->groups = convolution.groups;
    layer->in_bytes = layer->in_bytes && convolution_is_in_levels(&convolution) && term_depth(term) <= DEEPEST_IN_BYTES;
    return true;
  }
  if (node->op == OP_POOL) {
    layer->reduction = node->as.pool.reduction;
    term->window = node->as.pool.window;
    return true;
  }
  // A pool's maximum passes over a NaN, which a reduction's must keep.
  if (!node_is_image_mean(node)) return false;
  layer->reduction = REDUCE_MEAN;
  term->window = (Window){.size = {term->image.height, term->image.width}, .stride = {1, 1}, .dilation = {1, 1}};
  const bool tiles = (layer->in_halves || layer->in_bytes) && finder->network->target->tier >= TIER_MMA;
  const int64_t pixels = (int64_t)term->image.height * term->image.width;
  return pixels <= (tiles ? LARGEST_GLOBAL_POOL_IN_A_TILE : LARGEST_GLOBAL_POOL);
}

static bool is_plain_product(const Layer *layer) { return layer->kind == LAYER_PRODUCT && layer->terms[0].groups == 1; }

// An int8 result is rounded by itself.
static bool can_be_a_term(const Layer *layer, const Node *anchor) {
  return is_plain_product(layer) && is_float(anchor);
}

// Sums of levels can be one only if their scales are the same, but for rounding.
static bool can_share_sums(const Layer *a, const Node *first, const Layer *b, const Node *second) {
  bool can = a->in_halves == b->in_halves && a->in_bytes == b->in_bytes;
  if (!can || !a->in_bytes) return can;
  for (int32_t filter = 0; can && filter < a->result.channels; filter++)
    can = fabsf(sum_scale(first, filter) - sum_scale(second, filter)) <= 0x1p-21f * sum_scale(first, filter);
  return can && term_depth(a->terms) + term_depth(b->terms) <= DEEPEST_IN_BYTES;
}

// Takes in the other convolution when all that happens to this one's result is that the two are added.
static void add_second_term(const Finder *finder, Layer *layer) {
  Part *part = layer->parts;
  const Node *first = part->anchors[0];
  const Readers *readers = uses_readers(finder->network->uses, first);
  if (!can_be_a_term(layer, first) || first->uses != 1 || readers->count != 1) return;
  const Node *sum = readers->nodes[0];
  if (!node_is_map(sum, MAP_ADD) || !node_is_narrow_real(sum) || finder->taken[sum->index]) return;
  const Node *second = sum->inputs[sum->inputs[0] == first];
  Layer other;
  if (second->uses != 1 || !shape_equal(&first->shape, &second->shape) || !describe_anchor(finder, second, &other) ||
      !can_be_a_term(&other, second) || !can_share_sums(layer, first, &other, second))
    return;
  layer->terms[layer->term_count++] = other.terms[0];
  layer->position = sum->index;
  part->anchors[1] = second;
  part->values[0] = sum;
  finder->taken[second->index] = finder->taken[sum->index] = true;
}

static bool leads_to_convolution(const Network *network, const Node *node) {
  for (int maps = 0;
       node->op == OP_MAP && maps < MAX_EPILOGUE && node->uses == 1 && uses_readers(network->uses, node)->count; maps++)
    node = uses_readers(network->uses, node)->nodes[0];
  return node->op == OP_CONV;
}

// A tile can do this as it loads. Alone, a general kernel does it better.
static bool rounds_an_image(const Network *network, const Node *node) {
  if (!node_is_map(node, MAP_COPY) || node->type != KILN_INT8 || shape_last(&node->shape) > 4 ||
      network->target->tier < TIER_MMA)
    return false;
  const Readers *readers = uses_readers(network->uses, node);
  Convolution c;
  return node->uses == 1 && readers->count == 1 && convolution_of(readers->nodes[0], &c) && c.groups == 1 &&
         convolution_is_in_levels(&c);
}

static bool start_maps(const Finder *finder, const Node *node, Layer *layer, Part *part) {
  if (finder->taken[node->index] || node->op != OP_MAP || node->shape.rank != 4 || !node_elements(node)) return false;
  const bool rounds = rounds_an_image(finder->network, node);
  if (!rounds && (node->type != KILN_FLOAT16 || !leads_to_convolution(finder->network, node))) return false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (input->type != (rounds ? KILN_FLOAT32 : KILN_FLOAT16) || !shape_equal(&input->shape, &node->shape) ||
        node_is_constant(input) || input->op == OP_SLICE)
      continue;
    const Image image = image_of(node);
    const Term term = {input, image, {{1, 1}, {1, 1}, {1, 1}}, image.channels};
    *part = (Part){.anchors = {node}, .filters = image.channels, .values = {node}};
    *layer = (Layer){LAYER_POOL,      REDUCE_MAX,    image,           !rounds,
                     .terms = {term}, .parts = part, .term_count = 1, .part_count = 1};
    return absorb_node(finder, layer, node);
  }
  return false;
}

static bool start_layer(const Finder *finder, const Node *node, Layer *layer, Part *part) {
  if (!describe_anchor(finder, node, layer)) return start_maps(finder, node, layer, part);
  *part = (Part){.anchors = {node}, .filters = layer->result.channels, .values = {node}, .value_count = 1};
  layer->parts = part;
  finder->taken[node->index] = true;
  add_second_term(finder, layer);
  return true;
}

static bool can_have_siblings(const Layer *layer) {
  return is_plain_product(layer) && layer->term_count == 1 && layer->result.channels % 8 == 0 &&
         layer->position == layer->parts[0].anchors[0]->index;
}

static kiln_status add_sibling(Graph *graph, Layer *elder, const Layer *layer) {
  Part *parts = ARENA_NEW(&graph->arena, Part, elder->part_count + 1);
  if (!parts) return error_status();
  memcpy(parts, elder->parts, (size_t)elder->part_count * sizeof *parts);
  parts[elder->part_count] = layer->parts[0];
  parts[elder->part_count++].first_filter = elder->result.channels;
  elder->parts = parts;
  elder->result.channels += layer->result.channels;
  return KILN_OK;
}

// Adds the layer to the list, or to an earlier one with the same input and window. `elders` is by input, plus one.
static kiln_status add_layer(const Network *network, const Layer *layer, LayerList *layers, size_t *elders) {
  if (!can_have_siblings(layer)) return LIST_PUSH(layers, *layer);
  size_t *slot = &elders[layer->terms[0].input->index];
  Layer *elder = *slot ? &layers->items[*slot - 1] : NULL;
  if (elder && elder->part_count < MAX_PARTS && elder->in_halves == layer->in_halves &&
      elder->in_bytes == layer->in_bytes &&
      memcmp(&elder->terms[0].window, &layer->terms[0].window, sizeof(Window)) == 0)
    return add_sibling(network->graph, elder, layer);
  TRY(LIST_PUSH(layers, *layer));
  if (!elder || term_taps(&layer->terms[0]) == 1) *slot = layers->count;
  return KILN_OK;
}

static int by_position(const void *a, const void *b) {
  return ((const Layer *)a)->position - ((const Layer *)b)->position;
}

static kiln_status find_all(const Finder *finder, LayerList *layers, size_t *elders) {
  Graph *graph = finder->network->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++)
      finder->depths[i] = (int32_t)max64(finder->depths[i], finder->depths[node->inputs[j]->index]);
    finder->depths[i] += node->op == OP_CONV || node->op == OP_MATMUL || node->op == OP_POOL || node->op == OP_REDUCE;
  }
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    Layer layer;
    Part part;
    if (!start_layer(finder, node, &layer, &part)) continue;
    grow_epilogue(finder, &layer);
    layer_choose_gain(&layer);
    if (!(layer.parts = arena_copy(&graph->arena, &part, sizeof part))) return error_status();
    TRY(add_layer(finder->network, &layer, layers, elders));
  }
  if (layers->count) qsort(layers->items, layers->count, sizeof(Layer), by_position);
  return KILN_OK;
}

kiln_status find_layers(const Network *network, LayerList *layers, bool *taken) {
  const Finder finder = {network, taken, HEAP_NEW(int32_t, network->graph->nodes.count)};
  size_t *elders = HEAP_NEW(size_t, network->graph->nodes.count);
  const kiln_status status = finder.depths && elders ? find_all(&finder, layers, elders) : error_status();
  free(finder.depths);
  free(elders);
  return status;
}
