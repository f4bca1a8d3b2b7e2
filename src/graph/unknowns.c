// Looks through every size that the nodes hold.
#include "graph/unknowns.h"

#include "graph/counts.h"
#include "graph/op_table.h"

static uint32_t all_symbols_of(const SizeTable *sizes, const Node *node) {
  uint32_t symbols = node_symbols(sizes, node);
  if (node->op == OP_BIND_COUNT) symbols |= size_symbols(sizes, size_count_bound(sizes, node_bound_count(sizes, node)));
  for (int axis = 0; axis < node->shape.rank; axis++) symbols |= size_symbols(sizes, node->shape.dims[axis]);
  for (const Field *field = op_info(node->op)->fields; field->name; field++)
    for (int i = 0; field->kind == FIELD_SIZE && i < field->count; i++)
      symbols |= size_symbols(sizes, ((const int32_t *)((const char *)&node->as + field->offset))[i]);
  return symbols;
}

static bool binds_count(const Graph *graph, size_t end, int32_t number) {
  while (end-- > 0)
    if (graph->nodes.items[end]->op == OP_BIND_COUNT &&
        node_bound_count(graph->sizes, graph->nodes.items[end]) == number)
      return true;
  return false;
}

Unknowns graph_unknowns(const Graph *graph) {
  Unknowns unknowns = {0};
  for (size_t i = 0; graph->sizes->expressions.count && i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    unknowns.symbols |= all_symbols_of(graph->sizes, node);
    unknowns.bound_counts |= node->op == OP_BIND_COUNT;
    FOR_EACH_COUNT (count, graph->sizes, node)
      unknowns.given_counts = unknowns.given_counts || !binds_count(graph, i, count);
  }
  return unknowns;
}
