// Convolutions, plain and transposed, in both layouts.
#include <string.h>

#include "import/tensorflow/windows.h"

Node *tf_convolve(Graph *graph, const TfNode *node, Node *x, Node *kernel, const TfWindow *window) {
  x = tf_to_channels_last(graph, x, window->channels_first);
  x = (strcmp(node->op, "DepthwiseConv2dNative") == 0 ? op_depthwise_conv : op_conv)(graph, x, kernel,
                                                                                     &window->sliding);
  return tf_from_channels_last(graph, x, window->channels_first);
}

static kiln_status read_convolution(const TfNode *node, const Node *kernel, TfWindow *window) {
  TRY(tf_read_window(node, kernel->shape.rank, window));
  return tf_spatial_attribute(node, "strides", window, window->sliding.stride);
}

static Node *convolve(const TfCall *call, Node *x, Node *kernel) {
  TfWindow window;
  TRY_OR_NULL(read_convolution(call->node, kernel, &window));
  return tf_convolve(call->graph, call->node, x, kernel, &window);
}

static Node *lower_conv(TfCall *call) { return convolve(call, call->in[0], call->in[1]); }

// The newest op may have several batch axes.
static Node *lower_general_conv(TfCall *call) {
  Node *x = call->in[0];
  const int leading = x->shape.rank - call->in[1]->shape.rank + 1;
  Node *y = convolve(call, op_merge_axes(call->graph, x, 0, leading), call->in[1]);
  if (!y) return NULL;
  Shape shape = x->shape;
  for (int axis = 1; axis < y->shape.rank; axis++) shape_set(&shape, leading - 1 + axis, shape_dim(&y->shape, axis));
  return op_reshape(call->graph, y, shape);
}

// These two come from TensorFlow 1's optimize_for_inference.
static Node *lower_pad_and_conv(TfCall *call) {
  return convolve(call, tf_mirror_pad(call, call->in[0], call->in[1]), call->in[2]);
}

static Node *lower_resize_pad_and_conv(TfCall *call) {
  Size size[2];
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[1], 2, size));
  const Corners corners = tf_flag(call->node, "resize_align_corners", false) ? CORNERS_ALIGNED : CORNERS_LEGACY;
  Node *resized = op_resize(call->graph, call->in[0], size[0], size[1], (ResizeAttributes){RESIZE_LINEAR, corners});
  return convolve(call, tf_mirror_pad(call, resized, call->in[2]), call->in[3]);
}

// ---- Transposed

// A grouped kernel [sizes..., channels / groups, filters] as a dense one, with zeros between the groups.
static Node *ungroup(Graph *graph, Node *kernel, int64_t channels) {
  if (!kernel) return NULL;
  const int rank = kernel->shape.rank;
  const int64_t seen = kernel->shape.dims[rank - 2], filters = kernel->shape.dims[rank - 1];
  if (seen == channels) return kernel;
  if (size_is_free(channels) || shape_has_free_size(&kernel->shape))
    TRY_OR_NULL(fail_needs_fixed_size("the number of a convolution's channels"));
  if (seen == 0 || channels < 1 || channels % seen || filters % (channels / seen))
    return fail_null(KILN_ERROR_SHAPE, "the kernel %s cannot give %lld channels", shape_text(&kernel->shape).text,
                     (long long)channels);
  Node *groups = op_iota(graph, channels / seen);
  Node *is_own = op_binary(graph, MAP_EQUAL, op_expand_dims(graph, op_repeat(graph, groups, 0, seen), 1),
                           op_repeat(graph, groups, 0, filters / (channels / seen)));
  Dim multiples[MAX_RANK];
  for (int axis = 0; axis < rank; axis++) multiples[axis] = (Dim){axis == rank - 2 ? channels / seen : 1, false};
  return op_select(graph, is_own, op_tile(graph, kernel, multiples), op_real(graph, 0));
}

enum { GIVEN_SIZES, GIVEN_TENSOR, DEPTHWISE };

// The batch in the stated sizes is passed over: many a graph has the one that it was trained with there.
static Node *lower_conv_transpose(TfCall *call) {
  Graph *graph = call->graph;
  Node *kernel = call->in[1];
  const int rank = kernel->shape.rank;
  TfWindow window;
  Shape stated = call->in[0]->shape;
  TRY_OR_NULL(read_convolution(call->node, kernel, &window));
  if (call->variant != GIVEN_TENSOR) TRY_OR_NULL(known_shape(call->graph, call->in[0], &stated));
  const bool is_whole = stated.rank == rank;
  if (!is_whole && stated.rank != window.axes)
    return fail_null(KILN_ERROR_SHAPE, "its result cannot be %s with the kernel %s", shape_text(&stated).text,
                     shape_text(&kernel->shape).text);
  const int64_t channels = is_whole ? stated.dims[window.channels_first ? 1 : rank - 1] : kernel->shape.dims[rank - 2];
  if (call->variant == DEPTHWISE) kernel = op_expand_dims(graph, op_merge_axes(graph, kernel, rank - 2, rank), -2);
  Node *y = op_conv_transpose(graph, tf_to_channels_last(graph, call->in[2], window.channels_first),
                              ungroup(graph, kernel, channels), &window.sliding,
                              stated.dims + (is_whole ? 1 + window.channels_first : 0));
  return tf_from_channels_last(graph, y, window.channels_first);
}

const TfOp tf_convolution_ops[] = {
    {"Conv2D", 2, lower_conv},
    {"Conv3D", 2, lower_conv},
    {"Conv", 2, lower_general_conv},
    {"DepthwiseConv2dNative", 2, lower_conv},
    {"FusedPadConv2D", 3, lower_pad_and_conv},
    {"FusedResizeAndPadConv2D", 4, lower_resize_pad_and_conv},
    {"Conv2DBackpropInput", 3, lower_conv_transpose, GIVEN_SIZES},
    {"Conv2DBackpropInputV2", 3, lower_conv_transpose, GIVEN_TENSOR},
    {"Conv3DBackpropInput", 3, lower_conv_transpose, GIVEN_TENSOR},
    {"Conv3DBackpropInputV2", 3, lower_conv_transpose, GIVEN_SIZES},
    {"DepthwiseConv2dNativeBackpropInput", 3, lower_conv_transpose, DEPTHWISE},
    {0},
};
