// Convolutions. Each is built channels last between two transposes, which the passes then cancel.
#include <string.h>

#include "base/numbers.h"
#include "import/onnx/ops/lowering.h"
#include "ops/sampling.h"

enum { PAD_AS_GIVEN, PAD_NONE, PAD_SAME_UPPER, PAD_SAME_LOWER };

static int64_t span_of(const Sliding *sliding, int axis) {
  return (sliding->size[axis] - 1) * sliding->dilation[axis] + 1;
}

static kiln_status read_window(OnnxCall *call, int axes, const Node *kernel, Sliding *sliding, int *padding) {
  int64_t pads[2 * COUNT_OF(sliding->size)];
  *sliding = (Sliding){0};
  if (axes < 1 || axes > (int)COUNT_OF(sliding->size))
    return fail(KILN_ERROR_UNSUPPORTED, "its window has %d axes, and Kiln takes 1 to 3", axes);
  TRY(attr_choice(call, "auto_pad", (const char *const[]){"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL},
                  padding));
  if (kernel) TRY(require_rank(kernel, axes + 2, axes + 2));
  attr_int_list(call, "kernel_shape", axes, 0, sliding->size);
  attr_int_list(call, "strides", axes, 1, sliding->stride);
  attr_int_list(call, "dilations", axes, 1, sliding->dilation);
  attr_int_list(call, "pads", 2 * axes, 0, pads);
  for (int i = 0; i < axes; i++) {
    if (kernel) TRY(fixed_axis_size(kernel, 2 + i, &sliding->size[i]));
    if (min64(sliding->size[i], min64(sliding->stride[i], sliding->dilation[i])) < 1 || span_of(sliding, i) > INT32_MAX)
      return fail(KILN_ERROR_SHAPE, "a window's size, stride and dilation must be positive 32-bit numbers");
    sliding->before[i] = *padding == PAD_AS_GIVEN ? pads[i] : 0;
    sliding->after[i] = *padding == PAD_AS_GIVEN ? pads[axes + i] : 0;
  }
  return KILN_OK;
}

static void share_padding(SizeTable *sizes, Size total, bool more_after, int axis, Sliding *sliding) {
  total = size_maximum(sizes, total, 0);
  const Size half = size_floor_divide(sizes, total, 2), rest = size_subtract(sizes, total, half);
  sliding->before[axis] = more_after ? half : rest;
  sliding->after[axis] = more_after ? rest : half;
}

kiln_status onnx_sliding(OnnxCall *call, const Node *x, const Node *kernel, Sliding *sliding) {
  SizeTable *sizes = call->graph->sizes;
  int padding;
  if (!x) return error_status();
  TRY(read_window(call, x->shape.rank - 2, kernel, sliding, &padding));
  for (int i = 0; padding >= PAD_SAME_UPPER && i < x->shape.rank - 2; i++) {
    const Size size = x->shape.dims[1 + i], stride = sliding->stride[i];
    const Size covered = size_multiply(sizes, size_divide_up(sizes, size, stride), stride);
    share_padding(sizes, size_add(sizes, size_subtract(sizes, covered, size), span_of(sliding, i) - stride),
                  padding == PAD_SAME_UPPER, i, sliding);
  }
  return KILN_OK;
}

// From [a, b, sizes...] to [sizes..., b, a].
static Node *spatial_axes_first(Graph *graph, Node *kernel) {
  const int rank = kernel->shape.rank;
  int order[MAX_RANK] = {0};
  for (int axis = 0; axis < rank; axis++) order[axis] = axis < rank - 2 ? axis + 2 : rank - 1 - axis;
  return op_transpose(graph, kernel, order);
}

static Node *with_bias(Graph *graph, Node *y, Node *bias) { return bias ? op_add_bias(graph, y, bias) : y; }

Node *onnx_convolve(OnnxCall *call, Node *x, Node *kernel, Node *bias) {
  Graph *graph = call->graph;
  Sliding sliding;
  if (!kernel) return NULL;
  TRY_OR_NULL(onnx_sliding(call, x, kernel, &sliding));
  const Size channels = size_multiply(graph->sizes, kernel->shape.dims[1], attr_int(call, "group", 1));
  if (!size_require_equal(graph->sizes, channels, shape_last(&x->shape)))
    return fail_null(KILN_ERROR_SHAPE, "the kernel takes %s channels, but the input has %s",
                     size_text(graph->sizes, channels).text, size_text(graph->sizes, shape_last(&x->shape)).text);
  // Files leave the channels free too, though the kernel allows only one number.
  Shape fixed = x->shape;
  fixed.dims[fixed.rank - 1] = channels;
  return with_bias(graph, op_conv(graph, op_reshape(graph, x, fixed), spatial_axes_first(graph, kernel), &sliding),
                   bias);
}

static Node *lower_conv(OnnxCall *call) {
  Graph *graph = call->graph;
  return onnx_channels_first(graph,
                             onnx_convolve(call, onnx_channels_last(graph, call->in[0]), call->in[1], call->in[2]));
}

// The result's sizes are given, or follow from the padding, or for same padding are the stride times the input's.
static Node *lower_conv_transpose(OnnxCall *call) {
  Graph *graph = call->graph;
  SizeTable *sizes = graph->sizes;
  Node *x = call->in[0];
  const int axes = x->shape.rank - 2;
  Sliding sliding;
  int padding;
  int64_t extra[MAX_RANK], given[MAX_RANK], results[MAX_RANK] = {0};
  TRY_OR_NULL(read_window(call, axes, call->in[1], &sliding, &padding));
  attr_int_list(call, "output_padding", axes, 0, extra);
  const int given_count = attr_ints(call, "output_shape", given, MAX_RANK);
  if (given_count && given_count < axes) return fail_null(KILN_ERROR_SHAPE, "its output_shape lacks an axis");
  for (int i = 0; i < axes; i++) {
    const Size spread = size_multiply(sizes, x->shape.dims[2 + i], sliding.stride[i]);
    const Size full = size_add(sizes, spread, span_of(&sliding, i) - sliding.stride[i] + extra[i]);
    const Size wanted = given_count ? given[given_count - axes + i] : spread;
    if (given_count || padding >= PAD_SAME_UPPER)
      share_padding(sizes, size_subtract(sizes, full, wanted), padding == PAD_SAME_UPPER, i, &sliding);
    results[i] =
        given_count ? wanted : size_subtract(sizes, full, size_add(sizes, sliding.before[i], sliding.after[i]));
  }
  Node *y = op_grouped_conv_transpose(graph, onnx_channels_last(graph, x), spatial_axes_first(graph, call->in[1]),
                                      attr_int(call, "group", 1), &sliding, results);
  return onnx_channels_first(graph, with_bias(graph, y, call->in[2]));
}

static Node *lower_causal_conv(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *kernel = call->in[1], *past = call->in[3];
  const Sliding sliding = {.dilation = {attr_int(call, "dilation", 1)}};
  int activation;
  int64_t taps;
  TRY_OR_NULL(require_rank(x, 3, 3));
  TRY_OR_NULL(require_rank(kernel, 3, 3));
  TRY_OR_NULL(fixed_axis_size(kernel, 2, &taps));
  TRY_OR_NULL(attr_choice(call, "activation", (const char *const[]){"none", "silu", "swish", NULL}, &activation));
  Shape history = x->shape;
  history.dims[2] = plain_size((taps - 1) * sliding.dilation[0]);
  past = past ? op_reshape(graph, past, history) : op_full(graph, x->type, history, 0);
  Node *all = op_concat(graph, (Node *[]){past, x}, 2, 2);
  TRY_OR_NULL(onnx_give(call, 1, op_slice(graph, all, 2, x->shape.dims[2], history.dims[2])));
  if (!node_elements(x)) return x;
  Node *y = with_bias(
      graph, op_conv(graph, onnx_channels_last(graph, all), spatial_axes_first(graph, kernel), &sliding), call->in[2]);
  return onnx_channels_first(graph, activation ? op_unary(graph, MAP_SWISH, y) : y);
}

// Where each tap of a window lies along one axis before its offset, as [results..., taps].
static Node *tap_positions(Graph *graph, const Node *offsets, const Sliding *sliding, int axis, int axes) {
  Shape window = SCALAR_SHAPE;
  for (int i = 0; i < axes; i++) shape_append(&window, (Dim){sliding->size[i], false});
  Node *taps = op_append_axes(graph, op_iota(graph, sliding->size[axis]), axes - axis);
  taps = op_scale(graph, op_merge_axes(graph, op_broadcast(graph, taps, window), 0, axes),
                  (double)sliding->dilation[axis]);
  Node *origins = op_scale(graph, op_positions(graph, offsets, 1 + axis), (double)sliding->stride[axis]);
  return op_offset(graph, op_add(graph, origins, taps), -(double)sliding->before[axis]);
}

// From [n, groups * rest, sizes...] to [n * groups, sizes..., rest].
static Node *groups_into_batch(Graph *graph, Node *x, int64_t groups) {
  return onnx_channels_last(graph, op_merge_axes(graph, op_split_axis(graph, x, 1, groups, true), 0, 2));
}

// Samples what each window sees, and applies the kernel to that as a pointwise convolution.
static Node *lower_deformable_conv(OnnxCall *call) {
  Graph *graph = call->graph;
  const int axes = call->in[0]->shape.rank - 2;
  const int64_t groups = attr_int(call, "offset_group", 1);
  Sliding sliding;
  TRY_OR_NULL(read_window(call, axes, call->in[1], &sliding, &(int){0}));
  TRY_OR_NULL(require_rank(call->in[2], axes + 2, axes + 2));
  Node *offsets = groups_into_batch(graph, call->in[2], groups), *positions[COUNT_OF(sliding.size)];
  for (int i = 0; i < axes; i++)
    positions[i] = op_add(graph, op_index(graph, op_split_axis(graph, offsets, axes + 1, axes, false), -1, i),
                          tap_positions(graph, offsets, &sliding, i, axes));
  Node *seen = op_sample_points(graph, groups_into_batch(graph, call->in[0], groups), positions,
                                &(Sampler){KERNEL_LINEAR, BORDER_ZEROS});
  if (call->in[4])
    seen = op_multiply(graph, seen, op_expand_dims(graph, groups_into_batch(graph, call->in[4], groups), -1));
  seen = op_merge_axes(graph, op_move_axis(graph, seen, -1, -2), axes + 1, axes + 3);
  if (!seen) return NULL;
  Shape apart = SCALAR_SHAPE;
  shape_append(&apart, shape_dim(&call->in[0]->shape, 0));
  for (int axis = 0; axis < seen->shape.rank; axis++)
    shape_append(&apart, axis ? shape_dim(&seen->shape, axis) : (Dim){groups});
  seen = op_merge_axes(graph, op_move_axis(graph, op_reshape(graph, seen, apart), 1, -2), axes + 1, axes + 3);
  Node *kernel = op_append_axes(graph, op_merge_axes(graph, call->in[1], 1, axes + 2), axes + 2);
  if (!kernel) return NULL;
  return onnx_channels_first(
      graph, with_bias(graph, op_conv(graph, seen, spatial_axes_first(graph, kernel), &(Sliding){0}), call->in[3]));
}

const OnnxOp onnx_convolution_ops[] = {
    {"Conv", 7, 2, 3, lower_conv, ONNX_CONV_ATTRIBUTES},
    {"ConvTranspose", 7, 2, 3, lower_conv_transpose, ONNX_CONV_ATTRIBUTES " output_padding output_shape"},
    {"DeformConv", 19, 3, 5, lower_deformable_conv, "dilations group kernel_shape offset_group pads strides"},
    {"CausalConvWithState", 27, 2, 4, lower_causal_conv, "activation dilation"},
    {0}};
