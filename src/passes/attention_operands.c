// Finds queries, keys and values where their projections left them.
#include "passes/attention_operands.h"

#include <math.h>

#include "passes/affine.h"
#include "passes/rewrite.h"

enum { DEEPEST = 8 };  // of a chain of views

Node *swap_last_axes(Graph *graph, Node *x) { return op_move_axis(graph, x, -1, -2); }

bool has_heads_apart(const Node *x) {
  const Node *constant;
  for (int depth = 0; depth < DEEPEST; depth++) {
    if (x->op == OP_TRANSPOSE || x->op == OP_BROADCAST) return true;
    if (x->op != OP_RESHAPE && x->op != OP_SLICE && !affine_operand(x, &constant)) return false;
    x = x->op == OP_MAP ? affine_operand(x, &constant) : x->inputs[0];
  }
  return false;
}

static Node *strip_factor(Graph *graph, Node *x, double *scale, int depth) {
  if (!x || depth == DEEPEST) return x;
  if (x->op == OP_RESHAPE || x->op == OP_TRANSPOSE) {
    Node *inner = strip_factor(graph, x->inputs[0], scale, depth + 1);
    if (inner == x->inputs[0]) return x;
    return x->op == OP_RESHAPE ? op_reshape(graph, inner, x->shape) : op_transpose(graph, inner, x->as.transpose.order);
  }
  const int at = constant_operand(x);
  double factor;
  const bool divides = node_is_map(x, MAP_DIVIDE) && at == 1;
  if (at < 0 || !(divides || node_is_map(x, MAP_MULTIPLY)) || !is_uniform(x->inputs[at], &factor) || !(factor > 0) ||
      isinf(factor))
    return x;
  *scale *= divides ? 1 / factor : factor;
  return strip_factor(graph, x->inputs[1 - at], scale, depth + 1);
}

Node *without_factor(Graph *graph, Node *x, double *scale) { return strip_factor(graph, x, scale, 0); }

bool only_changes_unit_axes(const Node *x, int axes[MAX_RANK]) {
  if (x->op != OP_RESHAPE) return false;
  const Shape *from = &x->inputs[0]->shape;
  for (int axis = 0, next = 0; axis < x->shape.rank; axis++) {
    axes[axis] = -1;
    if (dim_is_one(shape_dim(&x->shape, axis))) continue;
    while (next < from->rank && dim_is_one(shape_dim(from, next))) next++;
    if (next == from->rank || !dim_equal(shape_dim(from, next), shape_dim(&x->shape, axis))) return false;
    axes[axis] = next++;
  }
  return true;
}

static Node *slice_before(Graph *graph, const Node *slice, const Node *transpose) {
  const int32_t *order = transpose->as.transpose.order;
  Node moved = {OP_SLICE, .shape = {slice->shape.rank}, .inputs = transpose->inputs, .input_count = 1};
  for (int axis = 0; axis < slice->shape.rank; axis++) {
    shape_set(&moved.shape, order[axis], shape_dim(&slice->shape, axis));
    moved.as.slice.start[order[axis]] = slice->as.slice.start[axis];
    moved.as.slice.step[order[axis]] = slice->as.slice.step[axis];
  }
  return op_transpose(graph, op_node(graph, &moved), order);
}

// The axes of size 1 go first, and the others in the order that they have before the transpose.
static Node *reshape_before(Graph *graph, const Node *reshape, const int *axes, const Node *transpose) {
  Shape shape = SCALAR_SHAPE;
  int order[MAX_RANK] = {0};
  for (int source = -1; source < transpose->shape.rank; source++) {
    for (int axis = 0; axis < reshape->shape.rank; axis++) {
      if ((axes[axis] < 0 ? -1 : transpose->as.transpose.order[axes[axis]]) != source) continue;
      order[axis] = shape.rank;
      shape_append(&shape, shape_dim(&reshape->shape, axis));
    }
  }
  return op_transpose(graph, op_reshape(graph, transpose->inputs[0], shape), order);
}

// The same tensor, with a transpose as its last step if one lies behind slices and squeezes. Another can then undo it.
static Node *with_transpose_last(Graph *graph, Node *x, int depth) {
  int axes[MAX_RANK];
  if (!x || depth == DEEPEST || (x->op != OP_SLICE && !only_changes_unit_axes(x, axes))) return x;
  const Node *inner = with_transpose_last(graph, x->inputs[0], depth + 1);
  if (!inner || inner->op != OP_TRANSPOSE) return inner ? x : NULL;
  return x->op == OP_SLICE ? slice_before(graph, x, inner) : reshape_before(graph, x, axes, inner);
}

// Undoes a broadcast that repeats each entry of the axis.
static Node *without_repeats(Graph *graph, Node *x, int axis) {
  Node *broadcast = x && x->op == OP_RESHAPE ? x->inputs[0] : x;
  if (!x || broadcast->op != OP_BROADCAST) return x;
  const Shape *from = &broadcast->inputs[0]->shape, *to = &broadcast->shape;
  int repeated = -1;
  for (int i = 0; i < to->rank; i++) {
    if (dim_equal(shape_dim(from, i), shape_dim(to, i))) continue;
    if (repeated >= 0 || shape_is_batched(to, i) || size_is_free(to->dims[i])) return x;
    repeated = i;
  }
  if (repeated < 0 || x->shape.dims[axis] % to->dims[repeated] ||
      !dim_equal(shape_count(graph->sizes, to, repeated + 1, to->rank),
                 shape_count(graph->sizes, &x->shape, axis + 1, x->shape.rank)))
    return x;
  Shape shape = x->shape;
  shape.dims[axis] /= to->dims[repeated];
  return op_reshape(graph, broadcast->inputs[0], shape);
}

Node *heads_by_token(Graph *graph, Node *x, bool drops_repeats) {
  if (!x) return NULL;
  const int rank = x->shape.rank;
  if (drops_repeats) x = without_repeats(graph, x, rank - 3);
  x = op_move_axis(graph, with_transpose_last(graph, x, 0), -3, -2);
  return drops_repeats ? without_repeats(graph, x, rank - 2) : x;
}

// The one axis of which a slice takes a plain range, or -1.
static int sliced_axis(const Node *slice) {
  const Shape *from = &slice->inputs[0]->shape;
  int found = -1;
  for (int axis = 0; axis < from->rank; axis++) {
    const Size start = slice->as.slice.start[axis];
    if (slice->as.slice.step[axis] != 1) return -1;
    if (start == 0 && dim_equal(shape_dim(&slice->shape, axis), shape_dim(from, axis))) continue;
    if (found >= 0 || size_is_free(start)) return -1;
    found = axis;
  }
  return found;
}

// Whether it is a map with a constant for each channel of each head, as an einsum's bias is. Done on merged heads, that
// can fold into the projection.
static bool maps_by_channel(const Node *x) {
  const int at = constant_operand(x), rank = x->shape.rank;
  if (at < 0 || x->uses != 1 || x->inputs[1 - at]->op == OP_MAP) return false;
  const int64_t elements = node_elements(x->inputs[at]);
  return elements == shape_product(&x->inputs[at]->shape, rank - 2, rank).size &&
         elements == shape_product(&x->shape, rank - 2, rank).size;
}

Node *merge_heads(Graph *graph, Node *x) {
  if (x && maps_by_channel(x))
    return op_map(graph, x->as.map, (Node *[]){merge_heads(graph, x->inputs[0]), merge_heads(graph, x->inputs[1])});
  if (!x || !(x = op_merge_axes(graph, x, x->shape.rank - 2, x->shape.rank))) return NULL;
  const Node *slice = x->op == OP_RESHAPE ? x->inputs[0] : x;
  const int axis = slice != x && slice->op == OP_SLICE ? sliced_axis(slice) : -1, last = x->shape.rank - 1;
  if (axis < 0) return x;
  const Shape *whole = &slice->inputs[0]->shape;
  const Dim width = shape_count(graph->sizes, whole, axis, whole->rank);
  if (width.batched || size_is_free(width.size) ||
      !dim_equal(shape_count(graph->sizes, &slice->shape, axis, whole->rank), shape_dim(&x->shape, last)))
    return x;
  Shape rows = x->shape;
  rows.dims[last] = width.size;
  return op_slice(graph, op_reshape(graph, slice->inputs[0], rows), last,
                  slice->as.slice.start[axis] * (width.size / whole->dims[axis]), x->shape.dims[last]);
}
