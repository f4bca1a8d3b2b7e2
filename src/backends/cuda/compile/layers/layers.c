// Questions about layers.
#include "backends/cuda/compile/layers/layers.h"

ImageShape image_of(const Node *node) {
  const Shape *shape = &node->shape;
  const int rank = shape->rank, batch_axes = rank > 3 ? rank - 3 : rank > 1;
  return (ImageShape){(int32_t)shape_product(shape, 0, batch_axes).size, rank > 3 ? (int32_t)shape->dims[rank - 3] : 1,
                      rank > 2 ? (int32_t)shape->dims[rank - 2] : 1, (int32_t)shape_last(shape)};
}

int part_value_index(const LayerPart *part, const Node *node) {
  for (int i = 0; i < part->value_count; i++)
    if (part->values[i] == node) return i;
  return -1;
}

void layer_visit_nodes(const Layer *layer, void (*visit)(void *user, const Node *node), void *user) {
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (int i = 0; i < layer->segment_count && layer->segment_count > 1; i++) visit(user, part->anchors[i]);
    for (int i = 0; i < part->operand_count; i++)
      if (part->operands[i].source != part->operands[i].node) visit(user, part->operands[i].node);
    for (int i = 0; i < part->value_count; i++) visit(user, part->values[i]);
  }
}
