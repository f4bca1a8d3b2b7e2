// Slicing, gathering and scattering.
#include <stdlib.h>

#include "base/numbers.h"
#include "ops/budget.h"
#include "ops/shared.h"

static Node whole_slice(Node **x) {
  Node slice = {OP_SLICE, .shape = (*x)->shape, .inputs = x, .input_count = 1};
  for (int axis = 0; axis < slice.shape.rank; axis++) slice.as.slice.step[axis] = 1;
  return slice;
}

static int32_t narrow(int64_t value) { return (int32_t)min64(max64(value, -INT32_MAX), INT32_MAX); }

static void set_range(Node *slice, int axis, Size start, int64_t step, Dim count) {
  slice->as.slice.start[axis] = narrow(start);
  slice->as.slice.step[axis] = count.size > 1 || size_is_free(count.size) ? narrow(step) : 1;
  shape_set(&slice->shape, axis, count);
}

// start + index * step
static Size position_at(SizeTable *sizes, Size start, Size index, int64_t step) {
  return size_add(sizes, start, size_multiply(sizes, index, step));
}

// Whether a slice lies inside its input at every size. One that may not is kept, since it is what makes that a rule.
static bool stays_inside(SizeTable *sizes, const Node *slice) {
  for (int axis = 0; axis < slice->shape.rank; axis++) {
    const Size size = slice->inputs[0]->shape.dims[axis], count = slice->shape.dims[axis],
               first = slice->as.slice.start[axis];
    const int64_t step = slice->as.slice.step[axis];
    if (count == size && first == 0 && step == 1) continue;
    const Size last = position_at(sizes, first, size_subtract(sizes, count, 1), step);
    if (!size_is_at_least(sizes, step > 0 ? first : last, 0) ||
        !size_is_at_least(sizes, size_subtract(sizes, size, 1), step > 0 ? last : first))
      return false;
  }
  return true;
}

static bool agree_except_along(const Shape *a, Shape b, int axis) {
  b.dims[axis] = a->dims[axis];
  return shape_equal(a, &b);
}

// A slice of a slice reads the original, and one of a concat reads the part that holds it, if there is one.
static bool read_further_up(SizeTable *sizes, Node *slice) {
  Node *x = slice->inputs[0];
  SliceAttributes *range = &slice->as.slice;
  if (node_is_quantized(x) || x->type == KILN_FLOAT16) return false;
  if (x->op == OP_SLICE) {
    if (!stays_inside(sizes, slice) || !stays_inside(sizes, x)) return false;
    for (int axis = 0; axis < x->shape.rank; axis++)
      set_range(slice, axis, position_at(sizes, x->as.slice.start[axis], range->start[axis], x->as.slice.step[axis]),
                (int64_t)range->step[axis] * x->as.slice.step[axis], shape_dim(&slice->shape, axis));
    slice->inputs[0] = x->inputs[0];
    return true;
  }
  if (x->op != OP_CONCAT) return false;
  const int axis = x->as.concat.axis;
  const Size extent = size_multiply(sizes, size_subtract(sizes, slice->shape.dims[axis], 1), range->step[axis]);
  Size first = range->start[axis];
  for (int i = 0; i < x->input_count; i++) {
    const Size size = x->inputs[i]->shape.dims[axis], last = size_add(sizes, first, extent);
    if (!size_is_at_least(sizes, size_minimum(sizes, first, last), 0) ||
        !agree_except_along(&x->shape, x->inputs[i]->shape, axis))
      break;
    if (size_is_at_least(sizes, size, size_add(sizes, size_maximum(sizes, first, last), 1))) {
      range->start[axis] = (int32_t)first;
      slice->inputs[0] = x->inputs[i];
      return true;
    }
    first = size_subtract(sizes, first, size);
  }
  return false;
}

static Node *add_slice(Graph *graph, Node *slice) {
  if (node_infer(graph->sizes, slice) != KILN_OK) return NULL;
  while (node_elements(slice) > 0 && read_further_up(graph->sizes, slice)) continue;
  bool whole = shape_equal(&slice->shape, &slice->inputs[0]->shape);
  for (int axis = 0; axis < slice->shape.rank; axis++) whole &= slice->as.slice.step[axis] == 1;
  return whole ? slice->inputs[0] : op_node(graph, slice);
}

Node *strided_slice(Graph *graph, Node *x, int axis, int64_t start, int64_t step, int64_t count) {
  if (!x) return NULL;
  Node slice = whole_slice(&x);
  set_range(&slice, axis, start, step, (Dim){count, false});
  return add_slice(graph, &slice);
}

Node *op_slice(Graph *graph, Node *x, int64_t axis, int64_t start, int64_t count) {
  int at;
  return x && resolve_axis(axis, x->shape.rank, &at) == KILN_OK ? strided_slice(graph, x, at, start, 1, count) : NULL;
}

// Python counts a negative index from the end.
static Size from_start(SizeTable *sizes, Size index, Size size) {
  const Size is_negative = size_apply(sizes, SIZE_LESS, KILN_INT64, index, 0, 0);
  return size_apply(sizes, SIZE_SELECT, KILN_INT64, is_negative, size_add(sizes, index, size), index);
}

Node *op_index(Graph *graph, Node *x, int64_t axis, int64_t index) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  return op_squeeze(graph, op_slice(graph, x, at, from_start(graph->sizes, index, x->shape.dims[at]), 1), at);
}

Node *op_reverse(Graph *graph, Node *x, int64_t axis) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  return strided_slice(graph, x, at, size_subtract(graph->sizes, x->shape.dims[at], 1), -1, x->shape.dims[at]);
}

// Python's rule for a bound, where `lowest` is -1 going backwards, and else 0. Files write "to the end" as a huge
// number.
static Size clip_bound(SizeTable *sizes, Size bound, Size size, Size lowest) {
  const Size highest = size_add(sizes, size, lowest);
  if (bound >= INT32_MAX) return highest;
  if (bound == plain_size(INT32_MIN)) return lowest;
  return size_minimum(sizes, size_maximum(sizes, from_start(sizes, bound, size), lowest), highest);
}

static kiln_status apply_subscript(SizeTable *sizes, Node *slice, int axis, const Subscript *subscript) {
  const Dim size = shape_dim(&slice->shape, axis), start = subscript->start, stop = subscript->stop;
  const bool is_index = subscript->kind == SUBSCRIPT_INDEX;
  const int64_t step = subscript->step ? narrow(subscript->step) : 1;
  if (size.batched && !is_index && step == 1 && (!subscript->has_start || start.size == 0) &&
      (!subscript->has_stop || (stop.batched ? size_is_at_least(sizes, stop.size, size.size) : stop.size >= INT32_MAX)))
    return KILN_OK;
  if (size.batched || ((is_index || subscript->has_start) && start.batched) || (subscript->has_stop && stop.batched))
    return fail_needs_fixed_batch("slicing the batch");
  if (is_index) {
    const Size index = from_start(sizes, start.size, size.size);
    if (!size_require_at_least(sizes, index, 0) || !size_require_at_least(sizes, size.size, size_add(sizes, index, 1)))
      return fail(KILN_ERROR_SHAPE, "index %s is outside an axis of size %s", size_text(sizes, start.size).text,
                  size_text(sizes, size.size).text);
    set_range(slice, axis, index, 1, (Dim){1, false});
    return KILN_OK;
  }
  const Size lowest = step < 0 ? -1 : 0, highest = size_add(sizes, size.size, lowest);
  const Size first = subscript->has_start ? clip_bound(sizes, start.size, size.size, lowest)
                     : step < 0           ? highest
                                          : lowest;
  const Size end = subscript->has_stop ? clip_bound(sizes, stop.size, size.size, lowest) : step < 0 ? lowest : highest;
  const Size distance = step < 0 ? size_subtract(sizes, first, end) : size_subtract(sizes, end, first);
  set_range(slice, axis, first, step,
            (Dim){size_maximum(sizes, size_divide_up(sizes, distance, llabs(step)), 0), false});
  return KILN_OK;
}

Node *op_subscript(Graph *graph, Node *x, const Subscript *subscripts, int count) {
  if (!x) return NULL;
  int skipped = x->shape.rank, ellipses = 0, axis = 0;
  for (int i = 0; i < count; i++) {
    skipped -= subscripts[i].kind == SUBSCRIPT_RANGE || subscripts[i].kind == SUBSCRIPT_INDEX;
    ellipses += subscripts[i].kind == SUBSCRIPT_ELLIPSIS;
  }
  if (skipped < 0 || ellipses > 1)
    return fail_null(KILN_ERROR_SHAPE, "there are too many indices for %s", shape_text(&x->shape).text);
  Node slice = whole_slice(&x);
  Shape result = SCALAR_SHAPE;
  for (int i = 0; i < count; i++) {
    if (subscripts[i].kind == SUBSCRIPT_NEW_AXIS) {
      shape_append(&result, (Dim){1, false});
    } else if (subscripts[i].kind == SUBSCRIPT_ELLIPSIS) {
      for (int j = 0; j < skipped; j++) shape_append(&result, shape_dim(&slice.shape, axis++));
    } else {
      if (apply_subscript(graph->sizes, &slice, axis, &subscripts[i]) != KILN_OK) return NULL;
      if (subscripts[i].kind == SUBSCRIPT_RANGE) shape_append(&result, shape_dim(&slice.shape, axis));
      axis++;
    }
  }
  while (axis < slice.shape.rank) shape_append(&result, shape_dim(&slice.shape, axis++));
  return op_reshape(graph, add_slice(graph, &slice), result);
}

Node *op_gather(Graph *graph, Node *x, Node *indices, int64_t axis, int64_t batch_axes) {
  int at;
  indices = op_as_indices(graph, indices);
  if (!x || !indices || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  if (batch_axes < 0) batch_axes += indices->shape.rank;
  if (node_is_constant(indices) && indices->shape.rank == 0 && batch_axes == 0) {
    const int64_t index = (int64_t)constant_at(indices, 0);
    if (index >= 0 && size_is_at_least(graph->sizes, x->shape.dims[at], index + 1))
      return op_index(graph, x, at, index);
  }
  return op_node(graph, &(Node){OP_GATHER, .as.gather = {at, narrow(batch_axes)}, .inputs = (Node *[]){x, indices},
                                .input_count = 2});
}

// Turns coordinates, along the last axis of `indices`, into rows of `shape` with its leading axes merged.
// A coordinate outside its axis gives row -1.
static Node *rows_of(Graph *graph, const Shape *shape, Node *indices) {
  const int64_t depth = shape_last(&indices->shape);
  if (indices->shape.rank == 0 || size_is_free(depth) || depth > shape->rank)
    return fail_null(KILN_ERROR_SHAPE, "indices of shape %s do not fit %s", shape_text(&indices->shape).text,
                     shape_text(shape).text);
  Dim sizes[MAX_RANK] = {{0}}, strides[MAX_RANK] = {{0}};
  for (int axis = 0; axis < depth; axis++) {
    sizes[axis].size = shape->dims[axis];
    strides[axis].size = shape_count(graph->sizes, shape, axis + 1, (int)depth).size;
  }
  const uint32_t last = 1u << (indices->shape.rank - 1);
  indices = op_as_indices(graph, indices);
  Node *clipped = op_binary(graph, MAP_MODULO, indices, op_sizes(graph, sizes, (int)depth));
  Node *inside = op_reduce(graph, REDUCE_MIN, op_binary(graph, MAP_EQUAL, clipped, indices), last, false);
  Node *rows =
      op_reduce(graph, REDUCE_SUM, op_multiply(graph, clipped, op_sizes(graph, strides, (int)depth)), last, false);
  return op_select(graph, inside, rows, op_scalar(graph, KILN_INT32, -1));
}

Node *op_gather_nd(Graph *graph, Node *x, Node *indices) {
  Node *rows = x && indices ? rows_of(graph, &x->shape, indices) : NULL;
  return rows ? op_gather(graph, op_merge_axes(graph, x, 0, (int)shape_last(&indices->shape)), rows, 0, 0) : NULL;
}

Node *op_scatter_nd(Graph *graph, Node *x, Node *indices, Node *updates, MapFunction combine) {
  Node *rows = x && indices && updates ? rows_of(graph, &x->shape, indices) : NULL;
  if (!rows) return NULL;
  Node *inputs[] = {op_merge_axes(graph, x, 0, (int)shape_last(&indices->shape)),
                    op_merge_axes(graph, rows, 0, rows->shape.rank),
                    op_merge_axes(graph, op_cast(graph, updates, node_is_narrow_real(x) ? KILN_FLOAT32 : x->type), 0,
                                  rows->shape.rank)};
  return op_reshape(graph,
                    op_node(graph, &(Node){OP_SCATTER, .as.scatter = {combine}, .inputs = inputs, .input_count = 3}),
                    x->shape);
}

Node *op_iota(Graph *graph, int64_t count) {
  if (size_is_free(count)) return graph_add(graph, &(Node){OP_IOTA, .shape = SHAPE(count)});
  void *data;
  Node *node = budget_add_constant(graph, KILN_INT32, &SHAPE(count), &data);
  for (int32_t i = 0; node && i < count; i++) ((int32_t *)data)[i] = i;
  return node;
}

Node *op_one_hot(Graph *graph, Node *indices, int64_t depth) {
  if (!indices) return NULL;
  return op_binary(graph, MAP_EQUAL, op_expand_dims(graph, op_as_indices(graph, indices), -1), op_iota(graph, depth));
}
