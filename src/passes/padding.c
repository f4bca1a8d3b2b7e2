// Folds explicit padding into the window of the convolution or max pool that reads it.
#include <math.h>

#include "passes/rewrite.h"
#include "passes/view.h"

// A pool ignores its own padding, so the value must never win, and each window must still hold a real pixel.
static bool pool_can_take(const SizeTable *sizes, const Node *pool, const Shape *image, const Node *pad,
                          const Window *window) {
  const float value = pad->as.pad.value;
  for (int i = 0; i < 2; i++)
    if (window->dilation[i] != 1 || size_least(sizes, image->dims[1 + i]) < 1 ||
        size_greatest(sizes, window->before[i]) >= window->size[i] ||
        size_greatest(sizes, window->after[i]) >= window->size[i])
      return false;
  return pool->as.pool.reduction == REDUCE_MAX &&
         (value == -INFINITY || (value <= 0 && is_never_negative(pad->inputs[0])));
}

// Adds the padding to the window, and takes it off `shape`. `axes` gives the pad's axis behind each of the image's.
static bool widen(SizeTable *sizes, const Node *pad, const int *axes, Window *window, Shape *shape) {
  const PadAttributes *amounts = &pad->as.pad;
  for (int axis = 0; axis < pad->shape.rank; axis++) {
    if (!amounts->before[axis] && !amounts->after[axis]) continue;
    if (axes[1] != axis && axes[2] != axis) return false;
    const int i = axes[2] == axis;
    // An amount that may be negative is a rule on the sizes, which a sum would hide.
    if (size_least(sizes, amounts->before[axis]) < 0 || size_least(sizes, amounts->after[axis]) < 0) return false;
    window->before[i] = (int32_t)size_add(sizes, window->before[i], amounts->before[axis]);
    window->after[i] = (int32_t)size_add(sizes, window->after[i], amounts->after[axis]);
    shape->dims[1 + i] = pad->inputs[0]->shape.dims[axis];
  }
  return true;
}

static Node *fold_pad(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_CONV && node->op != OP_POOL) return node;
  View view = {.source = node->inputs[0], .axes = {0, 1, 2, 3}};
  const bool viewed = view_of(graph->sizes, node->inputs[0], &view);
  const Node *pad = view.source;
  if (pad->op != OP_PAD || pad->as.pad.mode != PAD_CONSTANT || !node_elements(pad->inputs[0])) return node;

  Node wider = *node;
  Window *window = node->op == OP_CONV ? &wider.as.conv.window : &wider.as.pool.window;
  Shape shape = node->inputs[0]->shape;
  if (!widen(graph->sizes, pad, view.axes, window, &shape)) return node;
  if (node->op == OP_CONV ? pad->as.pad.value != 0 : !pool_can_take(graph->sizes, node, &shape, pad, window))
    return node;
  Node *inputs[] = {viewed ? view_leave(graph, &view, pad->inputs[0], shape) : pad->inputs[0], NULL, NULL};
  for (int i = 1; i < node->input_count; i++) inputs[i] = node->inputs[i];
  return rewrite_like(graph, &wider, inputs, node->input_count);
}

kiln_status pass_fold_padding(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){fold_pad, NULL}, NULL);
}
