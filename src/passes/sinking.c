// Moves transposes and reshapes down the graph until they meet their inverses. A channels-first model, whose every
// convolution arrives between two transposes, ends with one at each port; a 1-D model loses its reshapes likewise.
#include <stdlib.h>

#include "graph/convolution.h"
#include "passes/regrouping.h"
#include "passes/view.h"

static bool is_same_view(SizeTable *sizes, const View *view, Node *node) {
  View other;
  if (!view_of(sizes, node, &other) || other.permutes != view->permutes ||
      other.source->shape.rank != view->source->shape.rank)
    return false;
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (other.axes[axis] != view->axes[axis]) return false;
  return view->permutes || shape_equal(&other.source->shape, &view->source->shape);
}

// A constant over merged axes would grow from a vector into a whole image.
static bool spans_loose_axes(const View *view, const Shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (view->axes[axis] < 0 && !dim_is_one(shape_dim(shape, axis))) return true;
  return false;
}

static bool operand_can_follow(SizeTable *sizes, const View *view, const Node *reader, Node *operand) {
  if (!view_can_enter(view, &operand->shape)) return false;
  if (operand->op == OP_CONSTANT) return !spans_loose_axes(view, &operand->shape);
  const bool is_broadcast = reader->op == OP_MAP && !shape_equal(&operand->shape, &reader->shape);
  return is_same_view(sizes, view, operand) || is_broadcast || view_leaves_image_layout(view);
}

// Each of these rewrites the description's attributes for the source's axes, and is false if they have no counterpart.

static bool keep_attributes(const View *view, const Node *node, Node *sunk) {
  (void)sunk;
  return shape_equal(&view->node->shape, &node->shape);
}

static bool rename_concat(const View *view, const Node *node, Node *sunk) {
  sunk->as.concat.axis = view->axes[node->as.concat.axis];
  return sunk->as.concat.axis >= 0;
}

static bool rename_pad(const View *view, const Node *node, Node *sunk) {
  const PadAttributes *pad = &node->as.pad;
  sunk->as.pad = (PadAttributes){.mode = pad->mode, .value = pad->value};
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (!pad->before[axis] && !pad->after[axis]) continue;
    if (view->axes[axis] < 0) return false;
    sunk->as.pad.before[view->axes[axis]] = pad->before[axis];
    sunk->as.pad.after[view->axes[axis]] = pad->after[axis];
  }
  return true;
}

static bool rename_slice(const View *view, const Node *node, Node *sunk) {
  const SliceAttributes *slice = &node->as.slice;
  sunk->shape = view->source->shape;
  sunk->as.slice = (SliceAttributes){0};
  for (int axis = 0; axis < sunk->shape.rank; axis++) sunk->as.slice.step[axis] = 1;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (slice->start[axis] == 0 && slice->step[axis] == 1 &&
        dim_equal(shape_dim(&node->shape, axis), shape_dim(&view->node->shape, axis)))
      continue;
    if (view->axes[axis] < 0) return false;
    sunk->as.slice.start[view->axes[axis]] = slice->start[axis];
    sunk->as.slice.step[view->axes[axis]] = slice->step[axis];
    shape_set(&sunk->shape, view->axes[axis], shape_dim(&node->shape, axis));
  }
  return true;
}

// The axes must stay neighbours, in their order.
static bool rename_reduce(const View *view, const Node *node, Node *sunk) {
  const ReduceAttributes *reduce = &node->as.reduce;
  sunk->as.reduce.first_axis = view->axes[reduce->first_axis];
  for (int i = 0; i < reduce->axis_count; i++)
    if (view->axes[reduce->first_axis + i] != sunk->as.reduce.first_axis + i) return false;
  return view->permutes;
}

static bool keep_last_axis(const View *view, const Node *node, Node *sunk) {
  (void)sunk;
  return view->permutes && view->axes[node->shape.rank - 1] == node->shape.rank - 1;
}

static bool (*const renamers[OP_COUNT])(const View *view, const Node *node, Node *sunk) = {
    [OP_MAP] = keep_attributes,      [OP_CAST] = keep_attributes,   [OP_CONCAT] = rename_concat,
    [OP_PAD] = rename_pad,           [OP_SLICE] = rename_slice,     [OP_REDUCE] = rename_reduce,
    [OP_QUANTIZE] = keep_attributes, [OP_SOFTMAX] = keep_last_axis, [OP_NORMALIZE] = keep_last_axis,
};

static bool can_sink(SizeTable *sizes, const View *view, const Node *node, Node *sunk) {
  *sunk = (Node){node->op, node->type, .as = node->as, .input_count = node->input_count};
  // The slices that take a transpose apart move no more data between them than it does.
  const bool is_taken_apart = node->op == OP_SLICE && view->source->op != OP_INPUT;
  if (!(is_taken_apart || view_is_worth_sinking(view)) || !renamers[node->op](view, node, sunk)) return false;
  for (int i = 0; i < node->input_count; i++)
    if (!operand_can_follow(sizes, view, node, node->inputs[i])) return false;
  return true;
}

static Node *sink(Graph *graph, const View *view, const Node *node, Node *sunk) {
  sunk->inputs = HEAP_NEW(Node *, node->input_count);
  if (!sunk->inputs) return NULL;
  for (int i = 0; i < node->input_count; i++) sunk->inputs[i] = view_enter(graph, view, node->inputs[i]);
  Node *result = view_leave(graph, view, op_node(graph, sunk), node->shape);
  free(sunk->inputs);
  return result;
}

static Node *sink_view(Graph *graph, Node *node, void *context) {
  (void)context;
  enum { OPERANDS_TRIED = 3 };
  for (int i = 0; renamers[node->op] && node_elements(node) && i < node->input_count && i < OPERANDS_TRIED; i++) {
    View view;
    Node sunk;
    if (view_of(graph->sizes, node->inputs[i], &view) && can_sink(graph->sizes, &view, node, &sunk))
      return sink(graph, &view, node, &sunk);
  }
  return node;
}

static Node *cancel_views(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->input_count != 1 || node->inputs[0]->op != node->op) return node;
  if (node->op == OP_TRANSPOSE) return op_transpose(graph, node->inputs[0], node->as.transpose.order);
  return node->op == OP_RESHAPE ? op_reshape(graph, node->inputs[0], node->shape) : node;
}

// Two transposes also cancel when a reshape between them only splits axes, and the second puts every part back.
static Node *cancel_across_split(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_TRANSPOSE || node->inputs[0]->op != OP_RESHAPE || !node_elements(node)) return node;
  const Node *first = node->inputs[0]->inputs[0];
  const Shape *parts = &node->inputs[0]->shape;
  if (first->op != OP_TRANSPOSE) return node;
  int places[MAX_RANK] = {0}, part = 0;  // of the parts, in the order of the first transpose's source
  for (int axis = 0; axis < first->shape.rank; axis++) {
    const Dim covered = shape_count(graph->sizes, &first->shape, 0, axis + 1);
    for (; !dim_equal(shape_count(graph->sizes, parts, 0, part), covered); part++) {
      if (part == parts->rank) return node;
      places[part] = first->as.transpose.order[axis] * MAX_RANK + part;
    }
  }
  for (int axis = 0, latest = -1; axis < node->shape.rank; axis++) {
    if (dim_is_one(shape_dim(&node->shape, axis))) continue;
    if (places[node->as.transpose.order[axis]] < latest) return node;
    latest = places[node->as.transpose.order[axis]];
  }
  return op_reshape(graph, first->inputs[0], node->shape);
}

// A dense layer on a flattened transpose takes the transpose into the order of its kernel's rows.
static Node *sink_into_dense(Graph *graph, Node *node, void *context) {
  (void)context;
  Convolution dense;
  if (node->op != OP_MATMUL || node->shape.rank != 2 || !convolution_of(node, &dense) || dense.input->op != OP_RESHAPE)
    return node;
  View view;
  if (!view_of(graph->sizes, dense.input->inputs[0], &view) || shape_has_free_size(&view.node->shape) ||
      view.node->op != OP_TRANSPOSE || view.axes[0] != 0 || view.node->shape.rank == MAX_RANK ||
      !dim_equal(shape_dim(&view.node->shape, 0), shape_dim(&node->shape, 0)))
    return node;
  Shape rows = view.node->shape;
  shape_set(&rows, 0, (Dim){1, false});
  shape_append(&rows, (Dim){dense.filters, false});
  int order[MAX_RANK] = {0};
  for (int axis = 0; axis < rows.rank; axis++) order[axis < rows.rank - 1 ? view.axes[axis] : axis] = axis;
  Node *inputs[] = {
      op_reshape(graph, view.source, dense.input->shape),
      op_reshape(graph, op_transpose(graph, op_reshape(graph, node->inputs[1], rows), order), dense.kernel->shape),
      dense.bias ? node->inputs[2] : NULL};
  return rewrite_like(graph, node, inputs, node->input_count);
}

kiln_status pass_sink_views(Optimiser *optimiser) {
  return rewrite_graph(optimiser,
                       (const Rule[]){cancel_views, cancel_across_split, sink_past_reshape, merge_across_reshape,
                                      sink_view, sink_into_dense, NULL},
                       NULL);
}
