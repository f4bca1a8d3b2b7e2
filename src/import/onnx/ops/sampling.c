// The ops that read an image at positions that the model computes.
#include "ops/sampling.h"

#include <math.h>

#include "import/onnx/ops/lowering.h"
#include "ops/regions.h"

// A grid's coordinates run from -1 to 1, between the centres of the pixels at the ends or between their outer edges.
static Node *grid_to_pixels(Graph *graph, Node *coordinates, Size size, bool aligned) {
  Node *extent = op_size(graph, size_subtract(graph->sizes, size, aligned));
  return op_scale(graph, op_offset(graph, op_multiply(graph, op_offset(graph, coordinates, 1), extent), aligned - 1),
                  0.5);
}

// Folds a position back between the mirrors. Rounding to the even pixel does not commute with that, so it comes first.
static Node *reflect(Graph *graph, Node *position, Size size, bool aligned) {
  const double low = aligned ? 0 : -0.5;
  Node *period = op_size(
      graph, size_maximum(graph->sizes, size_multiply(graph->sizes, size_subtract(graph->sizes, size, aligned), 2), 1));
  Node *phase = op_binary(graph, MAP_MODULO, op_offset(graph, position, -low), period);
  return op_offset(graph, op_binary(graph, MAP_MINIMUM, phase, op_subtract(graph, period, phase)), low);
}

static Node *lower_grid_sample(OnnxCall *call) {
  static const char *const modes[] = {"linear", "bilinear", "nearest", "cubic", "bicubic", NULL};
  static const Kernel kernels[] = {KERNEL_LINEAR, KERNEL_LINEAR, KERNEL_NEAREST, KERNEL_CUBIC, KERNEL_CUBIC};
  enum { ZEROS, BORDER, REFLECTION };
  Graph *graph = call->graph;
  Node *x = call->in[0], *positions[MAX_RANK] = {NULL};
  const int axes = x->shape.rank - 2;
  const bool aligned = attr_int(call, "align_corners", 0);
  int mode, padding;
  TRY_OR_NULL(attr_choice(call, "mode", modes, &mode));
  TRY_OR_NULL(
      attr_choice(call, "padding_mode", (const char *const[]){"zeros", "border", "reflection", NULL}, &padding));
  TRY_OR_NULL(require_rank(call->in[1], x->shape.rank, x->shape.rank));
  const Border borders[] = {BORDER_ZEROS, BORDER_EDGE, aligned ? BORDER_REFLECT_CENTRES : BORDER_REFLECT_EDGES};
  const Sampler sampler = {kernels[mode], borders[padding], -0.75};
  for (int i = 0; i < axes; i++) {
    const Size size = x->shape.dims[2 + i];
    positions[i] = grid_to_pixels(graph, op_index(graph, call->in[1], -1, axes - 1 - i), size, aligned);
    if (padding == REFLECTION && sampler.kernel == KERNEL_NEAREST)
      positions[i] = reflect(graph, positions[i], size, aligned);
  }
  Node *y = op_sample_points(graph, onnx_channels_last(graph, x), positions, &sampler);
  return op_cast(graph, onnx_channels_first(graph, y), x->type);
}

static Node *lower_affine_grid(OnnxCall *call) {
  Graph *graph = call->graph;
  const bool aligned = attr_int(call, "align_corners", 0);
  Shape image, grid = SCALAR_SHAPE;
  TRY_OR_NULL(known_shape(graph, call->in[1], &image));
  TRY_OR_NULL(require_rank(call->in[0], 3, 3));
  const int axes = image.rank - 2;
  if (axes < 2 || axes > 3) return fail_null(KILN_ERROR_SHAPE, "its size must have 4 or 5 numbers");
  for (int i = 0; i < axes; i++) shape_append(&grid, shape_dim(&image, 2 + i));
  Node *coordinates[4] = {NULL};
  for (int i = 0; i < axes; i++) {
    Node *extent = op_size(graph, size_maximum(graph->sizes, size_subtract(graph->sizes, grid.dims[i], aligned), 1));
    Node *steps = op_offset(graph, op_scale(graph, op_iota(graph, grid.dims[i]), 2), !aligned);
    coordinates[axes - 1 - i] = op_broadcast(
        graph, op_append_axes(graph, op_offset(graph, op_divide(graph, steps, extent), -1), axes - i), grid);
  }
  coordinates[axes] = op_full(graph, KILN_FLOAT32, grid, 1);
  Node *points = op_merge_axes(graph, op_stack(graph, coordinates, axes + 1, -1), 0, axes);
  Shape result = SCALAR_SHAPE;
  shape_append(&result, shape_dim(&call->in[0]->shape, 0));
  for (int i = 0; i <= axes; i++) shape_append(&result, i < axes ? shape_dim(&grid, i) : (Dim){axes});
  return op_reshape(graph, op_matmul(graph, points, op_move_axis(graph, call->in[0], -1, -2)), result);
}

// The variant says that corners are those of pixels' edges by default, as they are from opset 16 on.
static Node *lower_roi_align(OnnxCall *call) {
  Graph *graph = call->graph;
  int takes_maximum, from_centres;
  Size images;
  TRY_OR_NULL(axis_size(call->in[0], 0, &images));
  TRY_OR_NULL(require_rank(call->in[1], 2, 2));
  TRY_OR_NULL(attr_choice(call, "mode", (const char *const[]){"avg", "max", NULL}, &takes_maximum));
  TRY_OR_NULL(attr_choice(call, "coordinate_transformation_mode",
                          (const char *const[]){"half_pixel", "output_half_pixel", NULL}, &from_centres));
  if (!attr_exists(call, "coordinate_transformation_mode")) from_centres = !call->variant;
  const RegionAlign align = {{attr_int(call, "output_height", 1), attr_int(call, "output_width", 1)},
                             attr_int(call, "sampling_ratio", 0),
                             takes_maximum,
                             from_centres ? 1 : -INFINITY};
  Node *corners =
      op_offset(graph, op_scale(graph, call->in[1], attr_real(call, "spatial_scale", 1)), from_centres ? 0 : -0.5);
  corners = op_reverse(graph, op_split_axis(graph, corners, 1, 2, true), 2);
  Node *owners = op_checked_indices(graph, call->in[2], 0, op_size(graph, images), call->scope->only_if);
  return onnx_channels_first(graph,
                             op_align_regions(graph, onnx_channels_last(graph, call->in[0]), corners, owners, &align));
}

#define ROI_ATTRIBUTES "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"

const OnnxOp onnx_sampling_ops[] = {
    {"GridSample", 16, 2, 2, lower_grid_sample, "align_corners mode padding_mode"},
    {"AffineGrid", 20, 2, 2, lower_affine_grid, "align_corners"},
    {"RoiAlign", 10, 3, 3, lower_roi_align, ROI_ATTRIBUTES},
    {"RoiAlign", 16, 3, 3, lower_roi_align, ROI_ATTRIBUTES, true},
    {"com.microsoft.GridSample", 1, 2, 2, lower_grid_sample, "align_corners mode padding_mode"},
    {0}};
