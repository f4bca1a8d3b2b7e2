// Climbs a ladder of sizes, on which each rung has about four times the work of the last. What suits a kernel is
// decided by how well its work fills the GPU, so the rungs that are kept lie where that changes: below them every
// kernel's time is that of its launch, and above them large tiles win everywhere. So a large batch or a small GPU gets
// smaller sizes.
#include "backends/cuda/compile/typical_sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#include "graph/size_rules.h"
#include "graph/unknowns.h"
#include "lower/group.h"

enum { SMALLEST_SIDE = 4, LARGEST_SIDE = 1 << 18, MOST_ELEMENTS = 1 << 26 };
// As ratios of a network's work to the time of its launches.
static const double least_load = 0.25, saturating_load = 4;

typedef struct Ladder {
  const Target *target;
  Graph *graph;
  SizeRules rules;
  uint32_t symbols;   // that the graph depends on
  int32_t most_axes;  // that are free in one input
} Ladder;

static void find_symbols(Ladder *ladder) {
  ladder->symbols = graph_unknowns(ladder->graph).symbols;
  for (size_t i = 0; i < ladder->graph->inputs.count; i++) {
    const Shape *shape = &ladder->graph->inputs.items[i].node->shape;
    int32_t axes = 0;
    for (int axis = 0; axis < shape->rank; axis++) axes += size_is_free(shape->dims[axis]);
    ladder->most_axes = (int32_t)max64(ladder->most_axes, axes);
  }
}

// The allowed sizes that are nearest to `side` on every free axis.
static bool find_rung(const Ladder *ladder, int64_t side, SymbolValues *sizes) {
  for (int s = 0; s < MAX_SYMBOLS; s++) sizes->of[s] = side;
  if (size_rules_satisfy(ladder->graph->sizes, &ladder->rules, sizes) != KILN_OK) return false;
  for (int s = 0; s < MAX_SYMBOLS; s++) sizes->of[s] = ladder->symbols >> s & 1 ? sizes->of[s] : 0;
  return true;
}

// Element-wise nodes are mostly fused, so only the others count. It is infinite if trials would take too much memory.
static double load_of(const Ladder *ladder, const Graph *bound) {
  double flops = 0, bytes = 0, launches = 1;
  for (size_t i = 0; i < bound->nodes.count; i++) {
    const Node *node = bound->nodes.items[i];
    if (node_is_constant(node)) continue;
    if (node_elements(node) > MOST_ELEMENTS) return INFINITY;
    if (node_is_injective(node)) continue;
    flops += node_flops(node);
    bytes += 2 * (double)node_bytes(node);
    launches += node->op != OP_INPUT;
  }
  return target_rough_seconds(ladder->target, flops, bytes) / (launches * ROUGH_LAUNCH_SECONDS);
}

static kiln_status measure_load(const Ladder *ladder, const SymbolValues *sizes, double *load) {
  double *values = HEAP_NEW(double, ladder->graph->sizes->expressions.count);
  if (!values) return error_status();
  sizes_evaluate(ladder->graph->sizes, sizes, values);
  Graph *bound = graph_copy_at(ladder->graph, values, 0);
  const bool lacks_memory = !bound && error_status() == KILN_ERROR_MEMORY;
  *load = bound ? load_of(ladder, bound) : INFINITY;
  graph_free(bound);
  free(values);
  return lacks_memory ? KILN_ERROR_MEMORY : KILN_OK;
}

static kiln_status climb(Ladder *ladder, TypicalSizes *typical) {
  TRY(graph_find_rules(ladder->graph, &ladder->rules));
  find_symbols(ladder);
  double load = 0;
  for (int64_t side = SMALLEST_SIDE;
       side <= LARGEST_SIDE && load<saturating_load; side *= ladder->most_axes> 1 ? 2 : 4) {
    SymbolValues sizes;
    if (!find_rung(ladder, side, &sizes) ||
        (typical->count && !memcmp(&sizes, &typical->items[typical->count - 1], sizeof sizes)))
      continue;
    const bool follows_an_idle_one = load < least_load;
    TRY(measure_load(ladder, &sizes, &load));
    if (isinf(load) && typical->count) break;
    if (follows_an_idle_one) typical->count = 0;
    if (typical->count == MOST_TYPICAL_SIZES)
      memmove(typical->items, typical->items + 1, (size_t)--typical->count * sizeof sizes);
    typical->items[typical->count++] = sizes;
  }
  return typical->count ? KILN_OK : fail(KILN_ERROR_UNSUPPORTED, "no usual sizes suit the network");
}

kiln_status typical_sizes_find(const Target *target, const Graph *graph, int32_t batch, TypicalSizes *typical) {
  Ladder ladder = {target, graph_copy(graph, batch)};
  *typical = (TypicalSizes){0};
  const kiln_status status = ladder.graph ? climb(&ladder, typical) : error_status();
  free(ladder.rules.items);
  graph_free(ladder.graph);
  return status;
}
