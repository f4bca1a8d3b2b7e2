// Questions about layers.
#include "backends/cuda/compile/layers/layers.h"

#include <math.h>

ImageShape image_of(const Network *network, const Node *node) {
  const Shape *shape = &node->shape;
  const int rank = shape->rank;
  const Size batch = rank > 4 ? shape_count(sizes_of(network), shape, 0, rank - 3).size : rank > 1 ? shape->dims[0] : 1;
  const ImageSizes sizes = {batch, rank > 3 ? shape->dims[rank - 3] : 1, rank > 2 ? shape->dims[rank - 2] : 1,
                            shape_last(shape)};
  return (ImageShape){(int32_t)typical_size(network, sizes.batch), (int32_t)typical_size(network, sizes.height),
                      (int32_t)typical_size(network, sizes.width), (int32_t)typical_size(network, sizes.channels),
                      sizes};
}

Size image_pixel_count(const Network *network, ImageShape image) {
  SizeTable *sizes = sizes_of(network);
  return size_multiply(sizes, image.sizes.batch, size_multiply(sizes, image.sizes.height, image.sizes.width));
}

double segment_greatest_padding(const Network *network, const KSegment *segment, int axis) {
  return fmax(size_greatest(sizes_of(network), segment->window.before[axis]),
              size_greatest(sizes_of(network), segment->window.after[axis]));
}

Size layer_blocks(const Network *network, const Layer *layer, int64_t pixels, int64_t across) {
  SizeTable *sizes = sizes_of(network);
  return size_multiply(sizes, size_divide_up(sizes, image_pixel_count(network, layer->result), pixels), across);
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
