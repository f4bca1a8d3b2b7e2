// Resizing, cropping and colour.
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/colour.h"
#include "ops/crops.h"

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
  TRY_OR_NULL(require_rank(x, 4, 4));
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[1], 2, size));
  TRY_OR_NULL(
      tf_choice(call->node, "kernel_type", "lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic", &kernel));
  const bool antialias = tf_flag(call->node, "antialias", true);
  const bool is_resize = is_uniform(call->in[3], &shift) && shift == 0 && scales_to(call, 1, size[0]) &&
                         scales_to(call, 2, size[1]) && (antialias || filters[kernel] != FILTER_CUBIC);
  if (!is_resize) return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln has this op only as tf.image.resize uses it");
  return op_resample(call->graph, x, size[0], size[1], filters[kernel], CORNERS_HALF_PIXEL, antialias);
}

static Node *lower_crop_and_resize(TfCall *call) {
  Size size[2], images;
  int is_nearest;
  TRY_OR_NULL(axis_size(call->in[0], 0, &images));
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[3], 2, size));
  TRY_OR_NULL(tf_choice(call->node, "method", "bilinear nearest", &is_nearest));
  const Crops crops = {
      call->in[1], tf_checked_indices(call, call->in[2], 0, images), size[0],
      size[1],     is_nearest ? RESIZE_NEAREST : RESIZE_LINEAR,      tf_real(call->node, "extrapolation_value", 0)};
  return op_crop_and_resize(call->graph, call->in[0], &crops);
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
