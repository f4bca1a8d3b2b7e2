// Resizing, cropping and colour.
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/colour.h"

static Corners corners_of(const TfNode *node) {
  return tf_flag(node, "align_corners", false)        ? CORNERS_ALIGNED
         : tf_flag(node, "half_pixel_centers", false) ? CORNERS_HALF_PIXEL
                                                      : CORNERS_LEGACY;
}

static Node *lower_resize(TfCall *call) {
  Size size[2];
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[1], 2, size));
  return op_resize(call->graph, call->in[0], size[0], size[1],
                   (ResizeAttributes){(Interpolation)call->variant, corners_of(call->node)});
}

static Node *lower_resample(TfCall *call) {
  Size size[2];
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[1], 2, size));
  return op_resample(call->graph, call->in[0], size[0], size[1], (Filter)call->variant, corners_of(call->node), false);
}

// Whether the scale along axis 1 or 2 is the new size over the old. Equal expressions are the same Size.
static bool scales_to(const TfCall *call, int axis, Size size) {
  Graph *graph = call->graph;
  const Size from = call->in[0]->shape.dims[axis];
  const Node *scale = op_index(graph, op_reshape(graph, call->in[2], SHAPE(2)), 0, axis - 1);
  const Node *ratio = op_divide(graph, op_cast(graph, op_size(graph, size), KILN_FLOAT32),
                                op_cast(graph, op_size(graph, from), KILN_FLOAT32));
  if (!scale || !ratio || !node_is_known(scale) || scale->op != ratio->op) return false;
  if (scale->op == OP_SIZES) return scale->sizes[0] == ratio->sizes[0];
  return fabs(constant_at(scale, 0) - constant_at(ratio, 0)) <= 1e-6 * constant_at(ratio, 0);
}

// As tf.image.resize uses it: the scale is that of the sizes, and nothing is translated.
static Node *lower_scale_and_translate(TfCall *call) {
  static const Filter filters[] = {FILTER_LANCZOS3, FILTER_LANCZOS5, FILTER_GAUSSIAN, FILTER_BOX,
                                   FILTER_TRIANGLE, FILTER_CUBIC,    FILTER_MITCHELL};
  Node *x = call->in[0];
  Size size[2];
  int kernel;
  double shift;
  TRY_OR_NULL(tf_check_rank(x, 4, 4));
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[1], 2, size));
  TRY_OR_NULL(
      tf_choice(call->node, "kernel_type", "lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic", &kernel));
  const bool antialias = tf_flag(call->node, "antialias", true);
  const bool is_resize = is_uniform(call->in[3], &shift) && shift == 0 && scales_to(call, 1, size[0]) &&
                         scales_to(call, 2, size[1]) && (antialias || filters[kernel] != FILTER_CUBIC);
  if (!is_resize) return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln has this op only as tf.image.resize uses it");
  return op_resample(call->graph, x, size[0], size[1], filters[kernel], CORNERS_HALF_PIXEL, antialias);
}

// ---- CropAndResize

// Samples `count` places between each box's two edges along axis 1 or 2 of the boxes' own images. Narrows `*is_inside`
// to the places that lie within the image.
static Node *sample_axis(const TfCall *call, Node *images, int axis, int64_t count, bool is_nearest, Node **is_inside) {
  Graph *graph = call->graph;
  int64_t size;
  TRY_OR_NULL(tf_fixed_size(images, axis, &size));
  const double last = (double)size - 1;
  Node *start = op_slice(graph, call->in[1], 1, axis - 1, 1), *end = op_slice(graph, call->in[1], 1, axis + 1, 1);
  Node *step =
      op_divide(graph, op_scale(graph, op_subtract(graph, end, start), last), op_real(graph, (double)count - 1));
  Node *places = count > 1
                     ? op_add(graph, op_scale(graph, start, last), op_multiply(graph, op_iota(graph, count), step))
                     : op_scale(graph, op_add(graph, start, end), 0.5 * last);
  Node *spread = op_move_axis(graph, op_append_axes(graph, places, 4), 1, axis);
  *is_inside =
      op_binary(graph, MAP_MINIMUM, *is_inside, op_binary(graph, MAP_EQUAL, spread, op_clamp(graph, spread, 0, last)));
  Node *low = op_gather(graph, images, op_unary(graph, MAP_FLOOR, is_nearest ? op_offset(graph, places, 0.5) : places),
                        axis, 1);
  if (is_nearest) return low;
  Node *high = op_gather(graph, images, op_unary(graph, MAP_CEIL, places), axis, 1);
  Node *weight = op_subtract(graph, spread, op_unary(graph, MAP_FLOOR, spread));
  return op_add(graph, low, op_multiply(graph, op_subtract(graph, high, low), weight));
}

static Node *lower_crop_and_resize(TfCall *call) {
  Graph *graph = call->graph;
  int64_t size[2];
  int is_nearest;
  TRY_OR_NULL(tf_check_rank(call->in[0], 4, 4));
  TRY_OR_NULL(tf_known_vector(call->in[3], 2, size));
  TRY_OR_NULL(tf_choice(call->node, "method", "bilinear nearest", &is_nearest));
  Node *crops = op_cast(graph, tf_look_up(call, call->in[0], call->in[2], 0, 0), KILN_FLOAT32);
  Node *is_inside = op_scalar(graph, KILN_BOOL, 1);
  for (int axis = 1; axis <= 2; axis++) crops = sample_axis(call, crops, axis, size[axis - 1], is_nearest, &is_inside);
  return op_select(graph, is_inside, crops, op_real(graph, tf_real(call->node, "extrapolation_value", 0)));
}

// ---- Colour

static Node *lower_rgb_to_hsv(TfCall *call) { return op_rgb_to_hsv(call->graph, call->in[0]); }
static Node *lower_hsv_to_rgb(TfCall *call) { return op_hsv_to_rgb(call->graph, call->in[0]); }
static Node *lower_adjust_contrast(TfCall *call) { return op_adjust_contrast(call->graph, call->in[0], call->in[1]); }
static Node *lower_adjust_hue(TfCall *call) { return op_adjust_hue(call->graph, call->in[0], call->in[1]); }
static Node *lower_adjust_saturation(TfCall *call) {
  return op_adjust_saturation(call->graph, call->in[0], call->in[1]);
}

const TfOp tf_image_ops[] = {
    {"ResizeNearestNeighbor", 2, lower_resize, RESIZE_NEAREST},
    {"ResizeBilinear", 2, lower_resize, RESIZE_LINEAR},
    {"ResizeBicubic", 2, lower_resample, FILTER_CUBIC},
    {"ResizeArea", 2, lower_resample, FILTER_AREA},
    {"ScaleAndTranslate", 4, lower_scale_and_translate},
    {"CropAndResize", 4, lower_crop_and_resize},
    {"AdjustContrastv2", 2, lower_adjust_contrast},
    {"AdjustHue", 2, lower_adjust_hue},
    {"AdjustSaturation", 2, lower_adjust_saturation},
    {"RGBToHSV", 1, lower_rgb_to_hsv},
    {"HSVToRGB", 1, lower_hsv_to_rgb},
    {0},
};
