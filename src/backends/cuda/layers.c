// Finds the layers of a network from its structure alone.
#include "backends/cuda/layers.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "graph/convolution.h"

// A mean over more pixels is better spread over a block, as the general kernels do. A tile can share it among lanes.
enum { LARGEST_GLOBAL_POOL = 64, LARGEST_GLOBAL_POOL_IN_A_TILE = 256 };
// So many products of two levels cannot overflow an int32.
enum { DEEPEST_IN_BYTES = INT32_MAX / (128 * 128) };

typedef struct Finder {
  const Network *network;
  bool *taken;
  int32_t *depths;  // by node: the most windows and products on a path from an input
} Finder;

Image image_of(const Node *node) {
  const Shape *shape = &node->shape;
  const int rank = shape->rank, batch_axes = rank > 3 ? rank - 3 : rank > 1;
  return (Image){(int32_t)shape_product(shape, 0, batch_axes).size, rank > 3 ? (int32_t)shape->dims[rank - 3] : 1,
                 rank > 2 ? (int32_t)shape->dims[rank - 2] : 1, (int32_t)shape_last(shape)};
}

int part_value_index(const Part *part, const Node *node) {
  for (int i = 0; i < part->value_count; i++)
    if (part->values[i] == node) return i;
  return -1;
}

static bool is_float(const Node *node) { return node->type == KILN_FLOAT32 || node->type == KILN_FLOAT16; }

static bool has_one_scale(const Node *node) {
  return is_float(node) || (node->type == KILN_INT8 && node->quantization.scale_count == 1);
}

static bool convolution_is_in_levels(const Convolution *c) {
  return c->kernel->type == KILN_INT8 && c->kernel->quantization.zero_point == 0;
}

// Describes a node that can start a layer.
static bool describe_anchor(const Finder *finder, const Node *node, Layer *layer) {
  if (finder->taken[node->index] || node->input_count == 0 || !node_is_real(node) || !has_one_scale(node->inputs[0]))
    return false;
  const Node *input = node->inputs[0];
  if (node_elements(node) == 0 || node_elements(input) == 0) return false;
  *layer = (Layer){LAYER_POOL,      .result = image_of(node), .in_halves = input->type == KILN_FLOAT16,
                   .term_count = 1, .part_count = 1,          .position = node->index};
  layer->in_bytes = input->type == KILN_INT8 && finder->network->device->architecture >= FIRST_INT8_ARCHITECTURE;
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
  const ReduceAttributes *reduce = &node->as.reduce;
  if (node->op != OP_REDUCE || node->shape.rank != 4 || reduce->first_axis != 1 || reduce->axis_count != 2)
    return false;
  layer->reduction = reduce->reduction;
  term->window = (Window){.size = {term->image.height, term->image.width}, .stride = {1, 1}, .dilation = {1, 1}};
  const bool tiles = (layer->in_halves || layer->in_bytes) && finder->network->device->tier >= TIER_MMA;
  const int64_t pixels = (int64_t)term->image.height * term->image.width;
  // A pool's maximum passes over a NaN, which a reduction's must keep.
  return reduce->reduction == REDUCE_MEAN && pixels <= (tiles ? LARGEST_GLOBAL_POOL_IN_A_TILE : LARGEST_GLOBAL_POOL);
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
  const Readers *readers = &finder->network->readers[first->index];
  if (!can_be_a_term(layer, first) || first->uses != 1 || readers->count != 1) return;
  const Node *sum = readers->nodes[0];
  if (!node_is_map(sum, MAP_ADD) || !node_is_real(sum) || finder->taken[sum->index]) return;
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

static Operand describe_operand(const Finder *finder, const Node *node, const Node *reader) {
  Operand operand = {OPERAND_BROADCAST, node, node, .step = {1, 1}};
  if (node_is_constant(node) && node_elements(node) == shape_last(&node->shape)) {
    operand.kind = node_elements(node) == 1 ? OPERAND_SCALAR : OPERAND_CHANNELS;
  } else if (shape_equal(&node->shape, &reader->shape)) {
    operand.kind = OPERAND_TENSOR;
  }
  if (operand.kind != OPERAND_TENSOR || node->op != OP_SLICE || node->uses != 1 || node->shape.rank != 4 ||
      finder->taken[node->index])
    return operand;
  const SliceAttributes *slice = &node->as.slice;
  const Node *source = node->inputs[0];
  bool subsamples = has_one_scale(source) && (is_float(node) || stored_alike(node, source)) &&
                    placement_of(finder->network, node)->owner == node;
  for (int axis = 0; axis < 4; axis++)
    subsamples &=
        slice->step[axis] > 0 && (axis == 1 || axis == 2 || node->shape.dims[axis] == source->shape.dims[axis]);
  if (!subsamples) return operand;
  return (Operand){OPERAND_TENSOR, node, source, {slice->start[1], slice->start[2]}, {slice->step[1], slice->step[2]}};
}

// Whether anything but the part itself and `next` reads this value.
static bool escapes(const Network *network, const Part *part, const Node *value, const Node *next) {
  const Readers *readers = &network->readers[value->index];
  for (int i = 0; i < readers->count; i++)
    if (readers->nodes[i] != next && part_value_index(part, readers->nodes[i]) < 0) return true;
  return readers->count < value->uses;
}

// A float32 result that only one node reads is meant to stay in the registers of whatever computes it.
static bool is_wide_beside(const Node *node, const Node *other) {
  return node->type == KILN_FLOAT32 && node->uses == 1 && (node_is_product(node) || node->op == OP_MAP) &&
         other->type == KILN_INT8 && node_elements(node) == node_elements(other);
}

// Waiting for another tensor is safe only while nothing else waits for this layer. It is wise where it spares storing a
// wide result, and otherwise only on the longer path.
static bool may_wait_for(const Finder *finder, const Part *part, const Node *operand, const Node *reader) {
  for (int i = 0; i < part->value_count; i++)
    if (escapes(finder->network, part, part->values[i], reader)) return false;
  if (part->value_count == 0) return true;
  if (is_wide_beside(part_result(part), operand)) return true;
  if (is_wide_beside(operand, part_result(part)) && !finder->taken[operand->index]) return false;
  return finder->depths[operand->index] <= finder->depths[part->values[0]->index];
}

static bool absorb(const Finder *finder, Layer *layer, const Node *node) {
  Part *part = layer->parts;
  if (finder->taken[node->index] || !node_is_real(node) || (node->op != OP_MAP && node->op != OP_RESHAPE)) return false;
  // Behind a reshape to other pixels, a value is still written as the layer's own, and can meet only scalars.
  const bool same_pixels = image_equal(image_of(node), layer->result);
  if (node_elements(node) != node_elements(part->values[0]) || !(same_pixels || is_dense(finder->network, node)))
    return false;
  int count = part->operand_count;
  bool waits = false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (part_value_index(part, input) >= 0) continue;
    const Operand operand = describe_operand(finder, input, node);
    if (!has_one_scale(input) || (!same_pixels && operand.kind != OPERAND_SCALAR) ||
        (operand.kind == OPERAND_BROADCAST && node->shape.rank > 4))
      return false;
    if (!node_is_constant(input) && !may_wait_for(finder, part, input, node)) return false;
    waits |= !node_is_constant(input);
    part->operands[count++] = operand;
  }
  for (int i = part->operand_count; i < count; i++)
    if (part->operands[i].source != part->operands[i].node) finder->taken[part->operands[i].node->index] = true;
  part->operand_count = count;
  part->values[part->value_count++] = node;
  finder->taken[node->index] = true;
  if (waits) layer->position = node->index;
  return true;
}

// The first reader of the part's values that comes after node `after`.
static const Node *next_reader(const Network *network, const Part *part, int32_t after) {
  const Node *next = NULL;
  for (int i = 0; i < part->value_count; i++) {
    const Readers *readers = &network->readers[part->values[i]->index];
    for (int j = 0; j < readers->count; j++)
      if (readers->nodes[j]->index > after && (!next || readers->nodes[j]->index < next->index))
        next = readers->nodes[j];
  }
  return next;
}

// The node's only reader, if that is of this op and rank, and free to be taken.
static const Node *next_move(const Finder *finder, const Node *node, Op op, int rank) {
  const Readers *readers = &finder->network->readers[node->index];
  if (node->uses != 1 || readers->count != 1) return NULL;
  const Node *move = readers->nodes[0];
  return move->op == op && move->shape.rank == rank && !finder->taken[move->index] ? move : NULL;
}

static bool only_crops(const Node *slice) {
  bool crops = true;
  for (int axis = 0; axis < 4; axis++)
    crops &= slice->as.slice.step[axis] == 1 &&
             (axis == 1 || axis == 2 || slice->shape.dims[axis] == slice->inputs[0]->shape.dims[axis]);
  return crops;
}

// Takes in [n, h, w, rows, columns, c] to [n, h * rows, w * columns, c] and any crop, which only change where to store.
static void absorb_interleaving(const Finder *finder, Layer *layer) {
  static const int32_t order[] = {0, 1, 3, 2, 4, 5};
  Part *part = layer->parts;
  const Node *split = part_result(part), *moves[3] = {next_move(finder, split, OP_TRANSPOSE, 6)};
  if (!moves[0] || memcmp(moves[0]->as.transpose.order, order, sizeof order) != 0 ||
      !(moves[1] = next_move(finder, moves[0], OP_RESHAPE, 4)) || part->value_count + 2 > MAX_EPILOGUE)
    return;
  const int64_t *dims = split->shape.dims;
  const Image own = layer->result;
  const Image spread = {own.batch, own.height * (int32_t)dims[3], own.width * (int32_t)dims[4], (int32_t)dims[5]};
  if (dims[1] != own.height || dims[2] != own.width || spread.channels % 8 || spread.channels == own.channels ||
      !image_equal(image_of(moves[1]), spread))
    return;
  part->interleaving = (Interleaving){{(int32_t)dims[3], (int32_t)dims[4]}};
  const Node *slice = next_move(finder, moves[1], OP_SLICE, 4);
  if (slice && only_crops(slice)) {
    moves[2] = slice;
    memcpy(part->interleaving.skipped, &slice->as.slice.start[1], sizeof part->interleaving.skipped);
  }
  for (int i = 0; i < 3 && moves[i]; i++) {
    part->values[part->value_count++] = moves[i];
    finder->taken[moves[i]->index] = true;
  }
}

static void grow_epilogue(const Finder *finder, Layer *layer) {
  Part *part = layer->parts;
  const Node *node = part->values[0];
  while (part->value_count <= MAX_EPILOGUE && (node = next_reader(finder->network, part, node->index)))
    absorb(finder, layer, node);
  absorb_interleaving(finder, layer);
  for (int i = 0; i < part->value_count; i++) part->escapes[i] = escapes(finder->network, part, part->values[i], NULL);
}

static bool leads_to_convolution(const Network *network, const Node *node) {
  for (int maps = 0;
       node->op == OP_MAP && maps < MAX_EPILOGUE && node->uses == 1 && network->readers[node->index].count; maps++)
    node = network->readers[node->index].nodes[0];
  return node->op == OP_CONV;
}

// A tile can do this as it loads. Alone, a general kernel does it better.
static bool rounds_an_image(const Network *network, const Node *node) {
  if (!node_is_map(node, MAP_COPY) || node->type != KILN_INT8 || shape_last(&node->shape) > 4 ||
      network->device->tier < TIER_MMA)
    return false;
  const Readers *readers = &network->readers[node->index];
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
    return absorb(finder, layer, node);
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

void layer_visit_nodes(const Layer *layer, void (*visit)(void *user, const Node *node), void *user) {
  for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (int i = 0; i < layer->term_count && layer->term_count > 1; i++) visit(user, part->anchors[i]);
    for (int i = 0; i < part->operand_count; i++)
      if (part->operands[i].source != part->operands[i].node) visit(user, part->operands[i].node);
    for (int i = 0; i < part->value_count; i++) visit(user, part->values[i]);
  }
}
