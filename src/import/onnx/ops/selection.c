// The ops whose results have a size that depends on the data.
#include "base/limits.h"
#include "import/onnx/ops/lowering.h"
#include "ops/suppression.h"

static Node *flattened(Graph *graph, Node *x) { return x ? op_merge_axes(graph, x, 0, x->shape.rank) : NULL; }

static Node *lower_nonzero(OnnxCall *call) {
  return op_cast(call->graph, op_move_axis(call->graph, op_nonzero(call->graph, call->in[0]), 0, 1), KILN_INT64);
}

// The condition may be shorter than the axis.
static Node *lower_compress(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = attr_exists(call, "axis") ? call->in[0] : flattened(graph, call->in[0]);
  return op_look_up(graph, x, op_flat_nonzero(graph, call->in[1]), attr_int(call, "axis", 0), 0, call->scope->only_if);
}

// Gives each slice along the first axis a number, such that the numbers are in the slices' lexicographic order.
static Node *rank_slices(Graph *graph, Node *x) {
  int64_t columns;
  x = x ? op_merge_axes(graph, x, 1, x->shape.rank) : NULL;
  TRY_OR_NULL(fixed_axis_size(x, 1, &columns));
  if (columns > LIMIT_UNROLLED_STEPS)
    return fail_null(KILN_ERROR_LIMIT, "its slices are over the limit of %d elements", LIMIT_UNROLLED_STEPS);
  Node *ranks = op_full(graph, KILN_INT64, SHAPE(x->shape.dims[0]), 0), *count = op_size(graph, x->shape.dims[0]);
  for (int64_t column = 0; column < columns; column++) {
    Unique own, both;
    TRY_OR_NULL(op_unique(graph, op_index(graph, x, 1, column), true, &own));
    TRY_OR_NULL(op_unique(graph, op_add(graph, op_multiply(graph, ranks, count), own.inverse), true, &both));
    ranks = op_cast(graph, both.inverse, KILN_INT64);
  }
  return ranks;
}

static Node *lower_unique(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = attr_exists(call, "axis") ? call->in[0] : flattened(graph, call->in[0]);
  const int64_t axis = attr_int(call, "axis", 0);
  Unique unique;
  if (!x) return NULL;
  Node *keys = x->shape.rank == 1 ? x : rank_slices(graph, op_move_axis(graph, x, axis, 0));
  TRY_OR_NULL(op_unique(graph, keys, attr_int(call, "sorted", 1), &unique));
  Node *const others[] = {unique.firsts, unique.inverse, unique.occurrences};
  for (int i = 0; i < 3; i++) TRY_OR_NULL(onnx_give(call, 1 + i, op_cast(graph, others[i], KILN_INT64)));
  return op_gather(graph, x, unique.firsts, axis, 0);
}

// The result has a row of image, class and box for each box that is kept.
static Node *lower_suppression(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *boxes = attr_int(call, "center_point_box", 0) ? op_box_corners(graph, call->in[0]) : call->in[0], *settings[3];
  for (int i = 0; i < 3; i++) settings[i] = call->in[2 + i] && node_elements(call->in[2 + i]) ? call->in[2 + i] : NULL;
  const Suppression suppression = {op_expand_dims(graph, boxes, 1), call->in[1],
                                   settings[0] ? settings[0] : op_size(graph, 0),
                                   settings[1] ? settings[1] : op_real(graph, 0), settings[2]};
  Selected selected;
  TRY_OR_NULL(op_suppress(graph, &suppression, &selected));
  Node *rows = op_coordinates_along(graph, selected.boxes, 2);
  return op_cast(graph, op_boolean_mask(graph, rows, op_compare(graph, selected.boxes, MAP_NOT_EQUAL, -1), 0),
                 KILN_INT64);
}

const OnnxOp onnx_selection_ops[] = {{"NonZero", 9, 1, 1, lower_nonzero},
                                     {"Compress", 9, 2, 2, lower_compress, "axis"},
                                     {"Unique", 11, 1, 1, lower_unique, "axis sorted"},
                                     {"NonMaxSuppression", 10, 2, 5, lower_suppression, "center_point_box"},
                                     {0}};
