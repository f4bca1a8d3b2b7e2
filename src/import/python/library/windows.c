// Convolutions, pools and patches.
#include "import/python/library/library.h"

#define SLIDING "strides: ints, dilation: ints, padding: str"

// From the three arguments of SLIDING.
static kiln_status read_sliding(const Node *x, PyValue **arguments, Sliding *sliding) {
  static const Padding paddings[] = {PADDING_EXPLICIT, PADDING_SAME, PADDING_CAUSAL};
  const int axes = x->shape.rank - 2;
  if (axes < 1 || axes > 3) return fail(KILN_ERROR_SHAPE, "its input has %d axes, and needs 3 to 5", x->shape.rank);
  int padding;
  TRY(library_choice(arguments[2], "valid same causal", &padding));
  *sliding = (Sliding){.padding = paddings[padding]};
  TRY(library_integers(arguments[0], sliding->stride, axes));
  return library_integers(arguments[1], sliding->dilation, axes);
}

static PyValue *convolve(Python *python, PyValue **arguments) {
  Node *x = arguments[0]->tensor, *kernel = arguments[1]->tensor;
  Sliding sliding;
  if (read_sliding(x, arguments + 2, &sliding)) return NULL;
  return py_tensor(python, (arguments[5]->integer ? op_depthwise_conv : op_conv)(python->graph, x, kernel, &sliding));
}

static PyValue *convolve_transposed(Python *python, PyValue **arguments) {
  Node *x = arguments[0]->tensor;
  Sliding sliding;
  int64_t sizes[3];
  if (read_sliding(x, arguments + 2, &sliding) || library_sizes(python, arguments[5], sizes, x->shape.rank - 2))
    return NULL;
  return py_tensor(python, op_conv_transpose(python->graph, x, arguments[1]->tensor, &sliding, sizes));
}

static PyValue *pool(Python *python, PyValue **arguments) {
  Node *x = arguments[0]->tensor;
  Sliding sliding;
  int mean;
  if (read_sliding(x, arguments + 2, &sliding) || library_integers(arguments[1], sliding.size, x->shape.rank - 2) ||
      library_choice(arguments[5], "max avg", &mean))
    return NULL;
  return py_tensor(python, op_pool(python->graph, mean ? REDUCE_MEAN : REDUCE_MAX, x, &sliding));
}

static PyValue *image_data_format(Python *python, PyValue **arguments) {
  (void)arguments;
  bool is_first = false;
  if (python->is_channels_first && python->is_channels_first(python->owner, &is_first) != KILN_OK) return NULL;
  return py_string(python, is_first ? "channels_first" : "channels_last");
}

#define KERAS_SLIDING "strides=1, padding='valid', " KERAS_FORMAT ", dilation_rate=1"
#define KERAS_POOL "inputs, pool_size, strides=None, padding='valid', " KERAS_FORMAT
#define TF_POOL "input|value, ksize, strides, padding, data_format=None"

// clang-format off
const LibraryRow library_windows[] = {
    {"_convolve", "x: real, kernel: real, " SLIDING ", depthwise: bool", .native = convolve},
    {"_convolve_transposed", "x: real, kernel: real, " SLIDING ", sizes: each", .native = convolve_transposed},
    {"_pool", "x: real, size: ints, " SLIDING ", mode: str", .native = pool},
    {"K.image_data_format", "", .native = image_data_format},
    {"_channels_first", "data_format",
     "data_format is not None and _choose(K.image_data_format() if data_format == 'global' else data_format,"
     "    'channels_last tf nwc nhwc ndhwc n...c channels_first th ncw nchw ncdhw nc...') > 5"},
    // Applies a function to a tensor with its channels last.
    {"_channels_last", "data_format, x, function, axis=1",
     "_move_axis(function(_move_axis(x, axis, -1)), -1, axis) if _channels_first(data_format) else function(x)"},
    // TensorFlow's lists may also have entries for the batch and the channels.
    {"_spatial", "x: tensor, data_format, values: each=None",
     "full = values is not None and len(values) == x.ndim;"
     "first = _channels_first(data_format);"
     "_require(not full or values[1 if first else -1] == 1, 'a window cannot move along the channels');"
     "_or(values, 1) if not full else values[2:] if first else values[1:-1]"},
    {"_tf_convolve", "x, kernel, strides, padding, data_format, dilations, depthwise=False",
     "explicit = _kind(padding) != 'str';"
     "_channels_last(data_format, tf.pad(x, padding) if explicit else x, lambda y: _convolve("
     "    y, kernel, _spatial(x, data_format, strides), _spatial(x, data_format, dilations),"
     "    'valid' if explicit else padding, depthwise))"},
    {"_tf_pool", "x, size, strides, padding, data_format, mode",
     "_channels_last(data_format, x, lambda y: _pool("
     "    y, _spatial(x, data_format, size), _spatial(x, data_format, strides), 1, padding, mode))"},

    {"K.{conv1d,conv2d,conv3d} ops.conv", "x|inputs, kernel, " KERAS_SLIDING,
     "_tf_convolve(x, kernel, strides, padding, data_format, dilation_rate)"},
    {"K.depthwise_conv2d ops.depthwise_conv", "x|inputs, kernel|depthwise_kernel, " KERAS_SLIDING,
     "_tf_convolve(x, kernel, strides, padding, data_format, dilation_rate, True)"},
    {"K.separable_conv2d ops.separable_conv", "x|inputs, depthwise_kernel, pointwise_kernel, " KERAS_SLIDING,
     "ops.conv(ops.depthwise_conv(x, depthwise_kernel, strides, padding, data_format, dilation_rate),"
     "         pointwise_kernel, data_format=data_format)"},
    {"tf.nn.{conv1d,conv2d,conv3d,convolution}",
     "input|value, filters|filter, strides|stride=None, padding='VALID', data_format=None,"
     "dilations|dilation_rate=None, *, use_cudnn_on_gpu=True",
     "_tf_convolve(input, filters, strides, padding, data_format, dilations)"},
    {"tf.nn.atrous_conv2d", "value, filters, rate, padding", "_tf_convolve(value, filters, 1, padding, None, rate)"},
    {"tf.nn.depthwise_conv2d", "input, filter, strides, padding, data_format=None, dilations|rate=None",
     "_tf_convolve(input, filter, strides, padding, data_format, dilations, True)"},
    {"tf.nn.separable_conv2d",
     "input, depthwise_filter, pointwise_filter, strides, padding, data_format=None, dilations|rate=None",
     "ops.separable_conv(input, depthwise_filter, pointwise_filter, strides, padding, _or(data_format, 'nhwc'),"
     "                   dilations)"},
    {"tf.nn.conv2d_transpose",
     "input|value, filters|filter, output_shape: each, strides, padding='SAME', data_format=None, dilations=None",
     "_channels_last(data_format, input, lambda y: _convolve_transposed("
     "    y, filters, _spatial(y, data_format, strides), _spatial(y, data_format, dilations), padding,"
     "    output_shape[2:] if _channels_first(data_format) else output_shape[1:-1]))"},
    {"K.conv2d_transpose", "x, kernel, output_shape, " KERAS_SLIDING,
     "tf.nn.conv2d_transpose(x, kernel, output_shape, strides, padding, data_format, dilation_rate)"},
    {"ops.conv_transpose",
     "inputs: tensor, kernel: tensor, strides: ints=1, padding='valid', !output_padding=None, " KERAS_FORMAT ","
     "dilation_rate: ints=1",
     "spans = [(size - 1) * rate + 1 for size, rate in zip(kernel.shape[:-2], dilation_rate * 3)];"
     "_channels_last(data_format, inputs, lambda y: _convolve_transposed(y, kernel, strides, dilation_rate, padding,"
     "    [size * stride + (0 if _choose(padding, 'valid same') else max(span - stride, 0))"
     "     for size, stride, span in zip(y.shape[1:-1], strides * 3, spans)]))"},

    {"tf.nn.{max_pool,max_pool1d,max_pool2d,max_pool3d}", TF_POOL,
     "_tf_pool(input, ksize, strides, padding, data_format, 'max')"},
    {"tf.nn.{avg_pool,avg_pool1d,avg_pool2d,avg_pool3d}", TF_POOL,
     "_tf_pool(input, ksize, strides, padding, data_format, 'avg')"},
    {"tf.nn.pool",
     "input, window_shape, pooling_type, strides=None, padding='VALID', data_format=None, !dilations|dilation_rate=None",
     "_tf_pool(input, window_shape, strides, padding, data_format, pooling_type)"},
    {"K.{pool2d,pool3d}", "x, pool_size, strides=1, padding='valid', " KERAS_FORMAT ", pool_mode='max'",
     "_tf_pool(x, pool_size, strides, padding, data_format, pool_mode)"},
    {"ops.max_pool", KERAS_POOL, "_tf_pool(inputs, pool_size, _or(strides, pool_size), padding, data_format, 'max')"},
    {"ops.average_pool", KERAS_POOL,
     "_tf_pool(inputs, pool_size, _or(strides, pool_size), padding, data_format, 'avg')"},

    {"tf.{space_to_batch,space_to_batch_nd}", "input: tensor, block_shape: ints, paddings",
     "n = len(block_shape); x = tf.pad(input, [(0, 0), *paddings, *[(0, 0)] * (input.ndim - 1 - n)]);"
     "sizes = [size // block for size, block in zip(x.shape[1:], block_shape)];"
     "blocks = x.reshape(x.shape[0], *[size for pair in zip(sizes, block_shape) for size in pair], -1);"
     "blocks = blocks.transpose(*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n + 2, 2));"
     "blocks.reshape(-1, *sizes, *x.shape[n + 1:])"},
    {"tf.{batch_to_space,batch_to_space_nd}", "input: tensor, block_shape: ints, crops: tensor",
     "n = len(block_shape); sizes, rest = input.shape[1:n + 1], input.shape[n + 1:];"
     "x = input.reshape(*block_shape, -1, *sizes, _product(rest));"
     "x = x.transpose(n, *[axis for i in range(n) for axis in (n + 1 + i, i)], 2 * n + 1);"
     "x = x.reshape(-1, *[size * block for size, block in zip(sizes, block_shape)], *rest);"
     "_pad(_checked(x, 'padding', crops >= 0), *zip((0, 0), *(-crops), *[(0, 0)] * len(rest)), 'constant', 0)"},

    // Each axis has n pixels, and patches of size k, stride s and dilation d.
    {"_patches", "x: tensor, size: ints, " SLIDING,
     "axes = zip(x.shape[1:3], size * 2, strides * 2, dilation * 2);"
     "counts = [-(-(n if _choose(padding, 'valid same') else n - (k - 1) * d) // s) for n, k, s, d in axes];"
     "extra = [max((count - 1) * s + (k - 1) * d + 1 - n, 0) for count, (n, k, s, d) in zip(counts, axes)];"
     "rows, columns = [np.arange(count)[:, None] * s + np.arange(k) * d for count, (n, k, s, d) in zip(counts, axes)];"
     "x = _gather(_gather(_pad_space(x, [(e // 2, e - e // 2) for e in extra]), columns, 2), rows, 1);"
     "x.transpose(0, 1, 3, 2, 4, 5).reshape(x.shape[0], *counts, -1)"},
    {"tf.image.{extract_patches,extract_image_patches} tf.extract_image_patches",
     "images, sizes|ksizes, strides, rates, padding",
     "_patches(images, sizes[1:3], strides[1:3], rates[1:3], padding)"},
    {"ops.image.extract_patches", "images, size, strides=None, dilation_rate=1, padding='valid', " KERAS_FORMAT,
     "_require(len(_each(size)) < 3, 'patches of volumes are not supported');"
     "_image(images, lambda x: _patches(x, size, _or(strides, size), dilation_rate, padding), data_format)"},
    {0}};
// clang-format on
