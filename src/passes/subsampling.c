// When all the readers of an image take only every s-th pixel, only those are computed. The stride moves up through
// maps and 1x1 convolutions until a wider window takes it in, and an operand that others need whole gets a slice.
#include <stdlib.h>

#include "base/numbers.h"
#include "graph/bind.h"
#include "graph/op_table.h"
#include "passes/rewrite.h"

// Every so many rows and columns, from the first. Zeroed, it means that no reader has been seen yet.
typedef struct Stride {
  int32_t along[2];
} Stride;

static const Stride whole = {{1, 1}};
enum { LARGEST_STRIDE = 1 << 12 };

static bool strides_equal(Stride a, Stride b) { return a.along[0] == b.along[0] && a.along[1] == b.along[1]; }

// The node's own steps along rows and columns, or NULL.
static int32_t *steps_of(Node *node) {
  if (node->op == OP_CONV) return node->as.conv.window.stride;
  if (node->op == OP_POOL) return node->as.pool.window.stride;
  return node->op == OP_SLICE && node->shape.rank == 4 ? node->as.slice.step + 1 : NULL;
}

static bool works_by_pixel(const Node *node) {
  return node->shape.rank == 4 && (node->op == OP_MAP || (node->op == OP_CONCAT && node->as.concat.axis == 3));
}

static bool has_usable_steps(Node *node) {
  const int32_t *steps = steps_of(node);
  return steps && min64(steps[0], steps[1]) > 0 && max64(steps[0], steps[1]) <= LARGEST_STRIDE;
}

// Whether result pixel (y, x) reads just the input's pixel (y, x) times the steps.
static bool reads_single_pixels(Node *node) {
  if (!has_usable_steps(node) || node->op == OP_POOL) return false;
  const Window *window = &node->as.conv.window;
  for (int i = 0; i < 2; i++)
    if (node->op == OP_SLICE ? node->as.slice.start[1 + i] != 0
                             : window->size[i] != 1 || window->before[i] || window->after[i])
      return false;
  return true;
}

// Two sizes that a rule holds equal may differ and yet be equal once they are thinned, and so it is with the rule that
// a slice lies inside its operand. Such a node is computed whole, so that the rule stays.
static bool has_rule_on_pixels(SizeTable *sizes, Node *node) {
  if (node->op == OP_CONV || node->op == OP_POOL) return false;
  for (int i = 0; i < node->input_count; i++) {
    for (int axis = 1; axis <= 2; axis++) {
      const Size from = node->inputs[i]->shape.dims[axis], to = node->shape.dims[axis];
      if (!size_is_free(from) && !size_is_free(to)) continue;
      if (node->op != OP_SLICE
              ? from != 1 && from != to
              : node->as.slice.start[axis] != 0 || to != size_divide_up(sizes, from, node->as.slice.step[axis]))
        return true;
    }
  }
  return false;
}

static Stride stride_wanted(Node *reader, int operand, Stride taken) {
  const Shape *shape = &reader->inputs[operand]->shape;
  if (works_by_pixel(reader))
    return shape->dims[1] == reader->shape.dims[1] && shape->dims[2] == reader->shape.dims[2] ? taken : whole;
  if (operand > 0 || !reads_single_pixels(reader)) return whole;
  const int32_t *steps = steps_of(reader);
  return (Stride){{steps[0] * taken.along[0], steps[1] * taken.along[1]}};
}

// Leaves in `taken` the stride at which each node is to be computed.
static bool choose_strides(const Graph *graph, Stride *taken) {
  bool any = false;
  for (size_t i = 0; i < graph->outputs.count; i++) taken[graph->outputs.items[i].node->index] = whole;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    Node *node = graph->nodes.items[i];
    const bool may_thin = works_by_pixel(node) || has_usable_steps(node);
    const bool has_rule = may_thin && has_rule_on_pixels(graph->sizes, node);
    if (!may_thin || has_rule || node->shape.batched > 1 || !node_elements(node) ||
        max64(taken[i].along[0], taken[i].along[1]) > LARGEST_STRIDE)
      taken[i] = whole;
    any |= !strides_equal(taken[i], whole);
    for (int j = 0; j < node->input_count; j++) {
      Stride *input = &taken[node->inputs[j]->index];
      const Stride wanted = has_rule ? whole : stride_wanted(node, j, taken[i]);
      *input = !input->along[0] || strides_equal(*input, wanted) ? wanted : whole;
    }
  }
  return any;
}

static Shape thinned(SizeTable *sizes, Shape shape, Stride stride) {
  for (int i = 0; i < 2; i++) shape.dims[1 + i] = size_divide_up(sizes, shape.dims[1 + i], stride.along[i]);
  return shape;
}

static Node *subsample(Graph *graph, Node *x, Stride stride) {
  const Shape shape = thinned(graph->sizes, x->shape, stride);
  const SliceAttributes every = {.step = {1, stride.along[0], stride.along[1], 1}};
  if (shape_equal(&shape, &x->shape)) return x;
  return op_node(graph, &(Node){OP_SLICE, .shape = shape, .as.slice = every, .inputs = &x, .input_count = 1});
}

// Every reader of a thinned node is adjusted too, so nodes can change in place.
static kiln_status apply_stride(Graph *graph, Node *node, const Stride *taken) {
  const Stride own = taken[node->index];
  const bool thins = !strides_equal(own, whole);
  int32_t *steps = steps_of(node);
  for (int i = 0; steps && i < 2; i++) steps[i] = steps[i] * own.along[i] / taken[node->inputs[0]->index].along[i];
  if (!thins) return KILN_OK;
  graph->layer = node->layer;
  for (int i = 0; !steps && i < node->input_count; i++) {
    if (!strides_equal(taken[node->inputs[i]->index], whole)) continue;
    Node *operand = subsample(graph, node->inputs[i], own);
    if (!operand) return error_status();
    node->inputs[i] = operand;
  }
  node->shape = thinned(graph->sizes, node->shape, own);
  node->result_of = NULL;
  return KILN_OK;
}

static kiln_status hoist(Optimiser *optimiser) {
  Graph *graph = optimiser->graph;
  const size_t count = graph->nodes.count;
  Stride *taken = HEAP_NEW(Stride, count);
  if (!taken) return error_status();
  kiln_status status = KILN_OK;
  optimiser->changed = choose_strides(graph, taken);
  for (size_t i = 0; optimiser->changed && i < count && status == KILN_OK; i++)
    status = apply_stride(graph, graph->nodes.items[i], taken);
  free(taken);
  return status == KILN_OK && optimiser->changed ? graph_tidy(graph) : status;
}

// Dividing a free size twice does not always give the same expression as dividing it once, so a copy goes first.
kiln_status pass_hoist_subsampling(Optimiser *optimiser) {
  if (!graph_has_free_sizes(optimiser->graph)) return hoist(optimiser);
  Optimiser trial = {graph_copy(optimiser->graph, 0)};
  kiln_status status = trial.graph ? hoist(&trial) : error_status();
  if (status == KILN_OK && trial.changed) status = graph_verify(trial.graph);
  graph_free(trial.graph);
  if (status == KILN_ERROR_MEMORY) return status;
  return status == KILN_OK && trial.changed ? hoist(optimiser) : KILN_OK;
}
