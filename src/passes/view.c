// Carries tensors from one side of a view to the other.
#include "passes/view.h"

static int channels_first_axis(int axis, int rank) { return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1; }

// With one channel, or one pixel, moving the channels first moves no data, and so it is written as a reshape.
static bool reshape_puts_channels_first(const Shape *from, const Shape *to) {
  if (from->rank != to->rank || from->rank < 3) return false;
  for (int axis = 0; axis < to->rank; axis++)
    if (!dim_equal(shape_dim(to, axis), shape_dim(from, channels_first_axis(axis, to->rank)))) return false;
  return dim_is_one(shape_dim(to, 1)) || dim_is_one(shape_product(to, 2, to->rank));
}

static int same_axis(SizeTable *sizes, const Shape *from, const Shape *to, int axis) {
  for (int candidate = 0; !dim_is_one(shape_dim(to, axis)) && candidate < from->rank; candidate++)
    if (dim_equal(shape_dim(from, candidate), shape_dim(to, axis)) &&
        dim_equal(shape_count(sizes, from, 0, candidate), shape_count(sizes, to, 0, axis)))
      return candidate;
  return -1;
}

bool view_of(SizeTable *sizes, Node *node, View *view) {
  if ((node->op != OP_TRANSPOSE && node->op != OP_RESHAPE) || node_elements(node) == 0) return false;
  const Shape *from = &node->inputs[0]->shape, *to = &node->shape;
  const bool transposes = node->op == OP_TRANSPOSE;
  *view = (View){node, node->inputs[0], .permutes = transposes || reshape_puts_channels_first(from, to)};
  view->puts_channels_first = view->permutes && to->rank > 2;
  for (int axis = 0; axis < to->rank; axis++) {
    view->axes[axis] = transposes       ? node->as.transpose.order[axis]
                       : view->permutes ? channels_first_axis(axis, to->rank)
                                        : same_axis(sizes, from, to, axis);
    view->puts_channels_first &= view->axes[axis] == channels_first_axis(axis, to->rank);
  }
  // With three axes the move is its own inverse, so it has no direction.
  view->puts_channels_first &= to->rank > 3;
  return true;
}

bool view_leaves_image_layout(const View *view) {
  const int rank = view->node->shape.rank;
  return view->puts_channels_first || (!view->permutes && view->source->shape.rank == 4 && (rank == 3 || rank == 5));
}

// A view of an input stays at the top, so that what follows it can still fold into the first product, unless it
// only takes an image away from the layout that the product needs.
bool view_is_worth_sinking(const View *view) {
  return (view->source->op != OP_INPUT || view->puts_channels_first) &&
         (view->node->uses == 1 || view->node->op == OP_RESHAPE || view_leaves_image_layout(view));
}

// Whether the axes that have no counterpart are all as in the view, or else all 1.
static bool loose_axes_are(const View *view, const Shape *shape, bool whole) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (view->axes[axis] < 0 &&
        !dim_equal(shape_dim(shape, axis), whole ? shape_dim(&view->node->shape, axis) : (Dim){1, false}))
      return false;
  return true;
}

bool view_can_enter(const View *view, const Shape *shape) {
  return shape->rank == view->node->shape.rank &&
         (loose_axes_are(view, shape, true) || loose_axes_are(view, shape, false));
}

Node *view_enter(Graph *graph, const View *view, Node *x) {
  if (view->permutes) {
    int inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) inverse[view->axes[axis]] = axis;
    return op_transpose(graph, x, inverse);
  }
  Shape shape = view->source->shape;
  for (int axis = 0; !loose_axes_are(view, &x->shape, true) && axis < shape.rank; axis++)
    shape_set(&shape, axis, (Dim){1, false});
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (view->axes[axis] >= 0) shape_set(&shape, view->axes[axis], shape_dim(&x->shape, axis));
  return op_reshape(graph, x, shape);
}

Node *view_leave(Graph *graph, const View *view, Node *x, Shape shape) {
  return view->permutes ? op_transpose(graph, x, view->axes) : op_reshape(graph, x, shape);
}
