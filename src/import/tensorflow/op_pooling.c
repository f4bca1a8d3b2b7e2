// Pooling, and the ops that look at each window's pixels one by one: patches, morphology and the place of the maximum.
#include <math.h>

#include "import/tensorflow/windows.h"

// MaxPool alone may also pool neighbouring channels, in windows that do not overlap.
static Node *pool_channels(Graph *graph, Node *x, int64_t size) {
  Shape shape = x->shape;
  shape.dims[shape.rank - 1] = size_floor_divide(graph->sizes, shape_last(&shape), size);
  shape_append(&shape, (Dim){size, false});
  return op_reduce_axis(graph, REDUCE_MAX, op_reshape(graph, x, shape), -1, false);
}

static Node *lower_pool(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  TfWindow window;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
  int size_count, stride_count;
  TRY_OR_NULL(tf_read_window(call->node, x->shape.rank, &window));
  TRY_OR_NULL(call->count > 2 ? known_integers(call->in[1], sizes, MAX_RANK, &size_count)
                              : tf_integers(call->node, "ksize", sizes, MAX_RANK, &size_count));
  TRY_OR_NULL(call->count > 2 ? known_integers(call->in[2], strides, MAX_RANK, &stride_count)
                              : tf_integers(call->node, "strides", strides, MAX_RANK, &stride_count));
  if (call->variant == REDUCE_MAX && !window.channels_first && size_count == 4 && stride_count == 4 && sizes[3] > 1 &&
      sizes[3] == strides[3]) {
    x = pool_channels(graph, x, sizes[3]);
    if (sizes[1] == 1 && sizes[2] == 1 && strides[1] == 1 && strides[2] == 1) return x;  // and NaN stays NaN
    sizes[3] = strides[3] = 1;
  }
  TRY_OR_NULL(tf_spatial_entries(&window, sizes, size_count, 1, window.sliding.size));
  TRY_OR_NULL(tf_spatial_entries(&window, strides, stride_count, 1, window.sliding.stride));
  x = op_pool(graph, (Reduction)call->variant, tf_to_channels_last(graph, x, window.channels_first), &window.sliding);
  return op_cast(graph, tf_from_channels_last(graph, x, window.channels_first), call->in[0]->type);
}

// ---- Taps

// `sizes` names the attribute that has the window's size, if there is one.
static kiln_status read_taps(const TfCall *call, const char *sizes, TfWindow *window) {
  TRY(tf_read_window(call->node, call->in[0]->shape.rank, window));
  TRY(tf_spatial_attribute(call->node, sizes, window, window->sliding.size));
  return tf_spatial_attribute(call->node, "strides", window, window->sliding.stride);
}

static Node *lower_patches(TfCall *call) {
  TfWindow window;
  TRY_OR_NULL(read_taps(call, "ksizes", &window));
  return op_merge_axes(call->graph, op_taps(call->graph, call->in[0], &window.sliding, 0), window.axes + 1,
                       window.axes + 3);
}

static Node *lower_dilation(TfCall *call) {
  Graph *graph = call->graph;
  Node *filter = call->in[1];
  TfWindow window;
  TRY_OR_NULL(require_rank(call->in[0], 4, 4));
  TRY_OR_NULL(require_rank(filter, 3, 3));
  TRY_OR_NULL(read_taps(call, "", &window));
  for (int i = 0; i < 2; i++) window.sliding.size[i] = filter->shape.dims[i];
  Node *sums =
      op_add(graph, op_taps(graph, call->in[0], &window.sliding, -INFINITY), op_merge_axes(graph, filter, 0, 2));
  return op_reduce_axis(graph, REDUCE_MAX, sums, -2, false);
}

// Each element's own number goes through the same windows, and the winner's is kept.
static Node *lower_pool_with_argmax(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  TfWindow window;
  TRY_OR_NULL(require_rank(x, 4, 4));
  TRY_OR_NULL(read_taps(call, "ksize", &window));
  if (call->result == 0) return op_pool(graph, REDUCE_MAX, x, &window.sliding);
  Shape numbered = x->shape;
  if (!tf_flag(call->node, "include_batch_in_index", false)) shape_set(&numbered, 0, (Dim){1, false});
  if (numbered.batched) TRY_OR_NULL(fail_needs_fixed_batch("positions that count through the batch"));
  Node *numbers =
      op_taps(graph, op_reshape(graph, op_iota(graph, shape_count(graph->sizes, &numbered, 0, 4).size), numbered),
              &window.sliding, -1);
  Node *winners = op_reduce_axis(graph, REDUCE_ARG_MAX, op_taps(graph, x, &window.sliding, -INFINITY), -2, true);
  if (!numbers) return NULL;
  Node *has_won =
      op_binary(graph, MAP_EQUAL, winners, op_expand_dims(graph, op_iota(graph, numbers->shape.dims[3]), 1));
  return op_reduce_axis(graph, REDUCE_MAX, op_select(graph, has_won, numbers, op_scalar(graph, KILN_INT32, -1)), -2,
                        false);
}

const TfOp tf_pooling_ops[] = {
    {"MaxPool", 1, lower_pool, REDUCE_MAX},
    {"MaxPoolV2", 3, lower_pool, REDUCE_MAX},
    {"MaxPool3D", 1, lower_pool, REDUCE_MAX},
    {"AvgPool", 1, lower_pool, REDUCE_MEAN},
    {"AvgPool3D", 1, lower_pool, REDUCE_MEAN},
    {"MaxPoolWithArgmax", 1, lower_pool_with_argmax, .results = "output argmax"},
    {"Dilation2D", 2, lower_dilation},
    {"ExtractImagePatches", 1, lower_patches},
    {"ExtractVolumePatches", 1, lower_patches},
    {0},
};
