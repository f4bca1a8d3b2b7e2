// The data movement whose operands or options are not those of a TensorFlow op.
#include "import/tflite/op_table.h"
#include "ops/checked.h"

// The shape is its second input if that is a vector, and else an option. Old files write a scalar's shape as [0].
static Node *lower_reshape(LiteCall *call) {
  enum { NEW_SHAPE };
  if (call->in[1] && call->in[1]->shape.rank == 1) return lite_lower_as(call, "Reshape", NULL);
  const FlatVector sizes = flat_numbers(call->options, NEW_SHAPE, KILN_INT32);
  if (sizes.count > MAX_RANK) return fail_null(KILN_ERROR_LIMIT, "its result is over the limit of %d axes", MAX_RANK);
  Shape shape = SCALAR_SHAPE;
  if (sizes.count != 1 || flat_integer_at(sizes, 0) != 0)
    TRY_OR_NULL(
        known_shape(call->graph, op_constant(call->graph, KILN_INT32, SHAPE((Size)sizes.count), sizes.data), &shape));
  return op_reshape(call->graph, call->in[0], shape);
}

static Node *lower_concatenation(LiteCall *call) {
  enum { AXIS };
  for (int i = 0; i < call->count; i++)
    if (!call->in[i]) return fail_null(KILN_ERROR_FORMAT, "it lacks its input number %d", i);
  if (call->in[0]->shape.rank == 0) return op_stack(call->graph, call->in, call->count, 0);
  return op_concat(call->graph, call->in, call->count, flat_integer(call->options, AXIS, KILN_INT32, 0));
}

static Node *lower_gather(LiteCall *call) {
  enum { AXIS, BATCH_AXES };
  const int64_t paired = flat_integer(call->options, BATCH_AXES, KILN_INT32, 0);
  return op_look_up(call->graph, call->in[0], call->in[1], flat_integer(call->options, AXIS, KILN_INT32, 0),
                    paired < 0 ? paired + call->in[1]->shape.rank : paired, NULL);
}

static Node *lower_embedding_lookup(LiteCall *call) {
  return op_look_up(call->graph, call->in[1], call->in[0], 0, 0, NULL);
}

// With the last option, the ends are counted from the starts.
static Node *lower_strided_slice(LiteCall *call) {
  enum { ENDS_ARE_OFFSETS = 5 };
  static const LiteAttribute masks[] = {{"begin_mask", 0},    {"end_mask", 1},         {"ellipsis_mask", 2},
                                        {"new_axis_mask", 3}, {"shrink_axis_mask", 4}, {0}};
  if (flat_flag(call->options, ENDS_ARE_OFFSETS, false) &&
      !(call->in[2] = op_add(call->graph, call->in[1], call->in[2])))
    return NULL;
  return lite_lower_as(call, "StridedSlice", masks);
}

// Puts `update` into x along one axis, where it starts at `start`. It has the sizes of x along the other axes.
static Node *splice(Graph *graph, Node *x, Node *update, int axis, Node *start) {
  const Size size = x->shape.dims[axis], count = update->shape.dims[axis];
  int64_t first;
  if (node_is_constant(start) && !size_is_free(size) && !size_is_free(count)) {
    TRY_OR_NULL(known_integers(start, &first, 1, &(int){0}));
    Node *parts[] = {op_slice(graph, x, axis, 0, first), update,
                     op_slice(graph, x, axis, first + count, size - first - count)};
    return op_concat(graph, parts, COUNT_OF(parts), axis);
  }
  Node *sources = op_subtract(graph, op_iota(graph, size), start);
  Node *is_new = op_binary(graph, MAP_MINIMUM, op_not(graph, op_compare(graph, sources, MAP_LESS, 0)),
                           op_binary(graph, MAP_LESS, sources, op_size(graph, count)));
  return op_select(graph, op_append_axes(graph, is_new, x->shape.rank - axis),
                   op_gather(graph, update, sources, axis, 0), x);
}

// Axis by axis, the update is put into the slab of x that it lies in. Each start is clamped so that the update fits.
static Node *update_from(const LiteCall *call, Node *x, int axis) {
  Graph *graph = call->graph;
  Node *update = call->in[1];
  if (!x || axis == x->shape.rank) return x ? update : NULL;
  const Size size = x->shape.dims[axis], count = update->shape.dims[axis];
  if (dim_equal(shape_dim(&x->shape, axis), shape_dim(&update->shape, axis))) return update_from(call, x, axis + 1);
  if (shape_is_batched(&x->shape, axis) || shape_is_batched(&update->shape, axis))
    TRY_OR_NULL(fail_needs_fixed_batch("updating a part of the batch"));
  const Size room = size_subtract(graph->sizes, size, count);
  if (!size_require_at_least(graph->sizes, room, 0)) return fail_null(KILN_ERROR_SHAPE, "its update does not fit");
  Node *start = op_as_indices(graph, op_index(graph, call->in[2], 0, axis));
  start = op_clip(graph, start, op_scalar(graph, KILN_INT32, 0), op_size(graph, room));
  Node *slab = update_from(call, op_gather(graph, x, op_add(graph, op_iota(graph, count), start), axis, 0), axis + 1);
  return slab ? splice(graph, x, slab, axis, start) : NULL;
}

static Node *lower_dynamic_update_slice(LiteCall *call) {
  TRY_OR_NULL(lite_check_rank(call->in[1], call->in[0]->shape.rank));
  TRY_OR_NULL(lite_check_rank(call->in[2], 1));
  return update_from(call, call->in[0], 0);
}

const LiteOp lite_movement_ops[] = {
    {"RESHAPE", 1, lower_reshape, LITE_MOVES(0)},
    {"CONCATENATION", 1, lower_concatenation, LITE_FUSES(1)},
    {"GATHER", 2, lower_gather, LITE_MOVES(0)},
    {"EMBEDDING_LOOKUP", 2, lower_embedding_lookup},
    {"STRIDED_SLICE", 4, lower_strided_slice, LITE_MOVES(0)},
    {"DYNAMIC_UPDATE_SLICE", 3, lower_dynamic_update_slice},
    {0},
};
