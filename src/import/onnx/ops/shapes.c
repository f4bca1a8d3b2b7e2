// The ops that give a tensor's elements another shape or order.
#include "import/onnx/ops/lowering.h"

// A size of 0 stands for the operand's own, unless the node allows zeros.
static Node *lower_reshape(OnnxCall *call) {
  Node *x = call->in[0];
  Shape shape;
  TRY_OR_NULL(computed_shape(call->graph, call->in[1], &shape));
  for (int axis = 0; axis < shape.rank && axis < x->shape.rank; axis++)
    if (shape.dims[axis] == 0 && !attr_int(call, "allowzero", 0)) shape_set(&shape, axis, shape_dim(&x->shape, axis));
  return op_reshape(call->graph, x, shape);
}

static Node *lower_flatten(OnnxCall *call) {
  const int rank = call->in[0]->shape.rank;
  int axis = rank;
  if (attr_int(call, "axis", 1) != rank) TRY_OR_NULL(onnx_axis(call, 1, rank, &axis));
  return op_merge_axes(call->graph, op_merge_axes(call->graph, call->in[0], axis, rank), 0, axis);
}

// With no axes the result's rank depends on which sizes are 1, so all of them must be known.
static kiln_status find_unit_axes(SizeTable *sizes, const Shape *shape, uint32_t *axes) {
  for (int axis = 0; axis < shape->rank; axis++) {
    const Dim dim = shape_dim(shape, axis);
    if (size_is_at_least(sizes, dim.size, 2)) continue;
    if (dim.batched) return fail_needs_fixed_batch("squeezing whichever axes are 1");
    if (size_is_free(dim.size)) return fail_needs_fixed_size("squeezing whichever axes are 1");
    *axes |= (uint32_t)(dim.size == 1) << axis;
  }
  return KILN_OK;
}

static Node *lower_squeeze(OnnxCall *call) {
  Node *x = call->in[0];
  uint32_t axes;
  TRY_OR_NULL(onnx_axis_set(call, 1, x->shape.rank, &axes));
  if (!axes) TRY_OR_NULL(find_unit_axes(call->graph->sizes, &x->shape, &axes));
  for (int axis = x->shape.rank - 1; axis >= 0; axis--)
    if (axes >> axis & 1) x = op_squeeze(call->graph, x, axis);
  return x;
}

static Node *lower_unsqueeze(OnnxCall *call) {
  Node *x = call->in[0], *list;
  uint32_t axes;
  TRY_OR_NULL(onnx_setting(call, 1, "axes", &list));
  if (!list) return fail_null(KILN_ERROR_FORMAT, "it has no axes");
  if (node_elements(list) > MAX_RANK - x->shape.rank)
    return fail_null(KILN_ERROR_UNSUPPORTED, "its result is over the limit of %d axes", MAX_RANK);
  const int rank = x->shape.rank + (int)node_elements(list);
  TRY_OR_NULL(onnx_axis_set(call, 1, rank, &axes));
  if (__builtin_popcount(axes) != node_elements(list)) return fail_null(KILN_ERROR_FORMAT, "it names an axis twice");
  for (int axis = 0; axis < rank; axis++)
    if (axes >> axis & 1) x = op_expand_dims(call->graph, x, axis);
  return x;
}

static Node *lower_transpose(OnnxCall *call) {
  const int rank = call->in[0]->shape.rank;
  int64_t given[MAX_RANK];
  int order[MAX_RANK] = {0};
  attr_int_list(call, "perm", rank, 0, given);
  for (int axis = 0; axis < rank; axis++) order[axis] = attr_exists(call, "perm") ? (int)given[axis] : rank - 1 - axis;
  return op_transpose(call->graph, call->in[0], order);
}

// The operand and the shape broadcast against each other.
static Node *lower_expand(OnnxCall *call) {
  const Shape *own = &call->in[0]->shape;
  Shape given, shape = SCALAR_SHAPE;
  TRY_OR_NULL(computed_shape(call->graph, call->in[1], &given));
  for (int from_end = given.rank > own->rank ? given.rank : own->rank; from_end > 0; from_end--) {
    Dim dim = from_end <= given.rank ? shape_dim(&given, given.rank - from_end) : (Dim){1, false};
    if (dim_is_one(dim) && from_end <= own->rank) dim = shape_dim(own, own->rank - from_end);
    shape_append(&shape, dim);
  }
  return op_broadcast(call->graph, call->in[0], shape);
}

static Node *lower_tile(OnnxCall *call) {
  Dim multiples[MAX_RANK];
  int count;
  TRY_OR_NULL(computed_sizes(call->graph, call->in[1], multiples, MAX_RANK, &count));
  TRY_OR_NULL(require_rank(call->in[0], count, count));
  return op_tile(call->graph, call->in[0], multiples);
}

// Exchanges the two factors of the last axis, of which the outer one has that size, or else the inner one.
static Node *swap_factors(Graph *graph, Node *x, int64_t size, bool size_is_outer) {
  return op_merge_axes(graph, op_move_axis(graph, op_split_axis(graph, x, 3, size, size_is_outer), 3, 4), 3, 5);
}

// The mode DCR is TensorFlow's order, and CRD is that of PyTorch's pixel shuffle, in which the channel is outermost.
static Node *lower_blocks(OnnxCall *call) {
  Graph *graph = call->graph;
  const int64_t block = attr_required_int(call, "blocksize");
  int channel_is_outer;
  TRY_OR_NULL(require_rank(call->in[0], 4, 4));
  TRY_OR_NULL(attr_choice(call, "mode", (const char *const[]){"DCR", "CRD", NULL}, &channel_is_outer));
  Node *x = onnx_channels_last(graph, call->in[0]);
  if (call->variant) {
    x = op_depth_to_space(graph, channel_is_outer ? swap_factors(graph, x, block * block, false) : x, block);
  } else {
    x = op_space_to_depth(graph, x, block);
    if (channel_is_outer) x = swap_factors(graph, x, block * block, true);
  }
  return onnx_channels_first(graph, x);
}

const OnnxOp onnx_shape_ops[] = {{"Reshape", 7, 2, 2, lower_reshape, "allowzero"},
                                 {"Flatten", 7, 1, 1, lower_flatten, "axis"},
                                 {"Squeeze", 7, 1, 2, lower_squeeze, "axes"},
                                 {"Unsqueeze", 7, 1, 2, lower_unsqueeze, "axes"},
                                 {"Transpose", 7, 1, 1, lower_transpose, "perm"},
                                 {"Expand", 8, 2, 2, lower_expand},
                                 {"Tile", 7, 2, 2, lower_tile},
                                 {"DepthToSpace", 7, 1, 1, lower_blocks, "blocksize mode", true},
                                 {"SpaceToDepth", 7, 1, 1, lower_blocks, "blocksize mode"},
                                 {0}};
