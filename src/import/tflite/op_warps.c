// MediaPipe's geometric ops, with which a model cuts a region out of its own feature map, such as an eye's, and puts
// the landmarks that it finds there back. A transform is a 4x4 matrix that takes (x, y, 0, 1) in the region to the map.
#include "import/tflite/op_table.h"
#include "ops/sampling.h"

enum { X, Y };
enum { SIDE = 4, SHIFT_COLUMN = 3 };

// The first versions had other operands and options.
static kiln_status check_version(const LiteCall *call) {
  const int version = call->operation->version;
  return version == 2 ? KILN_OK : fail(KILN_ERROR_UNSUPPORTED, "Kiln has its version 2, and this is %d", version);
}

// One entry of each sample's transform, with axes of size 1 up to that rank.
static Node *entry_of(Graph *graph, Node *transform, int row, int column, int rank) {
  Node *entries = op_reshape(graph, transform, SHAPE(-1, SIDE * SIDE));
  return op_append_axes(graph, op_index(graph, entries, 1, row * SIDE + column), rank);
}

static Node *transform_coordinate(Graph *graph, Node *transform, int row, Node *const *point, int rank) {
  Node *along_x = op_multiply(graph, entry_of(graph, transform, row, X, rank), point[X]),
       *along_y = op_multiply(graph, entry_of(graph, transform, row, Y, rank), point[Y]);
  return op_add(graph, op_add(graph, along_x, along_y), entry_of(graph, transform, row, SHIFT_COLUMN, rank));
}

// A landmark's depth, if it has one, stays as it is.
static Node *lower_transform_landmarks(LiteCall *call) {
  Graph *graph = call->graph;
  Node *landmarks = call->in[0];
  TRY_OR_NULL(check_version(call));
  TRY_OR_NULL(lite_check_rank(landmarks, 3));
  const Size coordinates = shape_last(&landmarks->shape);
  if (coordinates != 2 && coordinates != 3) return fail_null(KILN_ERROR_SHAPE, "a landmark has two or three numbers");
  Node *point[] = {op_slice(graph, landmarks, 2, X, 1), op_slice(graph, landmarks, 2, Y, 1)};
  Node *parts[] = {transform_coordinate(graph, call->in[1], X, point, 3),
                   transform_coordinate(graph, call->in[1], Y, point, 3),
                   op_slice(graph, landmarks, 2, 2, coordinates - 2)};
  return op_concat(graph, parts, (int)coordinates, 2);
}

// The transform is of pixels' corners. A result whose source lies beyond the centres of the outer pixels is zero.
static Node *lower_transform_tensor(LiteCall *call) {
  Graph *graph = call->graph;
  Node *image = call->in[0];
  int64_t height, width;
  TRY_OR_NULL(check_version(call));
  TRY_OR_NULL(lite_check_rank(image, 4));
  TRY_OR_NULL(lite_custom_integer(call, "output_height", &height));
  TRY_OR_NULL(lite_custom_integer(call, "output_width", &width));
  Node *centres[] = {op_offset(graph, op_as_real(graph, op_iota(graph, width)), 0.5),
                     op_offset(graph, op_as_real(graph, op_expand_dims(graph, op_iota(graph, height), 1)), 0.5)};
  Node *positions[2], *is_inside = op_scalar(graph, KILN_BOOL, 1);
  for (int axis = 0; axis < 2; axis++) {
    Node *position = positions[axis] =
        op_offset(graph, transform_coordinate(graph, call->in[1], Y - axis, centres, 3), -0.5);
    Node *last = op_as_real(graph, op_size(graph, size_subtract(graph->sizes, image->shape.dims[1 + axis], 1)));
    is_inside = op_binary(graph, MAP_MINIMUM, is_inside,
                          op_binary(graph, MAP_EQUAL, position, op_clip(graph, position, op_real(graph, 0), last)));
  }
  if (!is_inside) return NULL;
  Node *sampled = op_sample_points(graph, image, positions, &(Sampler){KERNEL_LINEAR, BORDER_ZEROS});
  return op_select(graph, op_expand_dims(graph, is_inside, 3), sampled, op_real(graph, 0));
}

// Its second input has the x and the y of each result's source.
static Node *lower_resampler(LiteCall *call) {
  Graph *graph = call->graph;
  TRY_OR_NULL(lite_check_rank(call->in[0], 4));
  Node *positions[] = {op_index(graph, call->in[1], -1, Y), op_index(graph, call->in[1], -1, X)};
  if (!positions[0] || !positions[1]) return NULL;
  return op_sample_points(graph, call->in[0], positions, &(Sampler){KERNEL_LINEAR, BORDER_ZEROS});
}

// ---- From landmarks to a transform

static kiln_status check_landmark(const Node *landmarks, double index) {
  return index >= 0 && index < (double)landmarks->shape.dims[1]
             ? KILN_OK
             : fail(KILN_ERROR_FORMAT, "it names landmark %g, which its input does not have", index);
}

static Node *landmark_named(const LiteCall *call, const char *key) {
  double index;
  TRY_OR_NULL(lite_custom_number(call, key, &index));
  TRY_OR_NULL(check_landmark(call->in[0], index));
  return op_slice(call->graph, call->in[0], 1, (int64_t)index, 1);
}

static Node *region_landmarks(const LiteCall *call) {
  enum { MOST_LANDMARKS = 1024 };
  const FlexValue subset = lite_custom_option(call, "subset_idxs");
  int64_t indices[MOST_LANDMARKS], count = 0;
  for (double index; flex_to_number(flex_item(subset, (size_t)count), &index); indices[count++] = (int64_t)index) {
    if (count == MOST_LANDMARKS)
      return fail_null(KILN_ERROR_LIMIT, "it is over the limit of %d landmarks", MOST_LANDMARKS);
    TRY_OR_NULL(check_landmark(call->in[0], index));
  }
  if (!count) return fail_null(KILN_ERROR_FORMAT, "its option subset_idxs names no landmarks");
  return op_gather(call->graph, call->in[0], op_integers(call->graph, indices, count), 1, 0);
}

// Turns a point by the angle that has that cosine and sine.
static void turn(Graph *graph, Node *cosine, Node *sine, Node **point) {
  Node *x = op_subtract(graph, op_multiply(graph, cosine, point[X]), op_multiply(graph, sine, point[Y]));
  point[Y] = op_add(graph, op_multiply(graph, sine, point[X]), op_multiply(graph, cosine, point[Y]));
  point[X] = x;
}

// The landmarks are turned until the line between two of them has the wanted angle. The region is their bounding box
// then, enlarged about its centre.
static Node *lower_landmarks_to_transform(LiteCall *call) {
  static const char *const scale_keys[] = {"scale_x", "scale_y"}, *const size_keys[] = {"output_width",
                                                                                        "output_height"};
  Graph *graph = call->graph;
  double wanted, scale, size;
  TRY_OR_NULL(check_version(call));
  TRY_OR_NULL(lite_check_rank(call->in[0], 3));
  TRY_OR_NULL(lite_custom_number(call, "target_rotation_radians", &wanted));
  Node *line =
      op_subtract(graph, landmark_named(call, "right_rotation_idx"), landmark_named(call, "left_rotation_idx"));
  Node *angle = op_subtract(graph, op_real(graph, wanted),
                            op_binary(graph, MAP_ATAN2, op_index(graph, line, 2, Y), op_index(graph, line, 2, X)));
  Node *cosine = op_unary(graph, MAP_COS, angle), *sine = op_unary(graph, MAP_SIN, angle);
  Node *subset = region_landmarks(call), *points[] = {op_index(graph, subset, 2, X), op_index(graph, subset, 2, Y)};
  turn(graph, cosine, sine, points);
  // The columns of the transform: a step along x, a step along y, and the region's corner.
  Node *zero = op_scale(graph, cosine, 0), *columns[3][2] = {{zero, zero}, {zero, zero}};
  for (int axis = X; axis <= Y; axis++) {
    TRY_OR_NULL(lite_custom_number(call, scale_keys[axis], &scale));
    TRY_OR_NULL(lite_custom_number(call, size_keys[axis], &size));
    Node *low = op_reduce_axis(graph, REDUCE_MIN, points[axis], 1, true),
         *high = op_reduce_axis(graph, REDUCE_MAX, points[axis], 1, true), *extent = op_subtract(graph, high, low);
    columns[axis][axis] = op_scale(graph, extent, scale / size);
    columns[2][axis] = op_add(graph, low, op_scale(graph, extent, (1 - scale) / 2));
  }
  for (int i = 0; i < 3; i++) turn(graph, cosine, op_unary(graph, MAP_NEGATE, sine), columns[i]);
  Node *one = op_offset(graph, zero, 1);
  // clang-format off
  Node *entries[] = {columns[X][X], columns[Y][X], zero, columns[2][X],
                     columns[X][Y], columns[Y][Y], zero, columns[2][Y],
                     zero,          zero,          one,  zero,
                     zero,          zero,          zero, one};
  // clang-format on
  return op_reshape(graph, op_concat(graph, entries, COUNT_OF(entries), 1), SHAPE(-1, SIDE, SIDE));
}

const LiteOp lite_warp_ops[] = {
    {"Landmarks2TransformMatrix", 1, lower_landmarks_to_transform},
    {"TransformLandmarks", 2, lower_transform_landmarks},
    {"TransformTensorBilinear", 2, lower_transform_tensor},
    {"Resampler", 2, lower_resampler},
    {0},
};
