// Pooling over windows, and over whole axes.
#include "import/keras/layer.h"
#include "ops/axes.h"

static Node *pool(LayerCall *call, Reduction reduction) {
  const KerasLayer *layer = call->layer;
  Node *x = reduction == REDUCE_MAX ? call_channels_last(call, call_exact_input(call)) : call_spatial_input(call);
  if (!x) return NULL;
  if (option_is(layer, "padding", "causal full")) return call_refuse(call, "a pool's padding is valid or same");
  const bool same = option_is(layer, "padding", "same SAME");
  Sliding sliding = {.padding = same ? PADDING_SAME : PADDING_EXPLICIT};
  option_sizes(call, "pool_size", 2, sliding.size);
  option_sizes(call, option_value(layer, "strides") ? "strides" : "pool_size", 2, sliding.stride);
  for (int axis = 0; axis < layer->rank && same && layer->dialect->theano; axis++) {
    const int64_t size = sliding.size[axis];
    pad_like_theano(call->graph->sizes, &sliding, axis, x->shape.dims[axis + 1], size,
                    size > 2 && size % 2 ? size - 2 : size - 1);
  }
  return call_restore_layout(call, op_pool(call->graph, reduction, x, &sliding));
}

static Node *build_max_pool(LayerCall *call) { return pool(call, REDUCE_MAX); }
static Node *build_average_pool(LayerCall *call) { return pool(call, REDUCE_MEAN); }

static Node *reduce_space(LayerCall *call, Reduction reduction, Node *x) {
  const bool keep = option_flag(call->layer, "keepdims", false);
  Node *y = op_reduce(call->graph, reduction, x, (2u << call->layer->rank) - 2, keep);
  return keep ? call_restore_layout(call, y) : y;
}

static Node *build_global_max(LayerCall *call) {
  return reduce_space(call, REDUCE_MAX, call_channels_last(call, call_exact_input(call)));
}

static Node *build_global_average(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_spatial_input(call), *mask = call->layer->rank == 1 ? call_mask(call, 0) : NULL;
  if (!mask) return reduce_space(call, REDUCE_MEAN, x);
  Node *weights = op_cast(g, expand_mask(g, mask, 3), KILN_FLOAT32);
  return op_divide(g, reduce_space(call, REDUCE_SUM, op_multiply(g, x, weights)),
                   reduce_space(call, REDUCE_SUM, weights));
}

static Node *pool_adaptively(LayerCall *call, Reduction reduction) {
  int64_t sizes[3];
  option_sizes(call, "output_size", 0, sizes);
  Node *x = call_spatial_input(call);
  for (int axis = 0; axis < call->layer->rank; axis++)
    x = op_adaptive_pool(call->graph, reduction, x, axis + 1, sizes[axis]);
  return call_restore_layout(call, x);
}

static Node *build_adaptive_max(LayerCall *call) { return pool_adaptively(call, REDUCE_MAX); }
static Node *build_adaptive_average(LayerCall *call) { return pool_adaptively(call, REDUCE_MEAN); }

const LayerKind keras_pooling_layers[] = {
    {"MaxPooling1D MaxPooling2D MaxPooling3D", build_max_pool, "pool_size strides padding data_format"},
    {"AveragePooling1D AveragePooling2D AveragePooling3D", build_average_pool, "pool_size strides padding data_format"},
    {"GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", build_global_max, "data_format keepdims"},
    {"GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D", build_global_average,
     "data_format keepdims", .parameters = "mask"},
    {"AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D", build_adaptive_max, "output_size data_format",
     .hallmark = "data_format"},
    {"AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D", build_adaptive_average,
     "output_size data_format", .hallmark = "data_format"},
    {0},
};
