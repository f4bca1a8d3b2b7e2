// Grows a layer's epilogue over the nodes after it.
#include "backends/cuda/compile/layers/finder.h"
#include "graph/convolution.h"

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
  const Readers *readers = uses_readers(network->uses, value);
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

bool absorb_node(const Finder *finder, Layer *layer, const Node *node) {
  Part *part = layer->parts;
  if (finder->taken[node->index] || !node_is_narrow_real(node) || (node->op != OP_MAP && node->op != OP_RESHAPE))
    return false;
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
    const Readers *readers = uses_readers(network->uses, part->values[i]);
    for (int j = 0; j < readers->count; j++)
      if (readers->nodes[j]->index > after && (!next || readers->nodes[j]->index < next->index))
        next = readers->nodes[j];
  }
  return next;
}

// The node's only reader, if that is of this op and rank, and free to be taken.
static const Node *next_move(const Finder *finder, const Node *node, Op op, int rank) {
  const Readers *readers = uses_readers(finder->network->uses, node);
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

void grow_epilogue(const Finder *finder, Layer *layer) {
  Part *part = layer->parts;
  const Node *node = part->values[0];
  while (part->value_count <= MAX_EPILOGUE && (node = next_reader(finder->network, part, node->index)))
    absorb_node(finder, layer, node);
  absorb_interleaving(finder, layer);
  for (int i = 0; i < part->value_count; i++) part->escapes[i] = escapes(finder->network, part, part->values[i], NULL);
}
