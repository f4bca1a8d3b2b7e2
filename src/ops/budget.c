// Keeps the account of what constant folding has cost.
#include "ops/budget.h"

#include <math.h>

#include "backends/reference/reference.h"
#include "base/limits.h"
#include "graph/overlap.h"

// For each byte of the model's own weights.
enum { STEPS_PER_BYTE = 64, BYTES_PER_BYTE = 8 };
enum { SMALL_ELEMENTS = 1 << 12, MOST_GROWN_ELEMENTS = 1 << 22 };

// About how often the reference's innermost loop turns.
static double steps_of(const Node *node) {
  const double results = (double)node_elements(node);
  double steps = results + node_flops(node) / 2;
  for (int i = 0; i < node->input_count; i++) steps += (double)node_elements(node->inputs[i]);
  if (node->op == OP_POOL) steps += results * node->as.pool.window.size[0] * node->as.pool.window.size[1];
  if (node->op == OP_TOP_K)
    steps += (double)node_elements(node->inputs[0]) * log2((double)shape_last(&node->shape) + 1);
  if (node->op == OP_SUPPRESS) steps += results * (double)suppress_box_count(node);
  return steps;
}

static double given_bytes(const Graph *graph) { return graph->constant_bytes - graph->folding.bytes; }

kiln_status budget_spend(Graph *graph, double steps) {
  graph->folding.steps += steps;
  if (graph->folding.steps <= LIMIT_FOLDING_STEPS + STEPS_PER_BYTE * given_bytes(graph)) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "computing the model's constants takes more than the limit of %d steps",
              LIMIT_FOLDING_STEPS);
}

kiln_status budget_charge(Graph *graph, const Node *node, int evaluations) {
  Folding *folding = &graph->folding;
  const size_t needed = node_bytes(node) + reference_scratch_bytes(node);
  if (folding->bytes + (double)needed > LIMIT_FOLDED_BYTES + BYTES_PER_BYTE * given_bytes(graph))
    return fail(KILN_ERROR_LIMIT, "computing the model's constants needs more than the limit of %d MiB",
                LIMIT_FOLDED_BYTES >> 20);
  TRY(budget_spend(graph, evaluations * steps_of(node)));
  folding->bytes += (double)node_bytes(node);
  return KILN_OK;
}

Node *budget_add_constant(Graph *graph, kiln_type type, const Shape *shape, void **data) {
  if (shape_check(shape) != KILN_OK || budget_charge(graph, &(Node){OP_CONSTANT, type, *shape}, 1) != KILN_OK)
    return NULL;
  return graph_add_constant(graph, type, shape, data);
}

bool budget_lets_grow(const Graph *graph, int64_t elements) {
  const bool has_room = graph->folding.bytes < (LIMIT_FOLDED_BYTES + BYTES_PER_BYTE * given_bytes(graph)) / 4;
  return elements <= (has_room ? MOST_GROWN_ELEMENTS : SMALL_ELEMENTS);
}
