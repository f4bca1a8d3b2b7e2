// Replaces each free size by its value.
#include "graph/bind.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "graph/bodies.h"
#include "graph/op_table.h"
#include "graph/size_rules.h"
#include "graph/taps.h"

bool graph_has_free_sizes(const Graph *graph) {
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (shape_has_free_size(&graph->inputs.items[i].node->shape)) return true;
  return false;
}

bool graph_needs_binding(const Graph *graph) { return graph_has_free_sizes(graph) || graph_has_cuts(graph); }

Shape shape_bind(const Shape *shape, const double *values) {
  Shape bound = *shape;
  for (int axis = 0; axis < shape->rank; axis++) bound.dims[axis] = size_value(values, shape->dims[axis]);
  return bound;
}

static void bind_attributes(Node *node, const double *values) {
  for (const Field *field = op_info(node->op)->fields; field->name; field++) {
    int32_t *words = (int32_t *)((char *)&node->as + field->offset);
    for (int i = 0; field->kind == FIELD_SIZE && i < field->count; i++)
      words[i] = (int32_t)min64(size_value(values, words[i]), INT32_MAX);
  }
}

static kiln_status make_constant(Node *node, const double *values, Arena *arena) {
  void *data = arena_array(arena, 1, node_bytes(node));
  if (!data) return error_status();
  if (node->op == OP_TAPS) TRY(taps_fill(node, data));
  for (int64_t i = 0; node->op != OP_TAPS && i < node_elements(node); i++) {
    const double value = node->op == OP_IOTA ? (double)i : size_real_value(values, node->sizes[i]);
    node_store(node, &value, (size_t)i, 1, data);
  }
  node->op = OP_CONSTANT;
  node->data = data;
  node->sizes = NULL;
  memset(&node->as, 0, sizeof node->as);
  return KILN_OK;
}

kiln_status node_bind(Node *node, const double *values, Arena *arena) {
  node->shape = shape_bind(&node->shape, values);
  TRY(shape_check(&node->shape));
  bind_attributes(node, values);
  if (node->op == OP_BIND_COUNT) node->op = OP_RESHAPE;
  return op_is_made_by_binding(node->op) ? make_constant(node, values, arena) : KILN_OK;
}

static kiln_status bind_nodes(Graph *graph, const double *values) {
  for (size_t i = 0; i < graph->nodes.count; i++) TRY(node_bind(graph->nodes.items[i], values, &graph->arena));
  return graph_verify(graph);
}

Graph *graph_bind(const Graph *graph, const double *values, int64_t batch) {
  Graph *bound = graph_copy_at(graph, values, batch);
  if (bound && bind_nodes(bound, values) == KILN_OK) return bound;
  graph_free(bound);
  return NULL;
}

// A plan's self-test takes the number of its values from these shapes, so they must not change.
static Graph *estimate(const Graph *graph, const SymbolValues *symbols, int64_t batch) {
  enum { TYPICAL_COUNT = 100 };
  const SizeTable *sizes = graph->sizes;
  Graph *copy = graph_copy(graph, batch);
  int32_t *counts = copy ? ARENA_NEW(&copy->arena, int32_t, sizes->counts.count) : NULL;
  double *values = counts ? ARENA_NEW(&copy->arena, double, copy->sizes->expressions.count) : NULL;
  if (!values) return graph_free(copy), NULL;
  for (size_t i = 0; i < sizes->counts.count; i++) counts[i] = TYPICAL_COUNT;
  sizes_evaluate_with(copy->sizes, symbols, counts, values);
  for (size_t i = 0; i < copy->nodes.count; i++) {
    Shape *shape = &copy->nodes.items[i]->shape;
    for (int axis = 0; axis < shape->rank; axis++) shape->dims[axis] = max64(size_value(values, shape->dims[axis]), 0);
  }
  return copy;
}

Graph *graph_at_sizes(Graph *graph, const SymbolValues *symbols, int64_t batch) {
  SizeRules rules;
  double *values = NULL;
  Graph *bound = NULL;
  if (graph_find_rules(graph, &rules) == KILN_OK && (values = HEAP_NEW(double, graph->sizes->expressions.count)) &&
      size_rules_check(graph->sizes, &rules, symbols, values) == KILN_OK)
    bound = graph_bind_symbols(graph, symbols, batch);
  free(values);
  free(rules.items);
  return bound;
}

Graph *graph_bind_symbols(const Graph *graph, const SymbolValues *symbols, int64_t batch) {
  if (graph_has_cuts(graph)) return estimate(graph, symbols, batch);
  if (!graph_has_free_sizes(graph)) return graph_copy(graph, batch);
  double *values = HEAP_NEW(double, graph->sizes->expressions.count);
  if (!values) return NULL;
  sizes_evaluate(graph->sizes, symbols, values);
  Graph *bound = graph_bind(graph, values, batch);
  free(values);
  return bound;
}
