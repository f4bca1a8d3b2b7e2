// A tactic says where each of a layer's weights goes, and the runtime puts it there.
#ifndef KILN_BACKENDS_CUDA_TACTICS_PACKING_H
#define KILN_BACKENDS_CUDA_TACTICS_PACKING_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/layers/layers.h"

// Weight `k` of a filter, where k counts rows, columns and then channels, lies at the sum of two offsets in elements.
typedef struct WeightLayout {
  const void *context;
  int64_t (*depth_offset)(const void *context, int segment, int64_t k);
  int64_t (*filter_offset)(const void *context, int32_t filter);
  kiln_type type;
  bool stays_quantised;   // int8 weights keep their integer values in a floating type, as they always do in int8
  uint32_t swizzle_mask;  // as in MatrixPacking
} WeightLayout;

// A `filter_offset` for a layout whose filters are neighbours.
int64_t filters_in_order(const void *context, int32_t filter);

// Adds to the recipe the weights of the filters from `first` up to `end`, as far as the layer has them.
void pack_weights(Writer *recipe, const Layer *layer, const WeightLayout *layout, int32_t first, int32_t end);
// Adds an argument of `elements` elements that holds all the layer's weights.
int kernel_layer_weights(Kernel *kernel, const Layer *layer, const WeightLayout *layout, int64_t elements);

#endif
