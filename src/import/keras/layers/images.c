// Layers that change an image's size.
#include "import/keras/layer.h"

// As tf.image.resize, by the layer's `interpolation`.
static Node *interpolate(LayerCall *call, Node *x, int64_t height, int64_t width, Corners corners) {
  static const struct {
    const char *name;
    Filter filter;
  } filters[] = {{"bicubic", FILTER_CUBIC},     {"area", FILTER_AREA},         {"lanczos3", FILTER_LANCZOS3},
                 {"lanczos5", FILTER_LANCZOS5}, {"gaussian", FILTER_GAUSSIAN}, {"mitchellcubic", FILTER_MITCHELL}};
  const bool antialias = option_flag(call->layer, "antialias", false),
             nearest = option_is(call->layer, "interpolation", "nearest");
  for (size_t i = 0; i < COUNT_OF(filters); i++)
    if (option_is(call->layer, "interpolation", filters[i].name))
      return op_resample(call->graph, x, height, width, filters[i].filter, corners, antialias);
  if (antialias && !nearest) return op_resample(call->graph, x, height, width, FILTER_TRIANGLE, corners, true);
  return op_resize(call->graph, x, height, width,
                   (ResizeAttributes){nearest ? RESIZE_NEAREST : RESIZE_LINEAR, corners});
}

// From 3.6 on, Keras rounds the results for an image of integers.
static Node *keep_integers(LayerCall *call, Node *y) {
  const Node *x = call->inputs[0].node;
  if (node_is_real(x) || !dialect_is_at_least(call->layer->dialect, 3, 6)) return y;
  return op_cast(call->graph, op_unary(call->graph, MAP_ROUND, y), x->type);
}

static Node *build_upsampling(LayerCall *call) {
  const KerasLayer *layer = call->layer;
  int64_t factors[3];
  option_sizes(call, "size", 2, factors);
  Node *x = call_channels_last(call, call_exact_input(call));
  if (!x) return NULL;
  if (layer->rank != 2) {
    for (int axis = 0; axis < layer->rank; axis++) x = op_repeat(call->graph, x, axis + 1, factors[axis]);
    return call_restore_layout(call, x);
  }
  const Size height = size_multiply(call->graph->sizes, x->shape.dims[1], factors[0]),
             width = size_multiply(call->graph->sizes, x->shape.dims[2], factors[1]);
  // tf.keras began to save the interpolation in TensorFlow 1.15, which is also where it moved to half-pixel centres.
  const Corners corners = layer->dialect->standalone ? CORNERS_LEGACY : CORNERS_HALF_PIXEL;
  if (option_value(layer, "interpolation") && !option_is(layer, "interpolation", "nearest"))
    return call_restore_layout(call, keep_integers(call, interpolate(call, x, height, width, corners)));
  return call_restore_layout(
      call, op_resize(call->graph, x, height, width, (ResizeAttributes){RESIZE_NEAREST, CORNERS_HALF_PIXEL}));
}

// Gives the image channels last, and the size that the layer wants.
static Node *image_input(LayerCall *call, int64_t size[2]) {
  size[0] = option_integer(call, "height", 0);
  size[1] = option_integer(call, "width", 0);
  if (size[0] < 1 || size[1] < 1) return call_refuse(call, "it needs a positive height and width");
  Node *x = call_real_input(call);
  if (x && x->shape.rank != 4)
    return fail_null(KILN_ERROR_SHAPE, "it takes 4 axes, but its input is %s", shape_text(&x->shape).text);
  return is_channels_first(call->layer) ? op_move_axis(call->graph, x, 1, -1) : x;
}

static Node *crop_centre(Graph *g, Node *x, const Size size[2]) {
  for (int axis = 1; axis <= 2 && x; axis++) {
    const Size spare = size_subtract(g->sizes, x->shape.dims[axis], size[axis - 1]);
    x = op_slice(g, x, axis, size_floor_divide(g->sizes, spare, 2), size[axis - 1]);
  }
  return x;
}

// The length of an axis at which the image would have the proportions of `size`.
static Size proportional(SizeTable *sizes, const Node *x, const int64_t size[2], int axis) {
  return size_floor_divide(sizes, size_multiply(sizes, x->shape.dims[2 - axis], size[axis]), size[1 - axis]);
}

// The same, within the image.
static Size proportional_part(SizeTable *sizes, const Node *x, const int64_t size[2], int axis) {
  return size_maximum(sizes, 1, size_minimum(sizes, x->shape.dims[axis + 1], proportional(sizes, x, size, axis)));
}

static Node *crop_to_proportions(Graph *g, Node *x, const int64_t size[2]) {
  const Size kept[] = {proportional_part(g->sizes, x, size, 0), proportional_part(g->sizes, x, size, 1)};
  return crop_centre(g, x, kept);
}

static Node *pad_to_proportions(Graph *g, Node *x, const int64_t size[2], double value) {
  Size margins[MAX_RANK] = {0};
  for (int axis = 0; axis < 2; axis++) {
    const Size missing = size_subtract(g->sizes, proportional(g->sizes, x, size, axis), x->shape.dims[axis + 1]);
    margins[axis + 1] = size_floor_divide(g->sizes, size_maximum(g->sizes, 0, missing), 2);
  }
  return op_pad(g, x, margins, margins, PAD_CONSTANT, value);
}

static Node *resize(LayerCall *call, Node *x, const int64_t size[2]) {
  return call_restore_layout(call, interpolate(call, x, size[0], size[1], CORNERS_HALF_PIXEL));
}

static Node *build_resizing(LayerCall *call) {
  int64_t size[2];
  Node *x = image_input(call, size);
  if (x && option_flag(call->layer, "crop_to_aspect_ratio", false)) x = crop_to_proportions(call->graph, x, size);
  if (x && option_flag(call->layer, "pad_to_aspect_ratio", false))
    x = pad_to_proportions(call->graph, x, size, option_real(call, "fill_value", 0));
  return resize(call, x, size);
}

// An image that is too small is cropped to the right proportions, and enlarged.
static Node *build_centre_crop(LayerCall *call) {
  int64_t size[2];
  Node *x = image_input(call, size);
  if (!x) return NULL;
  SizeTable *sizes = call->graph->sizes;
  Size is_small = 0, kept[2];
  for (int axis = 0; axis < 2; axis++)
    is_small =
        size_maximum(sizes, is_small, size_apply(sizes, SIZE_LESS, KILN_INT64, x->shape.dims[axis + 1], size[axis], 0));
  for (int axis = 0; axis < 2; axis++)
    kept[axis] =
        size_apply(sizes, SIZE_SELECT, KILN_INT64, is_small, proportional_part(sizes, x, size, axis), size[axis]);
  x = crop_centre(call->graph, x, kept);
  return is_small ? resize(call, x, size) : call_restore_layout(call, x);
}

static Node *build_random_crop(LayerCall *call) {
  int64_t size[2];
  Node *x = image_input(call, size);
  if (!x) return NULL;
  if (call->layer->dialect->major >= 3 && (x->shape.dims[1] != size[0] || x->shape.dims[2] != size[1]))
    return call_refuse(
        call, "outside training Keras 3 does not crop to the size that it declares; use CenterCrop or Resizing");
  return resize(call, crop_to_proportions(call->graph, x, size), size);
}

const LayerKind keras_image_layers[] = {
    {"UpSampling1D UpSampling2D UpSampling3D", build_upsampling, "size data_format interpolation"},
    {"Resizing", build_resizing,
     "height width data_format interpolation antialias crop_to_aspect_ratio pad_to_aspect_ratio fill_mode fill_value "
     "bounding_box_format"},
    {"CenterCrop", build_centre_crop, "height width data_format bounding_box_format"},
    {"RandomCrop", build_random_crop, "height width data_format bounding_box_format", RANDOM_IN_TRAINING},
    {0},
};
