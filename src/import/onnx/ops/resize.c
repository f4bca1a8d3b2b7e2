// Resize and Upsample. The usual forms become OP_RESIZE, and any other is sampled one axis at a time.
//
// Positions are computed in float32 in ONNX Runtime's order, since their last bit decides which pixel is nearest.
#include "graph/resize.h"

#include <math.h>

#include "import/onnx/ops/lowering.h"
#include "ops/sampling.h"

typedef enum Transform {
  HALF_PIXEL,
  PYTORCH_HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  ASYMMETRIC,
  ALIGN_CORNERS,
  TF_HALF_PIXEL,
  CROP
} Transform;
typedef enum Rounding { HALF_DOWN, HALF_UP, DOWN, UP } Rounding;

typedef struct Axis {
  Size from, to;
  Node *scale;        // a float32 scalar, or NULL for an axis that stays as it is
  bool is_ratio;      // the scale is to / from
  Node *start, *end;  // of a crop
} Axis;

typedef struct Resizing {
  Graph *graph;
  Transform transform;
  Rounding rounding;
  bool is_old;  // before opset 11, where the nearest pixel is found by rounding up in an axis that shrinks
  bool antialias;
  double outside;  // the value beyond a crop's ends
  Sampler sampler;
  Axis axes[MAX_RANK];
} Resizing;

static Node *real_size(Graph *graph, Size size) { return op_cast(graph, op_size(graph, size), KILN_FLOAT32); }

// ---- Settings

static kiln_status read_modes(OnnxCall *call, Resizing *r) {
  static const char *const transforms[] = {
      "half_pixel",    "pytorch_half_pixel",   "half_pixel_symmetric", "asymmetric",
      "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize",   NULL};
  static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
  int kernel, transform, rounding;
  TRY(attr_choice(call, "mode", (const char *const[]){"nearest", "linear", "cubic", "bilinear", NULL}, &kernel));
  TRY(attr_choice(call, "coordinate_transformation_mode", transforms, &transform));
  TRY(attr_choice(call, "nearest_mode", roundings, &rounding));
  r->transform = r->is_old ? ASYMMETRIC : (Transform)transform;
  r->rounding = r->is_old ? DOWN : (Rounding)rounding;
  r->sampler.kernel = kernel > KERNEL_CUBIC ? KERNEL_LINEAR : (Kernel)kernel;
  r->sampler.border = attr_int(call, "exclude_outside", 0) && kernel != KERNEL_NEAREST ? BORDER_LEFT_OUT : BORDER_EDGE;
  r->sampler.cubic = attr_real(call, "cubic_coeff_a", -0.75);
  r->antialias = attr_int(call, "antialias", 0) && kernel != KERNEL_NEAREST;
  r->outside = attr_real(call, "extrapolation_value", 0);
  return KILN_OK;
}

static kiln_status set_scale(Graph *graph, const Node *x, int at, Node *scale, double rounding, Axis *axis) {
  double known;
  if (is_uniform(scale, &known) && known == 1) return KILN_OK;
  TRY(axis_size(x, at, &axis->from));
  Node *exact = op_multiply(graph, real_size(graph, axis->from), scale);
  TRY(onnx_computed_size(graph, op_unary(graph, MAP_FLOOR, op_offset(graph, exact, rounding)), &axis->to));
  axis->scale = scale;
  Size whole;
  axis->is_ratio = is_uniform(exact, &known)
                       ? known == (double)axis->to
                       : is_uniform(scale, &known) && size_divide_exactly(graph->sizes, axis->to, axis->from, &whole) &&
                             (double)whole == known;
  return KILN_OK;
}

static kiln_status set_size(Graph *graph, const Node *x, int at, Dim size, Axis *axis) {
  if (dim_equal(size, shape_dim(&x->shape, at))) return KILN_OK;
  if (size.batched) return fail_needs_fixed_batch("a resize to the batch's size");
  TRY(axis_size(x, at, &axis->from));
  axis->to = size.size;
  axis->scale = op_divide(graph, real_size(graph, axis->to), real_size(graph, axis->from));
  axis->is_ratio = true;
  return axis->scale ? KILN_OK : error_status();
}

// To keep the proportions, every axis takes the least of the scales, or the greatest.
static kiln_status read_sizes(OnnxCall *call, const int *axes, int count, Resizing *r) {
  Graph *graph = call->graph;
  Dim sizes[MAX_RANK];
  int policy;
  TRY(attr_choice(call, "keep_aspect_ratio_policy", (const char *const[]){"stretch", "not_larger", "not_smaller", NULL},
                  &policy));
  TRY(computed_sizes(graph, call->in[3], sizes, MAX_RANK, &(int){0}));
  Node *common = NULL;
  for (int i = 0; i < count; i++) {
    Axis *axis = &r->axes[axes[i]];
    TRY(set_size(graph, call->in[0], axes[i], sizes[i], axis));
    if (!policy) continue;
    Node *scale = axis->scale ? axis->scale : op_scalar(graph, KILN_FLOAT32, 1);
    common = i ? op_binary(graph, policy == 1 ? MAP_MINIMUM : MAP_MAXIMUM, common, scale) : scale;
    axis->scale = NULL;
  }
  for (int i = 0; policy && i < count; i++) TRY(set_scale(graph, call->in[0], axes[i], common, 0.5, &r->axes[axes[i]]));
  return KILN_OK;
}

// A crop also moves the pixels of an axis whose size stays the same.
static kiln_status read_crop(const OnnxCall *call, const int *axes, int count, Resizing *r) {
  Graph *graph = call->graph;
  Node *region = op_reshape(graph, op_cast(graph, call->in[1], KILN_FLOAT32), SHAPE(2, count));
  if (!call->in[1]) return fail(KILN_ERROR_FORMAT, "it crops, and has no roi");
  for (int i = 0; i < count; i++) {
    Axis *axis = &r->axes[axes[i]];
    axis->start = op_index(graph, op_index(graph, region, 0, 0), 0, i);
    axis->end = op_index(graph, op_index(graph, region, 0, 1), 0, i);
    double start, end;
    if (axis->scale || (is_uniform(axis->start, &start) && is_uniform(axis->end, &end) && start == 0 && end == 1))
      continue;
    TRY(axis_size(call->in[0], axes[i], &axis->from));
    axis->to = axis->from;
    if (!(axis->scale = op_scalar(graph, KILN_FLOAT32, 1))) return error_status();
  }
  return KILN_OK;
}

static kiln_status read_axes(OnnxCall *call, Resizing *r) {
  const Node *x = call->in[0];
  int axes[MAX_RANK], count;
  Node *scales, *sizes = call->in[3] && node_elements(call->in[3]) ? call->in[3] : NULL;
  TRY(onnx_axis_list(call, 4, x->shape.rank, x->shape.rank, axes, &count));
  TRY(onnx_setting(call, r->is_old ? 1 : 2, "scales", &scales));
  if (scales && !node_elements(scales)) scales = NULL;
  if (!scales == !sizes || node_elements(sizes ? sizes : scales) != count)
    return fail(KILN_ERROR_SHAPE, "it needs either scales or sizes, with one for each axis");
  if (sizes) TRY(read_sizes(call, axes, count, r));
  for (int i = 0; scales && i < count; i++)
    TRY(set_scale(call->graph, x, axes[i], op_index(call->graph, scales, 0, i), 0, &r->axes[axes[i]]));
  return r->transform == CROP ? read_crop(call, axes, count, r) : KILN_OK;
}

// ---- Positions

static Node *crop_positions(Graph *graph, const Axis *axis, Node *steps, Node *last, Node *is_single) {
  Node *extent = op_multiply(graph, op_subtract(graph, axis->end, axis->start), last);
  Node *along =
      op_divide(graph, op_multiply(graph, steps, extent), real_size(graph, size_subtract(graph->sizes, axis->to, 1)));
  return op_add(graph, op_multiply(graph, axis->start, last),
                op_select(graph, is_single, op_scale(graph, extent, 0.5), along));
}

static Node *exact_positions(const Resizing *r, const Axis *axis) {
  Graph *graph = r->graph;
  SizeTable *sizes = graph->sizes;
  Node *steps = op_cast(graph, op_iota(graph, axis->to), KILN_FLOAT32);
  Node *last = real_size(graph, size_subtract(sizes, axis->from, 1));
  Node *is_single = op_compare(graph, op_size(graph, axis->to), MAP_EQUAL, 1);
  Node *edges = op_divide(graph, op_offset(graph, steps, 0.5), axis->scale), *centres = op_offset(graph, edges, -0.5);
  switch (r->transform) {
    case ASYMMETRIC: return op_divide(graph, steps, axis->scale);
    case TF_HALF_PIXEL: return edges;
    case PYTORCH_HALF_PIXEL: return op_select(graph, is_single, steps, centres);
    case CROP: return crop_positions(graph, axis, steps, last, is_single);
    case ALIGN_CORNERS:
      return op_divide(graph, op_multiply(graph, steps, last),
                       real_size(graph, size_maximum(sizes, size_subtract(sizes, axis->to, 1), 1)));
    case HALF_PIXEL_SYMMETRIC: {
      Node *from = real_size(graph, axis->from);
      Node *covered = op_divide(graph, real_size(graph, axis->to), op_multiply(graph, axis->scale, from));
      Node *margin = op_multiply(graph, op_scale(graph, from, 0.5), op_subtract(graph, op_real(graph, 1), covered));
      edges = op_divide(graph, op_cast(graph, op_offset(graph, steps, 0.5), KILN_FLOAT64), axis->scale);
      return op_cast(graph, op_offset(graph, op_add(graph, margin, edges), -0.5), KILN_FLOAT32);
    }
    default: return centres;
  }
}

static Node *round_positions(const Resizing *r, const Axis *axis, Node *positions) {
  Graph *graph = r->graph;
  Node *down = op_unary(graph, MAP_FLOOR, positions), *up = op_unary(graph, MAP_CEIL, positions);
  if (r->is_old) return op_select(graph, op_compare(graph, axis->scale, MAP_LESS, 1), up, down);
  if (r->rounding == DOWN || r->rounding == UP) return r->rounding == UP ? up : down;
  Node *fraction = op_subtract(graph, positions, down);
  return op_select(graph, op_compare(graph, fraction, r->rounding == HALF_DOWN ? MAP_LESS_EQUAL : MAP_LESS, 0.5), down,
                   up);
}

static Node *sample_axis(const Resizing *r, Node *x, int at) {
  Graph *graph = r->graph;
  const Axis *axis = &r->axes[at];
  Sampler sampler = r->sampler;
  if (r->antialias) sampler.shrink = op_binary(graph, MAP_MINIMUM, axis->scale, op_real(graph, 1));
  Node *positions = exact_positions(r, axis);
  Node *y = op_sample_axis(
      graph, x, at, sampler.kernel == KERNEL_NEAREST ? round_positions(r, axis, positions) : positions, &sampler);
  if (r->transform != CROP || !y) return y;
  Node *inside =
      op_clip(graph, positions, op_real(graph, 0), real_size(graph, size_subtract(graph->sizes, axis->from, 1)));
  Node *is_inside = op_append_axes(graph, op_binary(graph, MAP_EQUAL, inside, positions), y->shape.rank - at);
  return op_select(graph, is_inside, y, op_scalar(graph, y->type, r->outside));
}

// ---- Finding OP_RESIZE

static bool linear_op_agrees(const Resizing *r, const Axis *axis, Corners corners) {
  SizeTable *sizes = r->graph->sizes;
  if (r->antialias && !size_is_at_least(sizes, axis->to, axis->from)) return false;
  if (r->transform == ALIGN_CORNERS) return corners == CORNERS_ALIGNED;
  if (!axis->is_ratio || r->transform == CROP || r->transform == TF_HALF_PIXEL) return false;
  if (r->transform == ASYMMETRIC) return corners == CORNERS_LEGACY;
  // PyTorch's form differs only where it makes one pixel of several.
  const bool is_centred =
      r->transform != PYTORCH_HALF_PIXEL || size_is_at_least(sizes, axis->to, size_minimum(sizes, axis->from, 2));
  return corners == CORNERS_HALF_PIXEL && is_centred;
}

// With fixed sizes the pixels are compared one by one. With free ones, only repeating each pixel is known to agree.
static bool nearest_op_agrees(const Resizing *r, const Axis *axis, Corners corners) {
  if (r->transform == CROP) return false;
  if (size_is_free(axis->from) || size_is_free(axis->to)) {
    const bool from_edges = r->transform == ASYMMETRIC || r->transform == TF_HALF_PIXEL;
    const bool repeats = from_edges ? r->rounding == DOWN : r->transform != ALIGN_CORNERS && r->rounding <= HALF_UP;
    return corners == CORNERS_HALF_PIXEL && repeats && axis->is_ratio &&
           size_divide_exactly(r->graph->sizes, axis->to, axis->from, &(Size){0});
  }
  const Node *pixels = round_positions(r, axis, exact_positions(r, axis));
  bool agrees = pixels && node_is_constant(pixels) && axis->from > 0;
  for (int64_t i = 0; agrees && i < axis->to; i++)
    agrees = resize_taps(&(ResizeAttributes){RESIZE_NEAREST, corners}, axis->from, axis->to, i).low ==
             fmin(fmax(constant_at(pixels, i), 0), (double)axis->from - 1);
  return agrees;
}

static bool op_agrees(const Resizing *r, int first, int count, Corners corners) {
  bool agrees = r->sampler.kernel != KERNEL_CUBIC;
  for (int at = 0; agrees && at < MAX_RANK; at++)
    if (r->axes[at].scale)
      agrees = at >= first && at < first + count &&
               (r->sampler.kernel == KERNEL_LINEAR ? linear_op_agrees : nearest_op_agrees)(r, &r->axes[at], corners);
  return agrees;
}

// The resized axes start at `first`, which is 2 where the channels come before them and 1 where they come last.
static Node *resize_by_op(const Resizing *r, Node *x, int first, Corners corners) {
  Graph *graph = r->graph;
  const int rank = x->shape.rank;
  Size to[2] = {1, 1};
  for (int i = 0; i < rank - 2; i++)
    to[4 - rank + i] = r->axes[first + i].scale ? r->axes[first + i].to : x->shape.dims[first + i];
  if (first == 2) x = onnx_channels_last(graph, x);
  const ResizeAttributes how = {r->sampler.kernel == KERNEL_LINEAR ? RESIZE_LINEAR : RESIZE_NEAREST, corners};
  x = op_resize(graph, rank == 3 ? op_expand_dims(graph, x, 1) : x, to[0], to[1], how);
  if (rank == 3) x = op_squeeze(graph, x, 1);
  return first == 2 ? onnx_channels_first(graph, x) : x;
}

static Node *resize(const Resizing *r, Node *x) {
  static const Corners conventions[] = {CORNERS_HALF_PIXEL, CORNERS_LEGACY, CORNERS_ALIGNED};
  const int rank = x->shape.rank;
  const bool op_takes =
      (rank == 3 || rank == 4) && type_holds(KILN_FLOAT32, x->type) && node_elements(x) && x->shape.batched <= 1;
  for (int first = 2; op_takes && first > 0; first--)
    for (size_t i = 0; i < COUNT_OF(conventions); i++)
      if (op_agrees(r, first, rank - 2, conventions[i])) return resize_by_op(r, x, first, conventions[i]);
  for (int at = 0; at < rank; at++)
    if (r->axes[at].scale) x = sample_axis(r, x, at);
  return x;
}

static Node *lower_resize(OnnxCall *call) {
  Resizing r = {call->graph, .is_old = call->variant};
  TRY_OR_NULL(read_modes(call, &r));
  TRY_OR_NULL(read_axes(call, &r));
  Node *x = call->in[0], *y = resize(&r, x);
  return node_is_real(x) ? y : op_cast(call->graph, op_unary(call->graph, MAP_ROUND, y), x->type);
}

const OnnxOp onnx_resize_ops[] = {
    {"Upsample", 7, 1, 2, lower_resize, "mode scales", true},
    {"Resize", 10, 2, 2, lower_resize, "mode", true},
    {"Resize", 11, 1, 4, lower_resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode"},
    {0}};
