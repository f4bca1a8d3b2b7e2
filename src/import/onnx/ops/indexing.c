// Gathers and scatters. Every index may count from the end, and one that is out of range fails the run.
#include "import/onnx/ops/lowering.h"
#include "ops/transformer.h"

// A single known index is a slice, which later passes can see through.
static Node *lower_gather(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *indices = call->in[1];
  int axis;
  TRY_OR_NULL(onnx_axis(call, 0, x->shape.rank, &axis));
  if (!node_is_known(indices) || node_elements(indices) != 1 || indices->shape.rank > 1 || call->scope->only_if)
    return onnx_look_up(call, x, indices, axis);
  Subscript subscripts[MAX_RANK] = {{0}};
  subscripts[axis].kind = SUBSCRIPT_INDEX;
  TRY_OR_NULL(known_sizes(graph, indices, &subscripts[axis].start, 1, &(int){0}));
  x = op_subscript(graph, x, subscripts, x->shape.rank);
  return indices->shape.rank ? op_expand_dims(graph, x, axis) : x;
}

static Node *from_start(OnnxCall *call, int *axis) {
  Size size;
  TRY_OR_NULL(onnx_axis(call, 0, call->in[0]->shape.rank, axis));
  TRY_OR_NULL(axis_size(call->in[0], *axis, &size));
  return op_from_start(call->graph, call->in[1], size);
}

static Node *lower_gather_elements(OnnxCall *call) {
  int axis;
  Node *indices = from_start(call, &axis);
  return indices ? op_take_along(call->graph, call->in[0], indices, axis, call->scope->only_if) : NULL;
}

// The coordinates of the second input are for the axes of the first from `first` on.
static Node *checked_coordinates(const OnnxCall *call, int first, int *depth) {
  Graph *graph = call->graph;
  const Node *x = call->in[0];
  int64_t count;
  Dim sizes[MAX_RANK] = {{0}};
  TRY_OR_NULL(fixed_axis_size(call->in[1], -1, &count));
  if (first < 0 || first + count > x->shape.rank)
    return fail_null(KILN_ERROR_SHAPE, "indices of shape %s do not fit %s", shape_text(&call->in[1]->shape).text,
                     shape_text(&x->shape).text);
  *depth = (int)count;
  for (int i = 0; i < *depth; i++) TRY_OR_NULL(axis_size(x, first + i, &sizes[i].size));
  Node *ends = op_sizes(graph, sizes, *depth), *indices = op_as_indices(graph, call->in[1]);
  indices = op_select(graph, op_compare(graph, indices, MAP_LESS, 0), op_add(graph, indices, ends), indices);
  return op_checked_indices(graph, indices, 0, ends, call->scope->only_if);
}

static Node *lower_gather_nd(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  const int first = (int)attr_int(call, "batch_dims", 0);
  int depth;
  Node *coordinates = checked_coordinates(call, first, &depth);
  if (!coordinates) return NULL;
  Dim strides[MAX_RANK] = {{0}};
  for (int i = 0; i < depth; i++) strides[i] = shape_count(graph->sizes, &x->shape, first + i + 1, first + depth);
  Node *rows =
      op_reduce_axis(graph, REDUCE_SUM, op_multiply(graph, coordinates, op_sizes(graph, strides, depth)), -1, false);
  return op_gather(graph, op_merge_axes(graph, x, first, first + depth), rows, first, first);
}

// A mean counts the operand's own element too, and that of integers rounds down.
static Node *scatter(OnnxCall *call, Node *coordinates) {
  static const char *const names[] = {"none", "add", "mul", "max", "min", "mean", NULL};
  static const MapFunction functions[] = {MAP_COPY, MAP_ADD, MAP_MULTIPLY, MAP_MAXIMUM, MAP_MINIMUM};
  Graph *graph = call->graph;
  Node *x = call->in[0], *updates = call->in[2];
  int reduction;
  TRY_OR_NULL(attr_choice(call, "reduction", names, &reduction));
  if (reduction < (int)COUNT_OF(functions)) return op_scatter_nd(graph, x, coordinates, updates, functions[reduction]);
  const kiln_type wide = node_is_real(x) ? KILN_FLOAT64 : KILN_INT64;
  Node *sums = op_scatter_nd(graph, op_cast(graph, x, wide), coordinates, updates, MAP_ADD);
  Node *counts = op_scatter_nd(graph, op_full(graph, wide, x->shape, 1), coordinates,
                               op_full(graph, wide, updates->shape, 1), MAP_ADD);
  return op_cast(graph, op_binary(graph, node_is_real(x) ? MAP_DIVIDE : MAP_FLOOR_DIVIDE, sums, counts), x->type);
}

static Node *lower_scatter_nd(OnnxCall *call) { return scatter(call, checked_coordinates(call, 0, &(int){0})); }

static Node *lower_scatter_elements(OnnxCall *call) {
  int axis;
  Node *x = call->in[0], *indices = from_start(call, &axis);
  TRY_OR_NULL(require_rank(indices, x->shape.rank, x->shape.rank));
  return scatter(call, op_checked_coordinates(call->graph, x, op_coordinates_along(call->graph, indices, axis),
                                              call->scope->only_if));
}

static Node *lower_cache_update(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *cache = call->in[0], *update = call->in[1];
  int axis, wraps;
  Size room, steps;
  TRY_OR_NULL(onnx_axis(call, -2, cache->shape.rank, &axis));
  TRY_OR_NULL(attr_choice(call, "mode", (const char *const[]){"linear", "circular", NULL}, &wraps));
  TRY_OR_NULL(axis_size(cache, axis, &room));
  TRY_OR_NULL(axis_size(update, axis, &steps));
  if (axis == 0) return fail_null(KILN_ERROR_SHAPE, "its sequence is on the axis of its batch");
  Node *first = call->in[2]
                    ? call->in[2]
                    : op_full(graph, KILN_INT32, (Shape){1, cache->shape.batched & 1, {cache->shape.dims[0]}}, 0);
  Node *end = op_size(graph, size_add(graph->sizes, size_subtract(graph->sizes, room, steps), 1));
  if (!wraps) first = op_checked_indices(graph, first, 0, end, call->scope->only_if);
  return op_write_cache(graph, cache, update, first, axis);
}

const OnnxOp onnx_indexing_ops[] = {{"Gather", 7, 2, 2, lower_gather, "axis"},
                                    {"GatherElements", 11, 2, 2, lower_gather_elements, "axis"},
                                    {"GatherND", 11, 2, 2, lower_gather_nd, "batch_dims"},
                                    {"Scatter", 9, 3, 3, lower_scatter_elements, "axis"},
                                    {"ScatterElements", 11, 3, 3, lower_scatter_elements, "axis reduction"},
                                    {"ScatterND", 11, 3, 3, lower_scatter_nd, "reduction"},
                                    {"TensorScatter", 24, 2, 3, lower_cache_update, "axis mode"},
                                    {0}};
