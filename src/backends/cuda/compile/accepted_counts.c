// A count on the device saves a wait, but the buffers and grids that depend on it are for its bound. So it is accepted
// only where those stay modest, even for large inputs.
#include "backends/cuda/compile/accepted_counts.h"

#include <stdlib.h>

#include "graph/counts.h"

enum { LARGE_SIDE = 2048, MOST_ELEMENTS = 1 << 26 };

static bool depends_on(const SizeTable *sizes, const Node *node, int32_t number) {
  return node_next_count(sizes, node, number - 1) == number;
}

// The host fills in tables of taps, and finds a batch's samples, by sizes that it knows.
static bool can_wait_for_count(const Node *node, const double *greatest) {
  double elements = 1;
  for (int axis = 0; axis < node->shape.rank; axis++) elements *= size_real_value(greatest, node->shape.dims[axis]);
  return elements <= MOST_ELEMENTS && node->op != OP_TAPS && !node->shape.batched;
}

// Each later count is taken for 1 here, since it is judged in its turn.
static bool has_modest_bound(const Graph *graph, int32_t number, int32_t *counts, double *least) {
  const SizeTable *sizes = graph->sizes;
  double *greatest = least + sizes->expressions.count;
  SymbolValues large;
  for (int s = 0; s < MAX_SYMBOLS; s++) large.of[s] = s == graph_samples_symbol(graph) ? 1 : LARGE_SIDE;
  for (size_t i = 0; i < sizes->counts.count; i++) counts[i] = (int32_t)i <= number ? -1 : 1;
  sizes_evaluate_bounds_with(sizes, &large, counts, least, greatest);
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (depends_on(sizes, graph->nodes.items[i], number) && !can_wait_for_count(graph->nodes.items[i], greatest))
      return false;
  return size_real_value(greatest, sizes->counts.items[number]) <= MOST_ELEMENTS;
}

bool cuda_accepts_count(const Graph *graph, const Node *binder) {
  int32_t *counts = HEAP_NEW(int32_t, graph->sizes->counts.count);
  double *values = HEAP_NEW(double, 2 * graph->sizes->expressions.count);
  const bool accepts =
      counts && values && has_modest_bound(graph, node_bound_count(graph->sizes, binder), counts, values);
  free(counts);
  free(values);
  return accepts;
}
