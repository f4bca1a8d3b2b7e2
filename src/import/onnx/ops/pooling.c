// Pools, and the ops that put windows back.
#include <math.h>

#include "import/onnx/ops/lowering.h"

// In ceil mode a window may hang over the padding's end, as long as it starts in the input or before it.
static Sliding with_overhang(OnnxCall *call, const Node *x, Sliding sliding) {
  SizeTable *sizes = call->graph->sizes;
  for (int i = 0; attr_int(call, "ceil_mode", 0) && i < x->shape.rank - 2; i++) {
    const int64_t span = (sliding.size[i] - 1) * sliding.dilation[i] + 1, stride = sliding.stride[i];
    const Size end = size_add(sizes, x->shape.dims[1 + i], sliding.before[i]);
    const Size steps = size_minimum(
        sizes, size_divide_up(sizes, size_add(sizes, end, size_subtract(sizes, sliding.after[i], span)), stride),
        size_floor_divide(sizes, size_subtract(sizes, end, 1), stride));
    const Size reach = size_add(sizes, size_multiply(sizes, steps, stride), span);
    sliding.after[i] = size_maximum(sizes, size_subtract(sizes, reach, end), 0);
  }
  return sliding;
}

// Writes the first `counted` of the window's padding out as zeros, so that it counts in the mean.
static Node *mean_with_padding(Graph *graph, Node *x, Sliding sliding, const Sliding *counted) {
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  for (int i = 0; x && i < x->shape.rank - 2; i++) {
    before[1 + i] = sliding.before[i];
    after[1 + i] = size_minimum(graph->sizes, sliding.after[i], counted->after[i]);
    sliding.before[i] = 0;
    sliding.after[i] = size_subtract(graph->sizes, sliding.after[i], after[1 + i]);
  }
  return op_pool(graph, REDUCE_MEAN, op_pad(graph, x, before, after, PAD_CONSTANT, 0), &sliding);
}

// An overhang is no padding, and does not count in PyTorch or ONNX Runtime. The standard's own test of dilated windows,
// which PyTorch does not have, counts it, so there a file does not say which it means.
Node *onnx_average_pool(OnnxCall *call, Node *x) {
  Sliding given;
  TRY_OR_NULL(onnx_sliding(call, x, NULL, &given));
  const Sliding sliding = with_overhang(call, x, given);
  if (!attr_int(call, "count_include_pad", 0)) return op_pool(call->graph, REDUCE_MEAN, x, &sliding);
  for (int i = 0; i < x->shape.rank - 2; i++)
    if (sliding.dilation[i] > 1 && !size_is_at_least(call->graph->sizes, given.after[i], sliding.after[i]))
      return fail_null(KILN_ERROR_UNSUPPORTED,
                       "runtimes disagree on the mean of a dilated window that hangs over its counted padding");
  return mean_with_padding(call->graph, x, sliding, &given);
}

static Node *lower_average_pool(OnnxCall *call) {
  return onnx_channels_first(call->graph, onnx_average_pool(call, onnx_channels_last(call->graph, call->in[0])));
}

// The position of each pixel in its flattened plane, as [1, sizes..., 1]. With `by_columns` the first axis is
// innermost.
static Node *pixel_numbers(Graph *graph, const Size *sizes, int axes, bool by_columns) {
  Shape plane = SHAPE(1);
  int order[MAX_RANK] = {0};
  for (int i = 0; i < axes; i++) {
    order[1 + i] = by_columns ? axes - i : 1 + i;
    shape_append(&plane, (Dim){sizes[order[1 + i] - 1], false});
  }
  TRY_OR_NULL(shape_check_free(graph->sizes, &plane));
  Node *numbers = op_iota(graph, shape_count(graph->sizes, &plane, 0, plane.rank).size);
  return op_expand_dims(graph, op_transpose(graph, op_reshape(graph, numbers, plane), order), -1);
}

// Where each maximum lies in the whole input, flattened with its channels first.
static Node *find_maxima(OnnxCall *call, Node *x, Node *maxima, const Sliding *sliding) {
  Graph *graph = call->graph;
  const int axes = x->shape.rank - 2;
  Node *pixels =
      op_taps(graph, pixel_numbers(graph, x->shape.dims + 1, axes, attr_int(call, "storage_order", 0)), sliding, -1);
  Node *is_maximum = op_binary(graph, MAP_EQUAL, op_taps(graph, x, sliding, 0), op_expand_dims(graph, maxima, -2));
  is_maximum = op_binary(graph, MAP_MINIMUM, is_maximum, op_compare(graph, pixels, MAP_NOT_EQUAL, -1));
  Node *first = op_reduce_axis(graph, REDUCE_ARG_MAX, op_cast(graph, is_maximum, KILN_INT32), -2, true);
  Node *is_first = op_binary(graph, MAP_EQUAL, first, op_positions(graph, pixels, -2));
  Node *pixel = op_reduce_axis(graph, REDUCE_SUM, op_select(graph, is_first, pixels, op_size(graph, 0)), -2, false);
  Node *plane = op_add(graph, op_multiply(graph, op_positions(graph, x, 0), op_size(graph, shape_last(&x->shape))),
                       op_positions(graph, x, -1));
  Node *start = op_multiply(graph, plane, op_size(graph, shape_count(graph->sizes, &x->shape, 1, 1 + axes).size));
  return op_cast(graph, onnx_channels_first(graph, op_add(graph, start, pixel)), KILN_INT64);
}

// The variant says that the operand is channels last already.
static Node *lower_max_pool(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->variant ? call->in[0] : onnx_channels_last(graph, call->in[0]);
  Sliding sliding;
  TRY_OR_NULL(onnx_sliding(call, x, NULL, &sliding));
  sliding = with_overhang(call, x, sliding);
  Node *y = op_cast(graph, op_pool(graph, REDUCE_MAX, x, &sliding), x->type);
  if (onnx_wants(call, 1)) TRY_OR_NULL(onnx_give(call, 1, find_maxima(call, x, y, &sliding)));
  return call->variant ? y : onnx_channels_first(graph, y);
}

Node *onnx_global_pool(Graph *graph, Reduction reduction, Node *x) {
  return x ? op_reduce(graph, reduction, x, axes_from(1, x->shape.rank - 1), true) : NULL;
}

static Node *lower_global_pool(OnnxCall *call) {
  return onnx_channels_first(
      call->graph, onnx_global_pool(call->graph, call->variant, onnx_channels_last(call->graph, call->in[0])));
}

// The variant says that the pool is global.
static Node *lower_lp_pool(OnnxCall *call) {
  Graph *graph = call->graph;
  const double p = (double)attr_int(call, "p", 2);
  Node *x =
      op_binary(graph, MAP_POWER, op_unary(graph, MAP_ABS, onnx_channels_last(graph, call->in[0])), op_real(graph, p));
  if (call->variant) {
    x = onnx_global_pool(graph, REDUCE_SUM, x);
  } else {
    Sliding sliding;
    TRY_OR_NULL(onnx_sliding(call, x, NULL, &sliding));
    sliding = with_overhang(call, x, sliding);
    double taps = 1;
    for (int i = 0; i < x->shape.rank - 2; i++) taps *= (double)sliding.size[i];
    x = op_scale(graph, mean_with_padding(graph, x, sliding, &sliding), taps);
  }
  return onnx_channels_first(graph, op_binary(graph, MAP_POWER, x, op_real(graph, 1 / p)));
}

static Node *lower_unpool(OnnxCall *call) {
  Graph *graph = call->graph;
  SizeTable *sizes = graph->sizes;
  Node *x = call->in[0];
  Shape shape = x->shape;
  Sliding sliding;
  TRY_OR_NULL(onnx_sliding(call, onnx_channels_last(graph, x), NULL, &sliding));
  for (int i = 0; i < shape.rank - 2; i++)
    shape.dims[2 + i] =
        size_add(sizes, size_multiply(sizes, shape.dims[2 + i], sliding.stride[i]),
                 plain_size(sliding.size[i] - sliding.stride[i] - sliding.before[i] - sliding.after[i]));
  if (call->in[2]) TRY_OR_NULL(known_shape(graph, call->in[2], &shape));
  Node *zeros = op_merge_axes(graph, op_full(graph, x->type, shape, 0), 0, shape.rank);
  Node *places = op_checked_coordinates(graph, zeros, op_expand_dims(graph, call->in[1], -1), call->scope->only_if);
  return op_reshape(graph, op_scatter_nd(graph, zeros, places, x, MAP_COPY), shape);
}

// Adds each tap of each window to the pixel that a pool's window would have read there.
static Node *lower_col2im(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *columns = call->in[0];
  Sliding sliding = {0};
  Size sizes[COUNT_OF(sliding.size)];
  int64_t pads[2 * COUNT_OF(sliding.size)];
  int axes;
  TRY_OR_NULL(require_rank(columns, 3, 3));
  TRY_OR_NULL(known_integers(call->in[2], sliding.size, (int)COUNT_OF(sliding.size), &axes));
  TRY_OR_NULL(known_unbatched_sizes(graph, call->in[1], axes, sizes));
  attr_int_list(call, "strides", axes, 1, sliding.stride);
  attr_int_list(call, "dilations", axes, 1, sliding.dilation);
  attr_int_list(call, "pads", 2 * axes, 0, pads);
  for (int i = 0; i < axes; i++) {
    sliding.before[i] = pads[i];
    sliding.after[i] = pads[axes + i];
  }
  Node *numbers = pixel_numbers(graph, sizes, axes, false);
  Node *pixels = op_merge_axes(graph, op_taps(graph, numbers, &sliding, -1), 0, 1 + axes);
  if (!pixels) return NULL;
  Node *updates = op_transpose(graph, op_split_axis(graph, columns, 1, pixels->shape.dims[1], false),
                               (const int[MAX_RANK]){3, 2, 0, 1});
  if (!updates) return NULL;
  Shape image = SCALAR_SHAPE;
  for (int i = 0; i < axes; i++) shape_append(&image, (Dim){sizes[i], false});
  for (int i = 2; i < 4; i++) shape_append(&image, shape_dim(&updates->shape, i));
  Node *zeros = op_merge_axes(graph, op_full(graph, columns->type, image, 0), 0, axes);
  Node *y = op_reshape(graph, op_scatter_nd(graph, zeros, pixels, updates, MAP_ADD), image);
  return op_move_axis(graph, op_move_axis(graph, y, -1, 0), -1, 0);
}

const OnnxOp onnx_pooling_ops[] = {
    {"MaxPool", 7, 1, 1, lower_max_pool, ONNX_WINDOW_ATTRIBUTES " ceil_mode storage_order"},
    {"AveragePool", 7, 1, 1, lower_average_pool, ONNX_WINDOW_ATTRIBUTES " ceil_mode count_include_pad"},
    {"LpPool", 7, 1, 1, lower_lp_pool, ONNX_WINDOW_ATTRIBUTES " ceil_mode p"},
    {"GlobalMaxPool", 7, 1, 1, lower_global_pool, .variant = REDUCE_MAX},
    {"GlobalAveragePool", 7, 1, 1, lower_global_pool, .variant = REDUCE_MEAN},
    {"GlobalLpPool", 7, 1, 1, lower_lp_pool, "p", true},
    {"MaxUnpool", 9, 2, 3, lower_unpool, "kernel_shape pads strides"},
    {"Col2Im", 18, 3, 3, lower_col2im, "dilations pads strides"},
    {"com.microsoft.NhwcMaxPool", 1, 1, 1, lower_max_pool, ONNX_WINDOW_ATTRIBUTES " ceil_mode", true},
    {0}};
