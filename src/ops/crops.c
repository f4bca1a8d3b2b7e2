// Crops by gathering the pixels that each result needs, so that the work does not grow with the image.
#include "ops/crops.h"

#include "ops/arithmetic.h"

// Where the results lie along axis 1 or 2, as [count, height, 1] or [count, 1, width].
typedef struct Places {
  Node *low, *high;  // int32: the pixels on either side
  Node *weight;      // of the second, with an axis for the channels
  Node *is_inside;
} Places;

// Rounding decides whether a box's edge lies inside the image, so these are TensorFlow's own steps.
static Places places_along(Graph *graph, const Node *x, const Crops *crops, int axis) {
  const Size count = axis == 1 ? crops->height : crops->width;
  Node *last = op_cast(graph, op_size(graph, size_subtract(graph->sizes, x->shape.dims[axis], 1)), KILN_FLOAT32);
  Node *start = op_slice(graph, crops->boxes, 1, axis - 1, 1), *end = op_slice(graph, crops->boxes, 1, axis + 1, 1);
  Node *places = op_multiply(graph, op_scale(graph, op_add(graph, start, end), 0.5), last);
  if (count != 1) {
    Node *gaps = op_cast(graph, op_size(graph, size_subtract(graph->sizes, count, 1)), KILN_FLOAT32);
    Node *step = op_divide(graph, op_multiply(graph, op_subtract(graph, end, start), last), gaps);
    Node *spread = op_add(graph, op_multiply(graph, start, last), op_multiply(graph, op_iota(graph, count), step));
    places = size_is_free(count) ? op_select(graph, gaps, spread, places) : spread;
  }
  places = op_expand_dims(graph, places, 3 - axis);
  Node *inside = op_clip(graph, places, op_real(graph, 0), last), *low = op_unary(graph, MAP_FLOOR, inside);
  Places result = {.weight = op_expand_dims(graph, op_subtract(graph, inside, low), -1),
                   .is_inside = op_binary(graph, MAP_EQUAL, places, inside)};
  if (crops->interpolation == RESIZE_NEAREST) low = op_unary(graph, MAP_FLOOR, op_offset(graph, inside, 0.5));
  result.low = op_as_indices(graph, low);
  result.high = op_as_indices(graph, op_unary(graph, MAP_CEIL, inside));
  return result;
}

static Node *blend(Graph *graph, Node *low, Node *high, Node *weight) {
  return op_add(graph, low, op_multiply(graph, op_subtract(graph, high, low), weight));
}

static Node *pixels_at(Graph *graph, Node *pixels, Node *row_starts, Node *columns) {
  return op_cast(graph, op_gather(graph, pixels, op_add(graph, row_starts, columns), 0, 0), KILN_FLOAT32);
}

static Node *sample_row(Graph *graph, Node *x, const Crops *crops, Node *rows, const Places *columns) {
  Node *pixels = op_merge_axes(graph, x, 0, 3);
  Node *first_rows = op_multiply(graph, op_append_axes(graph, crops->images, 3), op_size(graph, x->shape.dims[1]));
  Node *starts = op_multiply(graph, op_add(graph, first_rows, rows), op_size(graph, x->shape.dims[2]));
  Node *left = pixels_at(graph, pixels, starts, columns->low);
  if (crops->interpolation == RESIZE_NEAREST) return left;
  return blend(graph, left, pixels_at(graph, pixels, starts, columns->high), columns->weight);
}

Node *op_crop_and_resize(Graph *graph, Node *x, const Crops *crops) {
  if (!x || !crops->boxes || !crops->images) return NULL;
  if (x->shape.rank != 4 || crops->boxes->shape.rank != 2 || crops->images->shape.rank != 1 ||
      !size_require_equal(graph->sizes, crops->boxes->shape.dims[1], 4))
    return fail_null(KILN_ERROR_SHAPE, "boxes of shape %s cannot be cropped from %s",
                     shape_text(&crops->boxes->shape).text, shape_text(&x->shape).text);
  const Places rows = places_along(graph, x, crops, 1), columns = places_along(graph, x, crops, 2);
  Node *result = sample_row(graph, x, crops, rows.low, &columns);
  if (crops->interpolation == RESIZE_LINEAR)
    result = blend(graph, result, sample_row(graph, x, crops, rows.high, &columns), rows.weight);
  Node *is_inside = op_expand_dims(graph, op_binary(graph, MAP_MINIMUM, rows.is_inside, columns.is_inside), -1);
  return op_select(graph, is_inside, result, op_real(graph, crops->outside));
}
