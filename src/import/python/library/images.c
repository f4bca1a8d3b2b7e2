// Resizing, cropping and recolouring images.
#include "import/python/library/library.h"
#include "ops/colour.h"

static PyValue *resize(Python *python, PyValue **arguments) {
  enum { NEAREST, BILINEAR };
  static const Filter filters[] = {FILTER_BOX,      FILTER_TRIANGLE, FILTER_CUBIC,    FILTER_AREA,
                                   FILTER_LANCZOS3, FILTER_LANCZOS5, FILTER_GAUSSIAN, FILTER_MITCHELL};
  Graph *graph = python->graph;
  Node *x = arguments[0]->tensor;
  const bool aligned = arguments[3]->integer, half_pixel = arguments[4]->integer, antialias = arguments[5]->integer;
  const Corners corners = aligned ? CORNERS_ALIGNED : half_pixel ? CORNERS_HALF_PIXEL : CORNERS_LEGACY;
  int64_t size[2];
  int method;
  if (library_sizes(python, arguments[1], size, 2) ||
      library_choice(arguments[2], "nearest bilinear bicubic area lanczos3 lanczos5 gaussian mitchellcubic", &method))
    return NULL;

  if (method == NEAREST)
    return py_tensor(python, op_resize(graph, x, size[0], size[1], (ResizeAttributes){RESIZE_NEAREST, corners}));
  if (method == BILINEAR && !antialias)
    return py_tensor(python, op_resize(graph, x, size[0], size[1], (ResizeAttributes){RESIZE_LINEAR, corners}));
  return py_tensor(python, op_resample(graph, x, size[0], size[1], filters[method], corners, antialias));
}

static PyValue *has_old_upsampling(Python *python, PyValue **arguments) {
  (void)arguments;
  return py_bool(python, python->old_upsampling);
}

static PyValue *rearrange_blocks(Python *python, PyValue **arguments) {
  Node *(*const rearrange)(Graph *, Node *, int64_t) = arguments[2]->integer ? op_depth_to_space : op_space_to_depth;
  return py_tensor(python, rearrange(python->graph, arguments[0]->tensor, arguments[1]->integer));
}

LIBRARY_OP(rgb_to_hsv, in[0]->tensor)
LIBRARY_OP(hsv_to_rgb, in[0]->tensor)
LIBRARY_OP(adjust_contrast, in[0]->tensor, in[1]->tensor)

#define METHOD(NAME, name) \
  { "tf.image.ResizeMethod." NAME, NULL, "'" name "'" }
#define OLD_RESIZE "images, size, align_corners=False, name=None, half_pixel_centers=False"
#define MARGINS(kind)                                                                \
  "images, top_" kind "=None, left_" kind "=None, bottom_" kind "=None, right_" kind \
  "=None, target_height=None,"                                                       \
  "target_width=None, " KERAS_FORMAT
#define PREPROCESS(families, mode) \
  { "applications.{" families "}.preprocess_input", "x, " KERAS_FORMAT, "_preprocess(x, data_format, '" mode "')" }

// clang-format off
const LibraryRow library_images[] = {
    {"_resize", "x: tensor, size: each, method: str, aligned: bool, half_pixel: bool, antialias: bool=False",
     .native = resize},
    {"_old_upsampling", NULL, .native = has_old_upsampling},
    {"_blocks", "x: tensor, block: int, to_space: bool", .native = rearrange_blocks},
    // Applies a function of a batch of images, with their channels last, to a batch or to one image.
    {"_image", "x: tensor, function, data_format=None",
     "_channels_last(data_format, x[None], function)[0] if x.ndim == 3 else _channels_last(data_format, x, function)"},
    {"_fitted", "x, size: each, fits",
     "scale = fits and min(_real(size[0]) / x.shape[1], _real(size[1]) / x.shape[2]);"
     "[int(tf.round(scale * n)) for n in x.shape[1:3]] if fits else size"},

    METHOD("NEAREST_NEIGHBOR", "nearest"), METHOD("BILINEAR", "bilinear"), METHOD("BICUBIC", "bicubic"),
    METHOD("AREA", "area"), METHOD("LANCZOS3", "lanczos3"), METHOD("LANCZOS5", "lanczos5"),
    METHOD("GAUSSIAN", "gaussian"), METHOD("MITCHELLCUBIC", "mitchellcubic"),
    {"tf.compat.v2.image.resize", "images, size, method='bilinear', preserve_aspect_ratio=False, antialias=False",
     "_image(images, lambda x: _resize(x, _fitted(x, size, preserve_aspect_ratio), method, False, True, antialias))"},
    {"tf.compat.v1.image.resize tf.image.resize_images",
     "images, size, method=0, align_corners=False, preserve_aspect_ratio=False",
     "method = ('bilinear', 'nearest', 'bicubic', 'area')[method] if _kind(method) == 'int' else method;"
     "_image(images, lambda x: _resize(x, _fitted(x, size, preserve_aspect_ratio), method, align_corners, False))"},
    {"tf.image.resize",
     "images, size, method='bilinear', preserve_aspect_ratio=False, antialias=False, *, align_corners=None",
     "old = align_corners is not None or _kind(method) == 'int' or not antialias and _tensorflow_1('tf.image.resize');"
     "tf.image.resize_images(images, size, method, align_corners, preserve_aspect_ratio) if old"
     " else tf.compat.v2.image.resize(images, size, method, preserve_aspect_ratio, antialias)"},
    {"tf.image.resize_bilinear", OLD_RESIZE, "_resize(images, size, 'bilinear', align_corners, half_pixel_centers)"},
    {"tf.image.resize_nearest_neighbor", OLD_RESIZE,
     "_resize(images, size, 'nearest', align_corners, half_pixel_centers)"},
    {"tf.image.resize_bicubic", OLD_RESIZE, "_resize(images, size, 'bicubic', align_corners, half_pixel_centers)"},
    {"tf.image.resize_area", "images, size, align_corners=False",
     "_resize(images, size, 'area', align_corners, False)"},
    {"K.resize_images", "x, height_factor, width_factor, data_format, interpolation='nearest'",
     "_channels_last(data_format, x, lambda y: _resize("
     "    y, [y.shape[1] * height_factor, y.shape[2] * width_factor], interpolation, False, not _old_upsampling))"},
    {"K.resize_volumes", "x, depth_factor, height_factor, width_factor, data_format",
     "reduce(lambda y, pair: K.repeat_elements(y, pair[1], pair[0]),"
     "       enumerate([depth_factor, height_factor, width_factor], 1 + _channels_first(data_format)), x)"},
    {"ops.image.resize",
     "images, size: each, interpolation='bilinear', antialias=False, crop_to_aspect_ratio=False,"
     "!pad_to_aspect_ratio=False, fill_mode='constant', fill_value=0.0, " KERAS_FORMAT,
     "crop = lambda x: tf.image.resize_with_crop_or_pad(x, max(min(x.shape[1], x.shape[2] * size[0] // size[1]), 1),"
     "                                                  max(min(x.shape[2], x.shape[1] * size[1] // size[0]), 1));"
     "resize = lambda x: _resize(crop(x) if crop_to_aspect_ratio else x, size, interpolation, False, True, antialias);"
     "y = _image(images, resize, data_format);"
     "y if _is_real(images) else ops.saturate_cast(ops.round(y), K.dtype(images))"},
    {"tf.image.resize_with_pad", "image, target_height, target_width, method='bilinear', antialias=False",
     "height, width = K.int_shape(image)[-3:-1];"
     "ratio = max(_real(width) / target_width, _real(height) / target_height);"
     "top, left = [max(0, int((to - n / ratio) / 2)) for to, n in ((target_height, height), (target_width, width))];"
     "image = tf.image.resize(image, [int(height / ratio), int(width / ratio)], method, antialias=antialias);"
     "tf.image.pad_to_bounding_box(image, top, left, target_height, target_width)"},
    {"{tf,tf.nn,ops}.depth_to_space", "x|input, block_size, data_format=None",
     "_channels_last(data_format, x, lambda y: _blocks(y, block_size, True))"},
    {"{tf,tf.nn,ops}.space_to_depth", "x|input, block_size, data_format=None",
     "_channels_last(data_format, x, lambda y: _blocks(y, block_size, False))"},

    {"tf.image.crop_to_bounding_box", "image: tensor, offset_height, offset_width, target_height, target_width",
     "_image(image, lambda x: _crop(x, (-offset_height, offset_height + target_height - x.shape[1]),"
     "                              (-offset_width, offset_width + target_width - x.shape[2])))"},
    {"tf.image.pad_to_bounding_box", "image, offset_height, offset_width, target_height, target_width",
     "_image(image, lambda x: _pad_space(x, [(offset_height, target_height - offset_height - x.shape[1]),"
     "                                       (offset_width, target_width - offset_width - x.shape[2])]))"},
    {"tf.image.{resize_with_crop_or_pad,resize_image_with_crop_or_pad}",
     "image: tensor, target_height, target_width",
     "top, left = [int((to - n) / 2) for to, n in zip((target_height, target_width), image.shape[-3:])];"
     "_image(image, lambda x: _pad_or_crop(x, (top, target_height - top - x.shape[1]),"
     "                                     (left, target_width - left - x.shape[2])))"},
    {"tf.image.central_crop", "image: tensor, central_fraction",
     "height, width = image.shape[-3:-1]; top, left = [int((n - n * central_fraction) / 2) for n in (height, width)];"
     "image[..., top:height - top, left:width - left, :]"},
    // Two of the three are given, and `sign` is 1 to pad or -1 to crop.
    {"_margins", "size, before, after, target, sign",
     "before = target - size - sign * after if before is None else sign * before;"
     "before, target - size - before if after is None else sign * after"},
    {"ops.image.pad_images", MARGINS("padding"),
     "_image(images, lambda x: _pad_space(x, [_margins(x.shape[1], top_padding, bottom_padding, target_height, 1),"
     "    _margins(x.shape[2], left_padding, right_padding, target_width, 1)]), data_format)"},
    {"_crop", "x, rows, columns", "_pad_or_crop(_checked(x, 'padding', *[n <= 0 for n in rows + columns]), rows, columns)"},
    {"ops.image.crop_images", MARGINS("cropping"),
     "_image(images, lambda x: _crop(x, _margins(x.shape[1], top_cropping, bottom_cropping, target_height, -1),"
     "    _margins(x.shape[2], left_cropping, right_cropping, target_width, -1)), data_format)"},
    {"tf.image.flip_left_right", "image", "tf.reverse(image, -2)"},
    {"tf.image.flip_up_down", "image", "tf.reverse(image, -3)"},
    {"tf.image.transpose", "image", "ops.swapaxes(image, -3, -2)"},
    {"np.rot90", "m, k=1, axes=(0, 1)",
     "reduce(lambda x, _: ops.swapaxes(tf.reverse(x, axes[1]), *axes), range(k % 4), m)"},
    {"tf.image.rot90", "image, k=1", "np.rot90(image, k, (-3, -2))"},

    {"_unit", "x: tensor",
     "_require(_is_real(x) or x.dtype == 'uint8', 'only floats and uint8 are supported'); x if _is_real(x) else x / 255"},
    {"_reals", "x: tensor", "_require(_is_real(x), 'it is supported for floats only'); x"},
    {"tf.image.convert_image_dtype", "image, dtype, saturate=False",
     "ops.saturate_cast(_unit(image) * 255.5, dtype) if dtype == 'uint8' else _reals(tf.cast(_unit(image), dtype))"},
    {"tf.image.rgb_to_grayscale", "images: tensor",
     "tf.image.convert_image_dtype(_unit(images) @ [[0.2989], [0.587], [0.114]], images.dtype)"},
    {"ops.image.rgb_to_grayscale", "images, " KERAS_FORMAT,
     "_image(_reals(images), tf.image.rgb_to_grayscale, data_format)"},
    {"tf.image.grayscale_to_rgb", "images", "K.repeat_elements(images, 3, -1)"},
    {"tf.image.rgb_to_yuv", "images: real",
     "images @ [[0.299, -0.14714119, 0.61497538], [0.587, -0.28886916, -0.51496512],"
     "          [0.114, 0.43601035, -0.10001026]]"},
    {"tf.image.yuv_to_rgb", "images: real",
     "images @ [[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]]"},
    {"tf.image.rgb_to_hsv", "images: real", .native = rgb_to_hsv},
    {"tf.image.hsv_to_rgb", "images: real", .native = hsv_to_rgb},
    {"ops.image.rgb_to_hsv", "images, " KERAS_FORMAT, "_image(images, tf.image.rgb_to_hsv, data_format)"},
    {"ops.image.hsv_to_rgb", "images, " KERAS_FORMAT, "_image(images, tf.image.hsv_to_rgb, data_format)"},
    {"tf.image.per_image_standardization", "image: real",
     "least = _product(image.shape[-3:]) ** -0.5;"
     "(image - ops.mean(image, (-3, -2, -1), True)) / ops.maximum(ops.std(image, (-3, -2, -1), True), least)"},
    {"tf.image.adjust_brightness", "image, delta", "_reals(image) + delta"},
    {"_contrast", "x: tensor, factor: tensor", .native = adjust_contrast},
    {"tf.image.adjust_contrast", "images, contrast_factor", "_contrast(_reals(images), contrast_factor)"},
    {"tf.image.adjust_gamma", "image, gamma=1, gain=1", "gain * _reals(image) ** gamma"},
    {"tf.image.sobel_edges", "image: real",
     "down = np.outer([-1.0, 0, 1], [1, 2, 1]);"
     "kernel = ops.tile(ops.stack([down, down.T], -1)[:, :, None], [1, 1, image.shape[-1], 1]);"
     "padded = tf.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], 'reflect');"
     "ops.depthwise_conv(padded, kernel, data_format='nhwc').reshape(*image.shape, 2)"},

    {"applications.imagenet_utils.preprocess_input _preprocess", "x: real, " KERAS_FORMAT ", mode='caffe'",
     "caffe = lambda y: y[..., ::-1] - [103.939, 116.779, 123.68];"
     "torch = lambda y: (y / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225];"
     "choice = _choose(mode, 'caffe torch tf');"
     "x / 127.5 - 1 if choice == 2 else _channels_last(data_format, x, (caffe, torch)[choice], -3)"},
    PREPROCESS("resnet,resnet50,vgg16,vgg19", "caffe"),
    PREPROCESS("densenet", "torch"),
    PREPROCESS("inception_resnet_v2,inception_v3,mobilenet,mobilenet_v2,nasnet,resnet_v2,xception", "tf"),
    {"applications.{convnext,efficientnet,efficientnet_v2,mobilenet_v3}.preprocess_input", "x, data_format=None", "x"},
    {0}};
// clang-format on
