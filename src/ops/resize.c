// Resizing. Nearest and bilinear are an op; every other filter gathers a few rows and then a few columns, and weighs
// them by TensorFlow's rules. A product with a whole matrix of weights would carry one NaN to every pixel.
#include "graph/taps.h"
#include "ops/arithmetic.h"
#include "ops/budget.h"
#include "ops/shared.h"

static kiln_status check_resize(SizeTable *sizes, const Node *x, Size height, Size width) {
  if (!x) return error_status();
  const Size extents[] = {x->shape.dims[1], x->shape.dims[2], height, width};
  bool fits = x->shape.rank == 4;
  for (size_t i = 0; i < COUNT_OF(extents); i++) fits &= size_require_at_least(sizes, extents[i], 1);
  if (fits) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "%s cannot be resized to %sx%s", shape_text_in(sizes, &x->shape).text,
              size_text(sizes, height).text, size_text(sizes, width).text);
}

// A constant, unless a size is free.
static Node *taps_of(Graph *graph, TapsAttributes how, Size to, Size room) {
  const Node taps = {OP_TAPS, how.gives_weights ? KILN_FLOAT32 : KILN_INT32, SHAPE(to, room), .as.taps = how};
  if (size_is_free(how.from) || size_is_free(to)) return graph_add(graph, &taps);
  void *data;
  Node *constant = budget_add_constant(graph, taps.type, &taps.shape, &data);
  return constant && taps_fill(&taps, data) == KILN_OK ? constant : NULL;
}

// For the types that the op does not take.
static Node *gather_nearest(Graph *graph, Node *x, int axis, Size to, Corners corners) {
  if (!x) return NULL;
  Node *pixels = taps_of(graph, (TapsAttributes){FILTER_NEAREST, corners, .from = (int32_t)x->shape.dims[axis]}, to, 1);
  return op_gather(graph, x, op_squeeze(graph, pixels, 1), axis, 0);
}

Node *op_resize(Graph *graph, Node *x, int64_t height, int64_t width, ResizeAttributes attributes) {
  if (check_resize(graph->sizes, x, height, width) != KILN_OK) return NULL;
  if (attributes.interpolation == RESIZE_NEAREST && exceeds_float32(x))
    return gather_nearest(graph, gather_nearest(graph, x, 1, height, attributes.corners), 2, width, attributes.corners);
  const kiln_type type = attributes.interpolation == RESIZE_NEAREST && !node_is_real(x) ? x->type : KILN_FLOAT32;
  Shape shape = x->shape;
  shape.dims[1] = height;
  shape.dims[2] = width;
  if (shape_equal(&shape, &x->shape)) return op_cast(graph, x, type);
  x = op_cast(graph, x, KILN_FLOAT32);
  return op_cast(
      graph,
      op_node(graph, &(Node){OP_RESIZE, .shape = shape, .as.resize = attributes, .inputs = &x, .input_count = 1}),
      type);
}

// `axis` is 1 for the rows and 2 for the columns.
static Node *resample_axis(Graph *graph, Node *x, int axis, Size to, TapsAttributes how) {
  if (!x) return NULL;
  how.from = (int32_t)x->shape.dims[axis];
  const bool is_fixed = !size_is_free(how.from) && !size_is_free(to);
  if (is_fixed && budget_spend(graph, (double)to + how.from) != KILN_OK) return NULL;
  const Size room = taps_room(graph->sizes, &how, to);
  Node *pixels = taps_of(graph, how, to, room);
  how.gives_weights = true;
  Node *weights = pixels ? op_append_axes(graph, taps_of(graph, how, to, room), 5 - axis) : NULL;
  return op_reduce(graph, REDUCE_SUM, op_multiply(graph, op_gather(graph, x, pixels, axis, 0), weights), 2u << axis,
                   false);
}

Node *op_resample(Graph *graph, Node *x, int64_t height, int64_t width, Filter filter, Corners corners,
                  bool antialias) {
  if (check_resize(graph->sizes, x, height, width) != KILN_OK) return NULL;
  if (filter == FILTER_TRIANGLE && !antialias)
    return op_resize(graph, x, height, width, (ResizeAttributes){RESIZE_LINEAR, corners});
  const TapsAttributes how = {filter, corners, antialias};
  return resample_axis(graph, resample_axis(graph, op_cast(graph, x, KILN_FLOAT32), 1, height, how), 2, width, how);
}
