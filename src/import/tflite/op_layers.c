// Convolutions, dense layers and pools. Kernels have their filters first, except that those of three-axis
// convolutions are laid out as TensorFlow's.
#include "import/tflite/op_table.h"

// The options of a window start with its padding, and list a width before a height.
enum { PADDING, FIRST_STRIDE };

static int64_t option(const LiteCall *call, int field, int64_t otherwise) {
  return flat_integer(call->options, field, KILN_INT32, otherwise);
}

// Reads a number for each spatial axis into Kiln's order. A depth comes first in both.
static void read_per_axis(const LiteCall *call, int field, int axes, int64_t otherwise, int64_t *values) {
  if (axes == 3) *values++ = option(call, field++, otherwise);
  values[0] = option(call, field + 1, otherwise);
  values[1] = option(call, field, otherwise);
}

// `dilation_field` is 0 for an op that has no dilation.
static kiln_status read_window(const LiteCall *call, int axes, int dilation_field, Sliding *sliding) {
  int64_t strides[3];
  read_per_axis(call, FIRST_STRIDE, axes, 0, strides);
  TRY(lite_read_sliding(flat_integer(call->options, PADDING, KILN_INT8, 0), strides, axes, sliding));
  if (dilation_field) read_per_axis(call, dilation_field, axes, 1, sliding->dilation);
  return KILN_OK;
}

// A quantised bias is added to the accumulators, so its scale is theirs whatever the file says of it.
static Node *bias_of(const LiteCall *call, int input, int kernel, int bias) {
  Graph *graph = call->graph;
  LiteTensor *const *tensors = call->operation->inputs.items;
  kiln_type type;
  TRY_OR_NULL(lite_element_type(tensors[bias], &type));
  if (type_is_real(type) || !node_is_constant(call->in[bias]) || !lite_is_quantized(tensors[input]) ||
      !lite_is_quantized(tensors[kernel]) || !lite_has_data(call->model, tensors[bias]))
    return call->in[bias];
  const FlatVector scales = lite_scales(tensors[kernel]);
  Node *scale = op_scale(graph, op_constant(graph, KILN_FLOAT32, SHAPE((Size)scales.count), scales.data),
                         flat_float_at(lite_scales(tensors[input]), 0));
  return op_dequantize(graph, lite_read_constant(call->model, graph, tensors[bias]),
                       (Quantizer){scale, op_real(graph, 0), type});
}

static Node *add_bias(const LiteCall *call, Node *y, int input, int kernel, int bias) {
  if (!y || !call->in[bias]) return y;
  return op_add_bias(call->graph, y, op_reshape(call->graph, bias_of(call, input, kernel, bias), SHAPE(-1)));
}

static Node *lower_conv_2d(LiteCall *call) {
  enum { DILATION = 4 };
  Sliding sliding;
  TRY_OR_NULL(lite_check_rank(call->in[1], 4));
  TRY_OR_NULL(read_window(call, 2, DILATION, &sliding));
  Node *kernel = op_move_axis(call->graph, call->in[1], 0, -1);
  return add_bias(call, op_conv(call->graph, call->in[0], kernel, &sliding), 0, 1, 2);
}

// The kernel is [1, height, width, channels * multiplier], which tells the multiplier better than its option does.
static Node *lower_depthwise_conv_2d(LiteCall *call) {
  enum { DILATION = 5 };
  Sliding sliding;
  TRY_OR_NULL(lite_check_rank(call->in[1], 4));
  TRY_OR_NULL(read_window(call, 2, DILATION, &sliding));
  Node *kernel = op_expand_dims(call->graph, op_squeeze(call->graph, call->in[1], 0), 2);
  return add_bias(call, op_conv(call->graph, call->in[0], kernel, &sliding), 0, 1, 2);
}

static Node *lower_conv_3d(LiteCall *call) {
  enum { DILATION = 5 };
  Sliding sliding;
  TRY_OR_NULL(lite_check_rank(call->in[1], 5));
  TRY_OR_NULL(read_window(call, 3, DILATION, &sliding));
  return add_bias(call, op_conv(call->graph, call->in[0], call->in[1], &sliding), 0, 1, 2);
}

// The variant is its number of spatial axes. The batch in the stated shape is passed over.
static Node *lower_transposed_conv(LiteCall *call) {
  enum { SHAPE_INPUT, KERNEL, DATA, BIAS };
  enum { DILATION_3D = 5 };
  Graph *graph = call->graph;
  const int axes = call->variant;
  Sliding sliding;
  Shape stated;
  TRY_OR_NULL(lite_check_rank(call->in[KERNEL], axes + 2));
  TRY_OR_NULL(read_window(call, axes, axes == 3 ? DILATION_3D : 0, &sliding));
  TRY_OR_NULL(known_shape(graph, call->in[SHAPE_INPUT], &stated));
  if (stated.rank != axes + 2) return fail_null(KILN_ERROR_SHAPE, "its result cannot be %s", shape_text(&stated).text);
  Node *kernel = axes == 3 ? call->in[KERNEL] : op_move_axis(graph, call->in[KERNEL], 0, 2);
  return add_bias(call, op_conv_transpose(graph, call->in[DATA], kernel, &sliding, stated.dims + 1), DATA, KERNEL,
                  BIAS);
}

// Unless it keeps its input's axes, it cuts the input into rows as long as the kernel's, whatever its shape.
static Node *lower_fully_connected(LiteCall *call) {
  enum { WEIGHTS_FORMAT = 1, KEEPS_AXES };
  Graph *graph = call->graph;
  Node *x = call->in[0], *kernel = call->in[1];
  TRY_OR_NULL(lite_check_rank(kernel, 2));
  if (flat_integer(call->options, WEIGHTS_FORMAT, KILN_INT8, 0) != 0)
    return fail_null(KILN_ERROR_UNSUPPORTED, "its weights are shuffled for one of LiteRT's kernels");
  if (!flat_flag(call->options, KEEPS_AXES, false)) x = op_reshape(graph, x, SHAPE(-1, kernel->shape.dims[1]));
  return add_bias(call, op_matmul(graph, x, op_move_axis(graph, kernel, 0, 1)), 0, 1, 2);
}

static Node *pool(const LiteCall *call, Reduction reduction, Node *x) {
  enum { WINDOW = 3 };
  Sliding sliding;
  TRY_OR_NULL(lite_check_rank(x, 4));
  TRY_OR_NULL(read_window(call, 2, 0, &sliding));
  read_per_axis(call, WINDOW, 2, 0, sliding.size);
  return op_pool(call->graph, reduction, x, &sliding);
}

static Node *lower_pool(LiteCall *call) { return pool(call, (Reduction)call->variant, call->in[0]); }

static Node *lower_l2_pool(LiteCall *call) {
  return op_unary(call->graph, MAP_SQRT, pool(call, REDUCE_MEAN, op_square(call->graph, call->in[0])));
}

const LiteOp lite_layer_ops[] = {
    {"CONV_2D", 2, lower_conv_2d, LITE_FUSES(3)},
    {"DEPTHWISE_CONV_2D", 2, lower_depthwise_conv_2d, LITE_FUSES(4)},
    {"CONV_3D", 2, lower_conv_3d, LITE_FUSES(4)},
    {"TRANSPOSE_CONV", 3, lower_transposed_conv, 2, LITE_FUSES(3)},
    {"CONV_3D_TRANSPOSE", 3, lower_transposed_conv, 3, LITE_FUSES(4)},
    {"FULLY_CONNECTED", 2, lower_fully_connected, LITE_FUSES(0)},
    {"AVERAGE_POOL_2D", 1, lower_pool, REDUCE_MEAN, LITE_FUSES(5), LITE_MOVES(0)},
    {"MAX_POOL_2D", 1, lower_pool, REDUCE_MAX, LITE_FUSES(5), LITE_MOVES(0)},
    {"L2_POOL_2D", 1, lower_l2_pool, LITE_FUSES(5)},
    {0},
};
