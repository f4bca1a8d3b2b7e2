// Resizing, cropping and colour.
#include <math.h>

#include "import/tensorflow/op_table.h"

static Corners corners_of(const TfNode *node) {
  return tf_flag(node, "align_corners", false)        ? CORNERS_ALIGNED
         : tf_flag(node, "half_pixel_centers", false) ? CORNERS_HALF_PIXEL
                                                      : CORNERS_LEGACY;
}

static Node *lower_resize(TfCall *call) {
  int64_t size[2];
  TRY_OR_NULL(tf_known_vector(call->in[1], 2, size));
  return op_resize(call->graph, call->in[0], size[0], size[1],
                   (ResizeAttributes){(Interpolation)call->variant, corners_of(call->node)});
}

static Node *lower_resample(TfCall *call) {
  int64_t size[2];
  TRY_OR_NULL(tf_known_vector(call->in[1], 2, size));
  return op_resample(call->graph, call->in[0], size[0], size[1], (Filter)call->variant, corners_of(call->node), false);
}

// As tf.image.resize uses it: the scale is that of the sizes, and nothing is translated.
static Node *lower_scale_and_translate(TfCall *call) {
  static const Filter filters[] = {FILTER_LANCZOS3, FILTER_LANCZOS5, FILTER_GAUSSIAN, FILTER_BOX,
                                   FILTER_TRIANGLE, FILTER_CUBIC,    FILTER_MITCHELL};
  Node *x = call->in[0], *scale = call->in[2];
  int64_t size[2];
  int kernel;
  double shift;
  TRY_OR_NULL(tf_check_rank(x, 4, 4));
  TRY_OR_NULL(tf_known_vector(call->in[1], 2, size));
  TRY_OR_NULL(
      tf_choice(call->node, "kernel_type", "lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic", &kernel));
  const bool antialias = tf_flag(call->node, "antialias", true);
  bool is_resize = is_uniform(call->in[3], &shift) && shift == 0 && node_is_constant(scale) &&
                   node_elements(scale) == 2 && (antialias || filters[kernel] != FILTER_CUBIC);
  for (int i = 0; is_resize && i < 2; i++)
    is_resize = fabs(constant_at(scale, i) * (double)x->shape.dims[1 + i] - (double)size[i]) <= 1e-6 * (double)size[i];
  if (!is_resize) return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln has this op only as tf.image.resize uses it");
  return op_resample(call->graph, x, size[0], size[1], filters[kernel], CORNERS_HALF_PIXEL, antialias);
}

// ---- CropAndResize

// Samples `count` places between each box's two edges along axis 1 or 2 of the boxes' own images. Narrows `*is_inside`
// to the places that lie within the image.
static Node *sample_axis(const TfCall *call, Node *images, int axis, int64_t count, bool is_nearest, Node **is_inside) {
  Graph *graph = call->graph;
  if (!images) return NULL;
  const double last = (double)images->shape.dims[axis] - 1;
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
  Node *crops = op_cast(graph, op_gather(graph, call->in[0], call->in[2], 0, 0), KILN_FLOAT32);
  Node *is_inside = op_scalar(graph, KILN_BOOL, 1);
  for (int axis = 1; axis <= 2; axis++) crops = sample_axis(call, crops, axis, size[axis - 1], is_nearest, &is_inside);
  return op_select(graph, is_inside, crops, op_real(graph, tf_real(call->node, "extrapolation_value", 0)));
}

// ---- Colour

static Node *lower_adjust_contrast(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  TRY_OR_NULL(tf_check_rank(x, 3, MAX_RANK));
  Node *mean = op_reduce(graph, REDUCE_MEAN, x, 3u << (x->shape.rank - 3), true);
  return op_add(graph, op_multiply(graph, op_subtract(graph, x, mean), call->in[1]), mean);
}

// Each has a last axis of size 1.
typedef struct Hsv {
  Node *hue, *saturation, *value;
} Hsv;

static Node *channel(Graph *graph, Node *x, int index) { return op_slice(graph, x, -1, index, 1); }

static Hsv hsv_of(Graph *graph, Node *rgb) {
  Node *value = op_reduce_axis(graph, REDUCE_MAX, rgb, -1, true), *zero = op_real(graph, 0);
  Node *range = op_subtract(graph, value, op_reduce_axis(graph, REDUCE_MIN, rgb, -1, true));
  Node *sixths = NULL;
  for (int top = 2; top >= 0; top--) {
    Node *lean = op_subtract(graph, channel(graph, rgb, (top + 1) % 3), channel(graph, rgb, (top + 2) % 3));
    Node *own = op_offset(graph, op_divide(graph, lean, range), 2 * top);
    sixths =
        top == 2 ? own : op_select(graph, op_binary(graph, MAP_EQUAL, channel(graph, rgb, top), value), own, sixths);
  }
  Node *hue = op_binary(graph, MAP_MODULO, op_scale(graph, sixths, 1.0 / 6), op_real(graph, 1));
  return (Hsv){op_select(graph, op_not(graph, range), zero, hue),
               op_select(graph, op_compare(graph, value, MAP_LESS_EQUAL, 0), zero, op_divide(graph, range, value)),
               value};
}

// How much of red, green and blue a hue has at full saturation.
static Node *pure_colour(Graph *graph, Node *hue) {
  Node *centres = op_constant(graph, KILN_FLOAT32, SHAPE(3), (const float[]){3, 2, 4});
  Node *slopes = op_constant(graph, KILN_FLOAT32, SHAPE(3), (const float[]){1, -1, -1});
  Node *heights = op_constant(graph, KILN_FLOAT32, SHAPE(3), (const float[]){-1, 2, 2});
  Node *distance = op_unary(graph, MAP_ABS, op_subtract(graph, op_scale(graph, hue, 6), centres));
  return op_clamp(graph, op_add(graph, op_multiply(graph, distance, slopes), heights), 0, 1);
}

static Node *rgb_of(Graph *graph, Hsv hsv) {
  Node *lack = op_multiply(graph, hsv.saturation, op_offset(graph, pure_colour(graph, hsv.hue), -1));
  return op_multiply(graph, op_offset(graph, lack, 1), hsv.value);
}

static Node *lower_rgb_to_hsv(TfCall *call) {
  const Hsv hsv = hsv_of(call->graph, call->in[0]);
  return op_concat(call->graph, (Node *[]){hsv.hue, hsv.saturation, hsv.value}, 3, -1);
}

static Node *lower_hsv_to_rgb(TfCall *call) {
  Graph *graph = call->graph;
  return rgb_of(graph,
                (Hsv){channel(graph, call->in[0], 0), channel(graph, call->in[0], 1), channel(graph, call->in[0], 2)});
}

// The least and greatest channel keep their values, whatever their signs.
static Node *lower_adjust_hue(TfCall *call) {
  Graph *graph = call->graph;
  const Hsv hsv = hsv_of(graph, call->in[0]);
  Node *hue = op_binary(graph, MAP_MODULO, op_add(graph, hsv.hue, call->in[1]), op_real(graph, 1));
  Node *least = op_reduce_axis(graph, REDUCE_MIN, call->in[0], -1, true);
  return op_add(graph, least, op_multiply(graph, op_subtract(graph, hsv.value, least), pure_colour(graph, hue)));
}

static Node *lower_adjust_saturation(TfCall *call) {
  Hsv hsv = hsv_of(call->graph, call->in[0]);
  hsv.saturation = op_clamp(call->graph, op_multiply(call->graph, hsv.saturation, call->in[1]), 0, 1);
  return rgb_of(call->graph, hsv);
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
