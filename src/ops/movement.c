// Reshaping, transposing, concatenating and padding.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "ops/counts.h"
#include "ops/shared.h"

// Replaces a size of -1. Where it may not come out whole, the reshape's own inference makes that a rule.
static kiln_status infer_missing_size(SizeTable *sizes, const Shape *from, Shape *to) {
  for (int axis = 0; axis < to->rank && axis < MAX_RANK; axis++) {
    if (to->dims[axis] != -1) continue;
    Shape rest = *to;
    shape_set(&rest, axis, (Dim){1, false});
    TRY(shape_check_free(sizes, &rest));
    const Dim total = shape_count(sizes, from, 0, from->rank), others = shape_count(sizes, &rest, 0, rest.rank);
    const bool is_free = size_is_free(total.size) || size_is_free(others.size);
    if (others.size == 0 || (!is_free && total.size % others.size))
      return fail(status_unless_batched(total.batched, KILN_ERROR_SHAPE), "%s cannot be reshaped to %s",
                  shape_text_in(sizes, from).text, shape_text_in(sizes, to).text);
    shape_set(to, axis, (Dim){size_floor_divide(sizes, total.size, others.size), total.batched && !others.batched});
  }
  return KILN_OK;
}

Node *op_reshape(Graph *graph, Node *x, Shape shape) {
  if (!x || infer_missing_size(graph->sizes, &x->shape, &shape) != KILN_OK) return NULL;
  if (shape_equal(&x->shape, &shape)) return x;
  if (x->op == OP_RESHAPE && x->type == x->inputs[0]->type && !node_is_quantized(x))
    return op_reshape(graph, x->inputs[0], shape);
  Node description = {OP_RESHAPE, .shape = shape, .inputs = &x, .input_count = 1};
  if (x->op != OP_CONSTANT || node_is_quantized(x) || shape_has_free_size(&shape)) return op_node(graph, &description);
  if (node_infer(graph->sizes, &description) != KILN_OK) return NULL;
  return graph_add(graph,
                   &(Node){OP_CONSTANT, x->type, shape, .data = x->data, .literal = x->literal, .block = x->block});
}

// The shape with its axes [first, end) replaced by `count` others.
static Shape splice(const Shape *shape, int first, int end, const Dim *dims, int count) {
  Shape result = SCALAR_SHAPE;
  for (int axis = 0; axis < first; axis++) shape_append(&result, shape_dim(shape, axis));
  for (int i = 0; i < count; i++) shape_append(&result, dims[i]);
  for (int axis = end; axis < shape->rank; axis++) shape_append(&result, shape_dim(shape, axis));
  return result;
}

Node *op_merge_axes(Graph *graph, Node *x, int first, int end) {
  if (!x) return NULL;
  if (first < 0 || first > end || end > x->shape.rank)
    return fail_null(KILN_ERROR_SHAPE, "%s has no axes %d to %d", shape_text(&x->shape).text, first, end - 1);
  const Dim merged = shape_count(graph->sizes, &x->shape, first, end);
  return op_reshape(graph, x, splice(&x->shape, first, end, &merged, 1));
}

Node *op_expand_dims(Graph *graph, Node *x, int64_t axis) {
  int at;
  return x && resolve_axis(axis, x->shape.rank + 1, &at) == KILN_OK ? op_merge_axes(graph, x, at, at) : NULL;
}

Node *op_squeeze(Graph *graph, Node *x, int64_t axis) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  if (!size_require_equal(graph->sizes, x->shape.dims[at], 1))
    return fail_null(KILN_ERROR_SHAPE, "axis %d of %s cannot be squeezed", at, shape_text(&x->shape).text);
  return op_reshape(graph, x, splice(&x->shape, at, at + 1, NULL, 0));
}

Node *with_rank(Graph *graph, Node *x, int rank) {
  static const Dim ones[MAX_RANK] = {{1}, {1}, {1}, {1}, {1}, {1}, {1}, {1}};
  if (!x || x->shape.rank >= rank) return x;
  return op_reshape(graph, x, splice(&x->shape, 0, 0, ones, rank - x->shape.rank));
}

Node *op_broadcast(Graph *graph, Node *x, Shape shape) {
  if (!x || shape_check_free(graph->sizes, &shape) != KILN_OK) return NULL;
  x = op_broadcast_counts(graph, with_rank(graph, x, shape.rank), &shape);
  if (!x || shape_equal(&x->shape, &shape)) return x;
  return op_node(graph, &(Node){OP_BROADCAST, .shape = shape, .inputs = &x, .input_count = 1});
}

// Repeats along `axis` through a broadcast axis that is put at `at`, just before or just after it.
static Node *repeat_beside(Graph *graph, Node *x, int axis, int at, Dim times) {
  if (!x || dim_is_one(times)) return x;
  x = op_expand_dims(graph, x, at);
  if (!x) return NULL;
  Shape shape = x->shape;
  shape_set(&shape, at, times);
  return op_merge_axes(graph, op_broadcast(graph, x, shape), axis, axis + 2);
}

Node *op_tile(Graph *graph, Node *x, const Dim *multiples) {
  for (int axis = 0; x && axis < x->shape.rank; axis++) x = repeat_beside(graph, x, axis, axis, multiples[axis]);
  return x;
}

Node *op_repeat(Graph *graph, Node *x, int64_t axis, int64_t times) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  return repeat_beside(graph, x, at, at + 1, (Dim){times, false});
}

Node *op_transpose(Graph *graph, Node *x, const int *order) {
  if (!x) return NULL;
  Node description = {OP_TRANSPOSE, .inputs = &x, .input_count = 1};
  int32_t *sources = description.as.transpose.order;
  for (int axis = 0; axis < x->shape.rank; axis++)
    sources[axis] = order[axis] < 0 ? order[axis] + x->shape.rank : order[axis];
  if (node_infer(graph->sizes, &description) != KILN_OK) return NULL;
  if (x->op == OP_TRANSPOSE && x->type == x->inputs[0]->type && !node_is_quantized(x)) {
    int combined[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) combined[axis] = x->as.transpose.order[sources[axis]];
    return op_transpose(graph, x->inputs[0], combined);
  }
  bool moves_data = false;
  for (int axis = 0, last = -1; axis < x->shape.rank; axis++) {
    if (dim_is_one(shape_dim(&x->shape, sources[axis]))) continue;
    moves_data |= sources[axis] < last;
    last = sources[axis];
  }
  return moves_data ? op_node(graph, &description) : op_reshape(graph, x, description.shape);
}

Node *op_move_axis(Graph *graph, Node *x, int64_t from, int64_t to) {
  int source, target, order[MAX_RANK] = {0};
  if (!x || resolve_axis(from, x->shape.rank, &source) != KILN_OK ||
      resolve_axis(to, x->shape.rank, &target) != KILN_OK)
    return NULL;
  for (int axis = 0, next = 0; axis < x->shape.rank; axis++) {
    if (next == source) next++;
    order[axis] = axis == target ? source : next++;
  }
  return op_transpose(graph, x, order);
}

// Concatenates the parts, each with a new axis first when `stack` is set. Empty parts are left out.
static Node *concatenate(Graph *graph, Node *const *parts, int count, int64_t axis, bool stack) {
  if (count < 1) return fail_null(KILN_ERROR_SHAPE, "there is nothing to concatenate");
  for (int i = 0; i < count; i++)
    if (!parts[i]) return NULL;
  const kiln_type type = common_type(parts, count);
  int at, kept = 0;
  Node **inputs = resolve_axis(axis, parts[0]->shape.rank + stack, &at) == KILN_OK ? HEAP_NEW(Node *, count) : NULL;
  if (!inputs) return NULL;
  for (int i = 0; i < count; i++) {
    const bool empty = !stack && at < parts[i]->shape.rank && parts[i]->shape.dims[at] == 0;
    if (empty && (kept > 0 || i < count - 1)) continue;
    inputs[kept++] = op_cast(graph, stack ? op_expand_dims(graph, parts[i], at) : parts[i], type);
  }
  Node *result = kept == 1
                     ? inputs[0]
                     : op_node(graph, &(Node){OP_CONCAT, .as.concat = {at}, .inputs = inputs, .input_count = kept});
  free(inputs);
  return result;
}

Node *op_concat(Graph *graph, Node *const *parts, int count, int64_t axis) {
  return concatenate(graph, parts, count, axis, false);
}
Node *op_stack(Graph *graph, Node *const *parts, int count, int64_t axis) {
  return concatenate(graph, parts, count, axis, true);
}

Node *op_pad(Graph *graph, Node *x, const int64_t *before, const int64_t *after, PadMode mode, double value) {
  if (x && mode == PAD_CONSTANT && exceeds_float32(x) && value != (float)value && !isnan(value))
    return op_pad_with(graph, x, before, after, op_scalar(graph, x->type, value));
  SizeTable *sizes = graph->sizes;
  PadAttributes pad = {.mode = mode, .value = mode == PAD_CONSTANT ? (float)value : 0};
  bool grows = false;
  for (int axis = 0; x && axis < x->shape.rank; axis++) {
    if (max64(before[axis], after[axis]) > INT32_MAX || !size_is_valid(sizes, before[axis]) ||
        !size_is_valid(sizes, after[axis]))
      return fail_null(KILN_ERROR_LIMIT, "the padding of axis %d is over the tensor size limit", axis);
    pad.before[axis] = (int32_t)size_maximum(sizes, before[axis], 0);
    pad.after[axis] = (int32_t)size_maximum(sizes, after[axis], 0);
    const Size front = size_subtract(sizes, pad.before[axis], before[axis]);
    const Size cropped = size_add(sizes, front, size_subtract(sizes, pad.after[axis], after[axis]));
    if (cropped) x = op_slice(graph, x, axis, front, size_subtract(sizes, x->shape.dims[axis], cropped));
    grows |= pad.before[axis] || pad.after[axis];
  }
  return grows ? op_node(graph, &(Node){OP_PAD, .as.pad = pad, .inputs = &x, .input_count = 1}) : x;
}

// The op's own value is a float, so any other is selected afterwards.
Node *op_pad_with(Graph *graph, Node *x, const int64_t *before, const int64_t *after, Node *value) {
  double known;
  if (!x) return NULL;
  if (is_uniform(value, &known) && known == (float)known) return op_pad(graph, x, before, after, PAD_CONSTANT, known);
  Node *is_inside = op_pad(graph, op_full(graph, KILN_BOOL, x->shape, 1), before, after, PAD_CONSTANT, 0);
  return op_select(graph, is_inside, op_pad(graph, x, before, after, PAD_CONSTANT, 0), value);
}

Node *pad_axis(Graph *graph, Node *x, int axis, int64_t before, int64_t after) {
  int64_t befores[MAX_RANK] = {0}, afters[MAX_RANK] = {0};
  befores[axis] = before;
  afters[axis] = after;
  return op_pad(graph, x, befores, afters, PAD_CONSTANT, 0);
}

// Both moves between depth and space swap the middle axes of a six-axis view.
static Node *swap_blocks(Graph *graph, Node *x, Shape view, Shape result) {
  view.batched = result.batched = x->shape.batched & 1;
  return op_reshape(graph, op_transpose(graph, op_reshape(graph, x, view), (const int[MAX_RANK]){0, 1, 3, 2, 4, 5}),
                    result);
}

static Node *fail_block(const Node *x, int64_t block) {
  return fail_null(KILN_ERROR_SHAPE, "%s does not divide into blocks of %" PRId64, shape_text(&x->shape).text, block);
}

Node *op_depth_to_space(Graph *graph, Node *x, int64_t block) {
  if (!x) return NULL;
  const int64_t *d = x->shape.dims;
  if (x->shape.rank == 4 && size_is_free(d[3]))
    return (void)fail_needs_fixed_size("the depth that is moved to space"), NULL;
  if (x->shape.rank != 4 || block < 1 || block > d[3] || d[3] % (block * block)) return fail_block(x, block);
  const int64_t channels = d[3] / (block * block);
  return swap_blocks(
      graph, x, SHAPE(d[0], d[1], d[2], block, block, channels),
      SHAPE(d[0], size_multiply(graph->sizes, d[1], block), size_multiply(graph->sizes, d[2], block), channels));
}

Node *op_space_to_depth(Graph *graph, Node *x, int64_t block) {
  if (!x) return NULL;
  const int64_t *d = x->shape.dims;
  if (x->shape.rank != 4 || block < 1 || block > INT32_MAX) return fail_block(x, block);
  SizeTable *sizes = graph->sizes;
  const Size rows = size_floor_divide(sizes, d[1], block), columns = size_floor_divide(sizes, d[2], block);
  if (!size_require_equal(sizes, size_multiply(sizes, rows, block), d[1]) ||
      !size_require_equal(sizes, size_multiply(sizes, columns, block), d[2]))
    return fail_block(x, block);
  return swap_blocks(graph, x, SHAPE(d[0], rows, block, columns, block, d[3]),
                     SHAPE(d[0], rows, columns, size_multiply(sizes, block * block, d[3])));
}
