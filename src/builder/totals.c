// Sums over a graph's nodes.
#include "builder/totals.h"

double graph_flops(const Graph *graph) {
  double flops = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) flops += node_flops(graph->nodes.items[i]);
  return flops;
}

double graph_cost(const Graph *graph) {
  enum { PER_ELEMENT = 16, PER_NODE = 1000 };
  double cost = graph_flops(graph);
  for (size_t i = 0; i < graph->nodes.count; i++)
    cost += PER_NODE + PER_ELEMENT * (double)node_elements(graph->nodes.items[i]);
  return cost;
}

uint64_t graph_weight_bytes(const Graph *graph) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_CONSTANT) bytes += node_bytes(graph->nodes.items[i]);
  return bytes;
}

int64_t graph_fixed_batch(const Graph *graph) {
  const Shape *shape = graph->inputs.count ? &graph->inputs.items[0].node->shape : NULL;
  return shape && shape->rank > 1 && shape->dims[0] > 0 ? shape->dims[0] : 1;
}
