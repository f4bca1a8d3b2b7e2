// Slicing, gathering and scattering.
#include <inttypes.h>

#include "base/numbers.h"
#include "ops/budget.h"
#include "ops/shared.h"

static Node whole_slice(Node **x) {
  Node slice = {OP_SLICE, .shape = (*x)->shape, .inputs = x, .input_count = 1};
  for (int axis = 0; axis < slice.shape.rank; axis++) slice.as.slice.step[axis] = 1;
  return slice;
}

static int32_t narrow(int64_t value) { return (int32_t)min64(max64(value, -INT32_MAX), INT32_MAX); }

static void set_range(Node *slice, int axis, int64_t start, int64_t step, Dim count) {
  slice->as.slice.start[axis] = narrow(start);
  slice->as.slice.step[axis] = count.size > 1 ? narrow(step) : 1;
  shape_set(&slice->shape, axis, count);
}

// A slice of a slice reads the original, and one of a concat reads the part that holds it, if there is one.
static bool read_further_up(Node *slice) {
  Node *x = slice->inputs[0];
  SliceAttributes *range = &slice->as.slice;
  if (node_is_quantized(x) || x->type == KILN_FLOAT16) return false;
  if (x->op == OP_SLICE) {
    for (int axis = 0; axis < x->shape.rank; axis++)
      set_range(slice, axis, x->as.slice.start[axis] + (int64_t)range->start[axis] * x->as.slice.step[axis],
                (int64_t)range->step[axis] * x->as.slice.step[axis], shape_dim(&slice->shape, axis));
    slice->inputs[0] = x->inputs[0];
    return true;
  }
  if (x->op != OP_CONCAT) return false;
  const int axis = x->as.concat.axis;
  int64_t first = range->start[axis], last = first + (slice->shape.dims[axis] - 1) * range->step[axis];
  for (int i = 0; i < x->input_count && min64(first, last) >= 0; i++) {
    const int64_t size = x->inputs[i]->shape.dims[axis];
    if (max64(first, last) < size) {
      range->start[axis] = (int32_t)first;
      slice->inputs[0] = x->inputs[i];
      return true;
    }
    first -= size;
    last -= size;
  }
  return false;
}

static Node *add_slice(Graph *graph, Node *slice) {
  if (node_infer(slice) != KILN_OK) return NULL;
  while (node_elements(slice) > 0 && read_further_up(slice)) continue;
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

Node *op_index(Graph *graph, Node *x, int64_t axis, int64_t index) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  return op_squeeze(graph, op_slice(graph, x, at, index < 0 ? index + x->shape.dims[at] : index, 1), at);
}

Node *op_reverse(Graph *graph, Node *x, int64_t axis) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  return strided_slice(graph, x, at, x->shape.dims[at] - 1, -1, x->shape.dims[at]);
}

// Python's rule for a bound: count a negative one from the end, then clip.
static int64_t clip_bound(int64_t bound, int64_t size, bool backwards) {
  return min64(max64(bound < 0 ? bound + size : bound, -backwards), size - backwards);
}

static kiln_status apply_subscript(Node *slice, int axis, const Subscript *subscript) {
  const Dim size = shape_dim(&slice->shape, axis), start = subscript->start, stop = subscript->stop;
  const bool is_index = subscript->kind == SUBSCRIPT_INDEX;
  const int64_t step = subscript->step ? narrow(subscript->step) : 1;
  if (size.batched && !is_index && step == 1 && (!subscript->has_start || start.size == 0) &&
      (!subscript->has_stop || stop.size >= (stop.batched ? size.size : INT32_MAX)))
    return KILN_OK;
  if (size.batched || ((is_index || subscript->has_start) && start.batched) || (subscript->has_stop && stop.batched))
    return fail_needs_fixed_batch("slicing the batch");
  if (is_index) {
    if (start.size < -size.size || start.size >= size.size)
      return fail(KILN_ERROR_SHAPE, "index %" PRId64 " is outside an axis of size %" PRId64, start.size, size.size);
    set_range(slice, axis, start.size < 0 ? start.size + size.size : start.size, 1, (Dim){1, false});
    return KILN_OK;
  }
  const bool backwards = step < 0;
  const int64_t first = subscript->has_start ? clip_bound(start.size, size.size, backwards)
                        : backwards          ? size.size - 1
                                             : 0;
  const int64_t end = subscript->has_stop ? clip_bound(stop.size, size.size, backwards) : backwards ? -1 : size.size;
  const int64_t count = backwards ? divide_up(first - end, -step) : divide_up(end - first, step);
  set_range(slice, axis, first, step, (Dim){max64(count, 0), false});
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
      if (apply_subscript(&slice, axis, &subscripts[i]) != KILN_OK) return NULL;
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
    if (index >= 0 && index < x->shape.dims[at]) return op_index(graph, x, at, index);
  }
  return op_node(graph, &(Node){OP_GATHER, .as.gather = {at, narrow(batch_axes)}, .inputs = (Node *[]){x, indices},
                                .input_count = 2});
}

Node *op_look_up(Graph *graph, Node *table, Node *indices) {
  indices = op_as_indices(graph, indices);
  if (!table || !indices) return NULL;
  if (!node_is_constant(indices))
    return op_node(
        graph, &(Node){OP_GATHER, .as.gather.checked = true, .inputs = (Node *[]){table, indices}, .input_count = 2});
  for (int64_t i = 0; table->shape.rank && i < node_elements(indices); i++)
    if (constant_at(indices, i) < 0 || constant_at(indices, i) >= (double)table->shape.dims[0])
      return fail_null(KILN_ERROR_SHAPE, "the index %.0f is out of range for its table, which has %lld rows",
                       constant_at(indices, i), (long long)table->shape.dims[0]);
  return op_gather(graph, table, indices, 0, 0);
}

// Turns coordinates, along the last axis of `indices`, into rows of `shape` with its leading axes merged.
// A coordinate outside its axis gives row -1.
static Node *rows_of(Graph *graph, const Shape *shape, Node *indices) {
  const int64_t depth = shape_last(&indices->shape);
  if (indices->shape.rank == 0 || depth > shape->rank)
    return fail_null(KILN_ERROR_SHAPE, "indices of shape %s do not fit %s", shape_text(&indices->shape).text,
                     shape_text(shape).text);
  int64_t strides[MAX_RANK] = {0};
  for (int axis = 0; axis < depth; axis++) strides[axis] = shape_product(shape, axis + 1, (int)depth).size;
  const uint32_t last = 1u << (indices->shape.rank - 1);
  indices = op_as_indices(graph, indices);
  Node *clipped = op_binary(graph, MAP_MODULO, indices, op_integers(graph, shape->dims, depth));
  Node *inside = op_reduce(graph, REDUCE_MIN, op_binary(graph, MAP_EQUAL, clipped, indices), last, false);
  Node *rows =
      op_reduce(graph, REDUCE_SUM, op_multiply(graph, clipped, op_integers(graph, strides, depth)), last, false);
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
  void *data;
  Node *node = budget_add_constant(graph, KILN_INT32, &SHAPE(count), &data);
  for (int32_t i = 0; node && i < count; i++) ((int32_t *)data)[i] = i;
  return node;
}

Node *op_one_hot(Graph *graph, Node *indices, int64_t depth) {
  if (!indices) return NULL;
  return op_binary(graph, MAP_EQUAL, op_expand_dims(graph, op_as_indices(graph, indices), -1), op_iota(graph, depth));
}
