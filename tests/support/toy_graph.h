// Small float32 graphs, node for node as written: nothing is simplified or folded. A test fails at once on an error.
#ifndef KILN_TESTS_SUPPORT_TOY_GRAPH_H
#define KILN_TESTS_SUPPORT_TOY_GRAPH_H

#include "lower/uses.h"
#include "support/testing.h"

#define NODES(...) ((Node *[]){__VA_ARGS__, NULL})

static inline Node *toy_node(Graph *graph, Op op, Shape shape, Attributes as, Node **inputs) {
  Node description = {op, KILN_FLOAT32, shape, as, inputs};
  while (inputs[description.input_count]) description.input_count++;
  Node *node = graph_add(graph, &description);
  if (!node) fail_msg("%s", kiln_error_message());
  return node;
}

static inline Node *toy_input(Graph *graph, Shape shape) {
  return graph_add_input(graph, arena_printf(&graph->arena, "x%zu", graph->inputs.count), KILN_FLOAT32, &shape);
}
static inline Node *toy_constant(Graph *graph, Shape shape) {
  return graph_add_constant(graph, KILN_FLOAT32, &shape, &(void *){NULL});
}
static inline Node *toy_tanh(Graph *graph, Node *x) {
  return toy_node(graph, OP_MAP, SCALAR_SHAPE, (Attributes){.map = {MAP_TANH}}, NODES(x));
}
static inline Node *toy_add(Graph *graph, Node *x, Node *y) {
  return toy_node(graph, OP_MAP, SCALAR_SHAPE, (Attributes){.map = {MAP_ADD}}, NODES(x, y));
}
static inline Node *toy_softmax(Graph *graph, Node *x) {
  return toy_node(graph, OP_SOFTMAX, SCALAR_SHAPE, (Attributes){0}, NODES(x));
}
static inline Node *toy_reshape(Graph *graph, Node *x, Shape shape) {
  return toy_node(graph, OP_RESHAPE, shape, (Attributes){0}, NODES(x));
}
static inline Node *toy_concat(Graph *graph, int32_t axis, Node **inputs) {
  return toy_node(graph, OP_CONCAT, SCALAR_SHAPE, (Attributes){.concat = {axis}}, inputs);
}

// `count` indices of one axis, from `start` on.
static inline Node *toy_slice(Graph *graph, Node *x, int axis, int32_t start, int64_t count) {
  Attributes as = {.slice = {{0}}};
  for (int i = 0; i < x->shape.rank; i++) as.slice.step[i] = 1;
  as.slice.start[axis] = start;
  Shape shape = x->shape;
  shape.dims[axis] = count;
  return toy_node(graph, OP_SLICE, shape, as, NODES(x));
}

// Names the outputs and tidies the graph, which then lists the nodes depth first from each output in turn.
static inline Uses *toy_finish(Graph *graph, Node **outputs) {
  for (size_t i = 0; outputs[i]; i++)
    assert_ok(graph_add_output(graph, arena_printf(&graph->arena, "y%zu", i), outputs[i]));
  assert_ok(graph_tidy(graph));
  Uses *uses = ARENA_NEW(&graph->arena, Uses, 1);
  assert_ok(uses_find(graph, &graph->arena, uses));
  return uses;
}

#endif
