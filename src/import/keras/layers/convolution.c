// Convolutions over one to three axes: plain, depthwise, separable, transposed and locally connected.
#include "base/numbers.h"
#include "import/keras/layer.h"

#define WINDOW_OPTIONS "kernel_size strides padding data_format dilation_rate activation use_bias groups filters "
#define KERAS_1_SIZES "nb_row nb_col kernel_dim1 kernel_dim2 kernel_dim3 "

static int64_t extent_of(const Node *kernel, const Sliding *sliding, int axis) {
  return (kernel->shape.dims[axis] - 1) * sliding->dilation[axis] + 1;
}

void pad_like_theano(SizeTable *sizes, Sliding *sliding, int axis, Size size, int64_t extent, int64_t before) {
  const int64_t stride = sliding->stride[axis];
  sliding->padding = PADDING_EXPLICIT;
  sliding->before[axis] = before;
  const Size covered = size_multiply(sizes, size_divide_up(sizes, size, stride), stride);
  sliding->after[axis] =
      size_maximum(sizes, 0, size_add(sizes, size_subtract(sizes, covered, size), extent - stride - before));
}

Sliding convolution_sliding(LayerCall *call, const Node *x, const Node *kernel) {
  const KerasLayer *layer = call->layer;
  const bool same = option_is(layer, "padding", "same SAME");
  Sliding sliding = {.padding = same                                    ? PADDING_SAME
                                : option_is(layer, "padding", "causal") ? PADDING_CAUSAL
                                                                        : PADDING_EXPLICIT};
  option_sizes(call, "strides", 1, sliding.stride);
  option_sizes(call, "dilation_rate", 1, sliding.dilation);
  for (int axis = 0; axis < layer->rank; axis++) {
    const int64_t extent = extent_of(kernel, &sliding, axis);
    if (option_is(layer, "padding", "full")) sliding.before[axis] = sliding.after[axis] = extent - 1;
    if (same && layer->dialect->theano)
      pad_like_theano(call->graph->sizes, &sliding, axis, x->shape.dims[axis + 1], extent, extent / 2);
  }
  return sliding;
}

// Keras 1 keeps a kernel as (filters, channels, sizes...) for channels first, and a 1-D one with a second axis of 1.
static Node *from_keras_1(LayerCall *call, Node *kernel) {
  Graph *g = call->graph;
  const bool one_axis = call->layer->rank == 1 && kernel->shape.rank == 4;
  const int64_t *dims = kernel->shape.dims;
  const bool filters_first =
      one_axis ? dims[1] != 1 || dims[3] != option_integer(call, "filters", dims[3]) : is_channels_first(call->layer);
  if (filters_first) kernel = op_move_axis(g, op_move_axis(g, kernel, 1, -1), 0, -1);
  return one_axis ? op_squeeze(g, kernel, 1) : kernel;
}

Node *convolution_kernel(LayerCall *call, Node *stored) {
  const KerasLayer *layer = call->layer;
  Node *kernel = stored && layer->dialect->keras_1_weights ? from_keras_1(call, stored) : stored;
  if (!kernel) return NULL;
  int64_t sizes[3];
  option_sizes(call, "kernel_size", 1, sizes);
  bool fits = kernel->shape.rank == layer->rank + 2;
  for (int axis = 0; axis < layer->rank && option_value(layer, "kernel_size"); axis++)
    fits &= kernel->shape.dims[axis] == sizes[axis];
  if (!fits)
    return fail_null(KILN_ERROR_FORMAT,
                     "its kernel is %s, which does not fit the architecture; they must come from one model",
                     shape_text(&stored->shape).text);
  // Theano convolves where every other backend correlates.
  for (int axis = 0; axis < layer->rank && layer->dialect->flipped_kernels; axis++)
    kernel = op_reverse(call->graph, kernel, axis);
  return kernel;
}

static Node *add_bias_and_activate(LayerCall *call, Node *y, size_t bias_index) {
  if (!y || !call_check_size(call, "filters", shape_last(&y->shape))) return NULL;
  return call_activate(call, call_restore_layout(call, call_add_bias(call, y, bias_index)));
}

static Node *build_convolution(LayerCall *call) {
  Node *x = call_spatial_input(call), *kernel = convolution_kernel(call, call_weight(call, 0));
  if (!x || !kernel) return NULL;
  // The op would take any divisor of the channels for a grouped convolution.
  const int64_t channels = kernel->shape.dims[call->layer->rank] * option_integer(call, "groups", 1);
  if (!size_is_free(shape_last(&x->shape)) && channels != shape_last(&x->shape))
    return fail_null(KILN_ERROR_SHAPE, "its kernel has %lld channels, but its input has %lld", (long long)channels,
                     (long long)shape_last(&x->shape));
  const Sliding sliding = convolution_sliding(call, x, kernel);
  return add_bias_and_activate(call, op_conv(call->graph, x, kernel, &sliding), 1);
}

static Node *convolve_depthwise(LayerCall *call) {
  Node *x = call_spatial_input(call), *kernel = convolution_kernel(call, call_weight(call, 0));
  if (!x || !kernel || !call_check_size(call, "depth_multiplier", shape_last(&kernel->shape))) return NULL;
  const Sliding sliding = convolution_sliding(call, x, kernel);
  return op_depthwise_conv(call->graph, x, kernel, &sliding);
}

static Node *build_depthwise(LayerCall *call) { return add_bias_and_activate(call, convolve_depthwise(call), 1); }

static WeightCount count_separable(const KerasLayer *layer) {
  return (WeightCount){count_kernel_and_bias(layer).trainable + 1};
}

static Node *build_separable(LayerCall *call) {
  Node *y = convolve_depthwise(call);
  return y ? add_bias_and_activate(call, op_conv(call->graph, y, call_weight(call, 1), &(Sliding){0}), 2) : NULL;
}

static void transposed_sizes(LayerCall *call, const Node *x, const Node *kernel, const Sliding *sliding,
                             int64_t *sizes) {
  const KerasLayer *layer = call->layer;
  const bool same = option_is(layer, "padding", "same SAME");
  SizeTable *table = call->graph->sizes;
  int64_t extra[MAX_RANK], whole[MAX_RANK];
  const int extra_count = option_list(call, "output_padding", extra),
            whole_count = option_list(call, "output_shape", whole);
  for (int axis = 0; axis < layer->rank; axis++) {
    const int64_t stride = sliding->stride[axis], extent = extent_of(kernel, sliding, axis);
    int64_t last = same ? stride : max64(extent, stride);  // what the last pixel adds
    if (extra_count) last = (same ? extent % 2 : extent) + extra[axis < extra_count ? axis : 0];
    sizes[axis] = size_add(table, size_multiply(table, x->shape.dims[axis + 1], stride), plain_size(last - stride));
    // Keras 1 has the user state the result's shape.
    if (whole_count == layer->rank + 2) sizes[axis] = whole[axis + 1 + is_channels_first(layer)];
  }
}

static Node *build_transposed(LayerCall *call) {
  const Dialect *dialect = call->layer->dialect;
  Node *x = call_spatial_input(call), *kernel = convolution_kernel(call, call_weight(call, 0));
  if (dialect->keras_1_weights) kernel = op_move_axis(call->graph, kernel, -1, -2);
  if (!x || !kernel) return NULL;
  Sliding sliding = convolution_sliding(call, x, kernel);
  int64_t sizes[3];
  transposed_sizes(call, x, kernel, &sliding, sizes);
  for (int axis = 0; axis < call->layer->rank && dialect->theano && option_is(call->layer, "padding", "same"); axis++)
    pad_like_theano(call->graph->sizes, &sliding, axis, sizes[axis], extent_of(kernel, &sliding, axis),
                    sliding.before[axis]);
  return add_bias_and_activate(call, op_conv_transpose(call->graph, x, kernel, &sliding, sizes), 1);
}

// Puts the windows along a spatial axis side by side, on a new last axis.
static Node *gather_windows(Graph *g, Node *x, int axis, int64_t size, int64_t stride) {
  if (!x) return NULL;
  if (size_is_free(x->shape.dims[axis])) return (void)fail_needs_fixed_size("a kernel for each position"), NULL;
  const int64_t count = x->shape.dims[axis] < size ? 0 : (x->shape.dims[axis] - size) / stride + 1;
  Node *starts = op_multiply(g, op_expand_dims(g, op_iota(g, count), 1), op_scalar(g, KILN_INT32, (double)stride));
  return op_move_axis(g, op_gather(g, x, op_add(g, starts, op_iota(g, size)), axis, 0), axis + 1, -1);
}

// The kernel is (positions, a window's elements in the layer's own layout, filters).
static Node *build_locally_connected(LayerCall *call) {
  Graph *g = call->graph;
  const int rank = call->layer->rank;
  if (option_integer(call, "implementation", 1) != 1 || call->layer->dialect->keras_1_weights)
    return call_refuse(call, "Kiln knows only Keras 2's implementation=1");
  int64_t sizes[3], strides[3];
  option_sizes(call, "kernel_size", 1, sizes);
  option_sizes(call, "strides", 1, strides);
  Node *x = call_spatial_input(call);
  for (int axis = 0; axis < rank; axis++) x = gather_windows(g, x, axis + 1, sizes[axis], strides[axis]);
  if (!is_channels_first(call->layer)) x = op_move_axis(g, x, rank + 1, -1);
  x = op_merge_axes(g, x, rank + 1, 2 * rank + 2);
  if (!x) return NULL;
  Shape shape = x->shape;
  shape.dims[rank + 1] = -1;
  Node *const operands[] = {op_merge_axes(g, x, 1, rank + 1), call_weight(call, 0)};
  Node *y = call_restore_layout(call, op_reshape(g, op_einsum(g, "npk,pkf->npf", operands, 2), shape));
  // Keras reshapes the bias to the layout of the result, rather than transposing it.
  if (call->layer->weight_count > 1) y = op_add(g, y, spread_over_axes(g, call_weight(call, 1), y, ~1u));
  return call_activate(call, y);
}

const LayerKind keras_convolution_layers[] = {
    {"Conv1D Conv2D Conv3D Convolution1D Convolution2D Convolution3D AtrousConvolution1D AtrousConvolution2D",
     build_convolution, WINDOW_OPTIONS KERAS_1_SIZES "rank", 0, count_kernel_and_bias},
    {"DepthwiseConv1D DepthwiseConv2D", build_depthwise, WINDOW_OPTIONS "depth_multiplier", 0, count_kernel_and_bias},
    {"SeparableConv1D SeparableConv2D SeparableConvolution2D", build_separable,
     WINDOW_OPTIONS KERAS_1_SIZES "depth_multiplier", 0, count_separable},
    {"Conv1DTranspose Conv2DTranspose Conv3DTranspose Deconvolution2D", build_transposed,
     WINDOW_OPTIONS KERAS_1_SIZES "output_padding output_shape", 0, count_kernel_and_bias},
    {"LocallyConnected1D LocallyConnected2D", build_locally_connected, WINDOW_OPTIONS "implementation", 0,
     count_kernel_and_bias},
    {0},
};
