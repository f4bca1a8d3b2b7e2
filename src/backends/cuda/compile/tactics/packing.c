// Turns a tactic's layout into a step of a recipe for each constant that a layer's weights come from.
#include "backends/cuda/compile/tactics/packing.h"

#include <stdlib.h>

#include "backends/cuda/executable/weights.h"
#include "base/numbers.h"
#include "base/types.h"

int64_t filters_in_order(const void *context, int32_t filter) {
  (void)context;
  return filter;
}

static void pack_part(Writer *recipe, const Layer *layer, const WeightLayout *layout, int segment,
                      const LayerPart *part, int32_t first, int32_t count) {
  const int64_t depth = segment_depth(&layer->segments[segment]);
  int64_t *offsets = HEAP_NEW(int64_t, depth + count);
  if (!offsets) {
    recipe->failed = true;
    return;
  }
  for (int64_t k = 0; k < depth; k++) offsets[k] = layout->depth_offset(layout->context, segment, k);
  for (int32_t i = 0; i < count; i++) offsets[depth + i] = layout->filter_offset(layout->context, first + i);
  const Node *weights = part->anchors[segment]->inputs[1];
  const bool dequantises = weights->type == KILN_INT8 && layout->type != KILN_INT8 && !layout->stays_quantised;
  const float gain = part->gain ? part->gain : 1;
  recipe_add_matrix(recipe, &(MatrixPacking){.node = weights->index,
                                             .width = part->filters,
                                             .rows = {0, depth, offsets},
                                             .columns = {first - part->first_filter, count, offsets + depth},
                                             .type = layout->type,
                                             .gain = dequantises ? gain : 0,
                                             .swizzle_mask = layout->swizzle_mask});
  free(offsets);
}

void pack_weights(Writer *recipe, const Layer *layer, const WeightLayout *layout, int32_t first, int32_t end) {
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    const int32_t own_first = (int32_t)max64(first, part->first_filter);
    const int32_t own_end = (int32_t)min64(end, (int64_t)part->first_filter + part->filters);
    for (int segment = 0; segment < layer->segment_count && own_first < own_end; segment++)
      pack_part(recipe, layer, layout, segment, part, own_first, own_end - own_first);
  }
}

int kernel_layer_weights(Kernel *kernel, const Layer *layer, const WeightLayout *layout, int64_t elements) {
  Writer recipe = {0};
  pack_weights(&recipe, layer, layout, 0, layer->result.channels);
  return kernel_weights(kernel, &recipe, (size_t)elements * type_size(layout->type));
}
