// Checks on axes, and gathers whose indices run along one axis.
#include "ops/axes.h"

#include "ops/arithmetic.h"
#include "ops/checked.h"

kiln_status require_rank(const Node *x, int least, int most) {
  if (!x) return error_status();
  if (x->shape.rank >= least && x->shape.rank <= most) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "an operand is %s, where %s%d axes are needed", shape_text(&x->shape).text,
              least == most           ? ""
              : x->shape.rank < least ? "at least "
                                      : "at most ",
              x->shape.rank < least ? least : most);
}

kiln_status axis_size(const Node *x, int64_t axis, Size *size) {
  if (!x) return error_status();
  int resolved;
  TRY(resolve_axis(axis, x->shape.rank, &resolved));
  if (shape_is_batched(&x->shape, resolved)) return fail_needs_fixed_batch("working along the batch");
  *size = x->shape.dims[resolved];
  return KILN_OK;
}

kiln_status fixed_axis_size(const Node *x, int64_t axis, int64_t *size) {
  TRY(axis_size(x, axis, size));
  return size_is_free(*size) ? fail_needs_fixed_size("the axis that it works along") : KILN_OK;
}

kiln_status known_unbatched_sizes(Graph *graph, const Node *node, int count, Size *sizes) {
  Dim dims[2 * MAX_RANK];
  int given;
  TRY(known_sizes(graph, node, dims, (int)COUNT_OF(dims), &given));
  if (given != count) return fail(KILN_ERROR_SHAPE, "a setting has %d numbers, where %d are expected", given, count);
  for (int i = 0; i < count; i++) {
    if (dims[i].batched) return fail_needs_fixed_batch("a setting that depends on the batch size");
    sizes[i] = dims[i].size;
  }
  return KILN_OK;
}

Node *op_split_axis(Graph *graph, Node *x, int axis, int64_t size, bool size_is_outer) {
  x = op_expand_dims(graph, x, axis);
  if (!x) return NULL;
  if (size < 1 && !size_is_free(size))
    return fail_null(KILN_ERROR_SHAPE, "an axis cannot be split by %lld", (long long)size);
  Shape shape = x->shape;
  const Size rest = size_floor_divide(graph->sizes, shape.dims[axis + 1], size);
  shape.dims[axis] = size_is_outer ? size : rest;
  shape.dims[axis + 1] = size_is_outer ? rest : size;
  return op_reshape(graph, x, shape);
}

Node *op_positions(Graph *graph, const Node *x, int64_t axis) {
  Size size;
  TRY_OR_NULL(axis_size(x, axis, &size));
  return op_append_axes(graph, op_iota(graph, size), (int)(axis < 0 ? -axis : x->shape.rank - axis));
}

Node *op_take_along(Graph *graph, Node *x, Node *indices, int64_t axis, Node *only_if) {
  int at;
  if (!x || require_rank(indices, x->shape.rank, x->shape.rank) != KILN_OK) return NULL;
  TRY_OR_NULL(resolve_axis(axis, x->shape.rank, &at));
  for (int other = 0; x && other < x->shape.rank; other++)
    if (other != at && !dim_equal(shape_dim(&x->shape, other), shape_dim(&indices->shape, other)))
      x = op_slice(graph, x, other, 0, indices->shape.dims[other]);
  Node *taken = op_look_up(graph, op_move_axis(graph, x, at, -1), op_move_axis(graph, indices, at, -1), -1,
                           indices->shape.rank - 1, only_if);
  return op_move_axis(graph, taken, -1, at);
}

Node *op_coordinates_along(Graph *graph, Node *indices, int axis) {
  Node *coordinates[MAX_RANK] = {NULL};
  if (!(indices = op_as_indices(graph, indices))) return NULL;
  for (int i = 0; i < indices->shape.rank; i++)
    coordinates[i] = i == axis ? indices : op_broadcast(graph, op_positions(graph, indices, i), indices->shape);
  return op_stack(graph, coordinates, indices->shape.rank, -1);
}

Node *op_reverse_sequences(Graph *graph, Node *x, Node *lengths, int batch_axis, int time_axis) {
  int order[MAX_RANK] = {0}, inverse[MAX_RANK] = {0};
  Size steps;
  TRY_OR_NULL(axis_size(x, time_axis, &steps));
  if (batch_axis == time_axis) return fail_null(KILN_ERROR_FORMAT, "its batch and its sequence are on the same axis");
  for (int axis = 0, next = 2; axis < x->shape.rank; axis++) {
    inverse[axis] = axis == batch_axis ? 0 : axis == time_axis ? 1 : next++;
    order[inverse[axis]] = axis;
  }
  lengths = op_expand_dims(graph, lengths, 1);
  Node *positions = op_iota(graph, steps);
  Node *mirrored = op_subtract(graph, op_subtract(graph, lengths, op_scalar(graph, KILN_INT32, 1)), positions);
  Node *sources = op_select(graph, op_binary(graph, MAP_LESS, positions, lengths), mirrored, positions);
  return op_transpose(graph, op_gather(graph, op_transpose(graph, x, order), sources, 1, 1), inverse);
}

// Every window is gathered at the greatest width. A maximum repeats its last element, and a mean takes zeros from
// outside the axis.
Node *op_adaptive_pool(Graph *graph, Reduction reduction, Node *x, int axis, int64_t count) {
  int64_t size;
  TRY_OR_NULL(fixed_axis_size(x, axis, &size));
  if (size % count == 0)
    return op_reduce_axis(graph, reduction, op_split_axis(graph, x, axis, count, true), axis + 1, false);
  Node *length = op_scalar(graph, KILN_INT64, (double)size), *windows = op_scalar(graph, KILN_INT64, (double)count),
       *one = op_scalar(graph, KILN_INT64, 1);
  Node *scaled = op_multiply(graph, op_expand_dims(graph, op_iota(graph, count), 1), length);
  Node *first = op_binary(graph, MAP_FLOOR_DIVIDE, scaled, windows);
  Node *last = op_binary(graph, MAP_FLOOR_DIVIDE, op_subtract(graph, op_add(graph, scaled, length), one), windows);
  Node *taps = op_add(graph, first, op_iota(graph, size / count + 2));
  taps = op_select(graph, op_binary(graph, MAP_LESS_EQUAL, taps, last), taps, reduction == REDUCE_MAX ? last : length);
  Node *gathered = op_gather(graph, x, taps, axis, 0);
  if (reduction == REDUCE_MAX) return op_reduce_axis(graph, REDUCE_MAX, gathered, axis + 1, false);
  Node *widths = op_squeeze(graph, op_add(graph, op_subtract(graph, last, first), one), 1);
  return op_divide(graph, op_reduce_axis(graph, REDUCE_SUM, gathered, axis + 1, false),
                   op_append_axes(graph, op_cast(graph, widths, x->type), x->shape.rank - axis));
}
