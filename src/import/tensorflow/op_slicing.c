// Slices and gathers. Their positions and their sizes may depend on the data.
#include "import/tensorflow/evaluator.h"
#include "ops/checked.h"
#include "ops/counts.h"

enum { MOST_SUBSCRIPTS = 2 * MAX_RANK };

static bool in_mask(const TfCall *call, const char *mask, int index) {
  return tf_integer(call->node, mask, 0) >> index & 1;
}

static Subscript kind_of_subscript(const TfCall *call, int index) {
  return (Subscript){in_mask(call, "ellipsis_mask", index)      ? SUBSCRIPT_ELLIPSIS
                     : in_mask(call, "new_axis_mask", index)    ? SUBSCRIPT_NEW_AXIS
                     : in_mask(call, "shrink_axis_mask", index) ? SUBSCRIPT_INDEX
                                                                : SUBSCRIPT_RANGE};
}

// `size` is that of the axis.
static kiln_status read_range(const TfCall *call, int index, Size size, Subscript *range) {
  Graph *graph = call->graph;
  TRY(known_integers(op_element(graph, call->in[3], index), &range->step, 1, &(int){0}));
  if (!range->step) return fail(KILN_ERROR_SHAPE, "a slice's stride is zero");
  range->has_start = !in_mask(call, "begin_mask", index);
  range->has_stop = !in_mask(call, "end_mask", index);
  if (range->has_start)
    TRY(computed_slice_bound(graph, op_element(graph, call->in[1], index), size, range->step, &range->start));
  if (range->has_stop)
    TRY(computed_slice_bound(graph, op_element(graph, call->in[2], index), size, range->step, &range->stop));
  return KILN_OK;
}

// An index that depends on the data is gathered at once, which leaves an axis of size 1 for its subscript to drop.
static Node *read_index(const TfCall *call, int index, Node *x, int axis, Subscript *subscript) {
  Graph *graph = call->graph;
  Node *position = op_element(graph, call->in[1], index);
  Size size;
  if (!position) return NULL;
  if (node_is_known(position))
    return known_sizes(graph, position, &subscript->start, 1, &(int){0}) == KILN_OK ? x : NULL;
  TRY_OR_NULL(axis_size(x, axis, &size));
  return tf_look_up(call, x, op_expand_dims(graph, op_from_start(graph, position, size), 0), axis, 0);
}

static bool takes_axis(const Subscript *subscript) {
  return subscript->kind == SUBSCRIPT_RANGE || subscript->kind == SUBSCRIPT_INDEX;
}

static Node *strided_slice_of(const TfCall *call, Node *x) {
  Graph *graph = call->graph;
  const int64_t count = node_elements(call->in[1]);
  if (!x) return NULL;
  if (count > MOST_SUBSCRIPTS)
    return fail_null(KILN_ERROR_SHAPE, "there are too many indices for %s", shape_text(&x->shape).text);
  Subscript subscripts[MOST_SUBSCRIPTS];
  int skipped = x->shape.rank;
  for (int i = 0; i < count; i++) {
    subscripts[i] = kind_of_subscript(call, i);
    skipped -= takes_axis(&subscripts[i]);
  }
  for (int i = 0, axis = 0; x && skipped >= 0 && axis < x->shape.rank && i < count; i++) {
    if (subscripts[i].kind == SUBSCRIPT_RANGE) TRY_OR_NULL(read_range(call, i, x->shape.dims[axis], &subscripts[i]));
    if (subscripts[i].kind == SUBSCRIPT_INDEX) x = read_index(call, i, x, axis, &subscripts[i]);
    axis += subscripts[i].kind == SUBSCRIPT_ELLIPSIS ? skipped : takes_axis(&subscripts[i]);
  }
  return op_subscript(graph, x, subscripts, (int)count);
}

static Node *lower_strided_slice(TfCall *call) { return strided_slice_of(call, call->in[0]); }

// Slicing the elements' own positions tells where the new values go.
static Node *lower_slice_update(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  if (x->shape.batched) TRY_OR_NULL(fail_needs_fixed_batch("assigning to a slice"));
  Node *targets = strided_slice_of(
      call, op_reshape(graph, op_iota(graph, shape_count(graph->sizes, &x->shape, 0, x->shape.rank).size), x->shape));
  if (!targets) return NULL;
  Node *updated = op_scatter_nd(graph, op_merge_axes(graph, x, 0, x->shape.rank), op_expand_dims(graph, targets, -1),
                                op_broadcast(graph, call->in[4], targets->shape), MAP_COPY);
  return op_reshape(graph, updated, x->shape);
}

static Node *slice_axis(const TfCall *call, Node *x, int axis) {
  Graph *graph = call->graph;
  Node *begin = op_element(graph, call->in[1], axis);
  Dim size;
  Size start, length;
  if (!begin) return NULL;
  TRY_OR_NULL(computed_sizes(graph, op_element(graph, call->in[2], axis), &size, 1, &(int){0}));
  if (!node_is_known(begin) && size_is_at_least(graph->sizes, size.size, 0) && !size.batched)
    return tf_look_up(call, x, op_add(graph, op_iota(graph, size.size), begin), axis, 0);
  TRY_OR_NULL(tf_known_sizes(graph, begin, 1, &start));
  if (start == 0 && (size.size == -1 || dim_equal(size, shape_dim(&x->shape, axis)))) return x;
  if (size.batched) TRY_OR_NULL(fail_needs_fixed_batch("slicing by the batch size"));
  TRY_OR_NULL(axis_size(x, axis, &length));
  return op_slice(graph, x, axis, start,
                  size_or_rest(graph->sizes, size.size, size_subtract(graph->sizes, length, start)));
}

static Node *lower_slice(TfCall *call) {
  Node *x = call->in[0];
  for (int axis = 0; x && axis < x->shape.rank; axis++) x = slice_axis(call, x, axis);
  return x;
}

static Node *lower_gather(TfCall *call) {
  int64_t paired = tf_integer(call->node, "batch_dims", 0);
  if (paired < 0) paired += call->in[1]->shape.rank;
  int64_t axis = 0;
  if (call->variant) TRY_OR_NULL(tf_known_integer(call->in[2], &axis));
  return tf_look_up(call, call->in[0], call->in[1], axis == 0 ? paired : axis, paired);
}

static Node *lower_gather_nd(TfCall *call) {
  return op_gather_nd(call->graph, call->in[0], tf_checked_coordinates(call, call->in[0], call->in[1]));
}

static Node *lower_one_hot(TfCall *call) {
  Graph *graph = call->graph;
  Size depth;
  TRY_OR_NULL(tf_known_sizes(graph, call->in[1], 1, &depth));
  Node *is_hot = op_move_axis(graph, op_one_hot(graph, call->in[0], depth), -1, tf_integer(call->node, "axis", -1));
  return op_select(graph, is_hot, call->in[2], call->in[3]);
}

const TfOp tf_slicing_ops[] = {
    {"StridedSlice", 4, lower_strided_slice},
    {"TensorStridedSliceUpdate", 5, lower_slice_update},
    {"Slice", 3, lower_slice},
    {"Gather", 2, lower_gather},
    {"GatherV2", 3, lower_gather, true},
    {"ResourceGather", 2, lower_gather, TF_LAZY(tf_step_gather_variable)},
    {"GatherNd", 2, lower_gather_nd},
    {"ResourceGatherNd", 2, lower_gather_nd, TF_LAZY(tf_step_gather_variable)},
    {"OneHot", 4, lower_one_hot},
    {0},
};
