// Compares outputs.
#include "builder/comparison.h"

#include "base/numbers.h"
#include "base/types.h"
#include "plan/ports.h"

double default_tolerance(kiln_precision precision) {
  static const double tolerances[] = {
      [KILN_PRECISION_FP32] = 1e-4, [KILN_PRECISION_FP16] = 1e-2, [KILN_PRECISION_INT8] = 1e-1};
  return tolerances[precision];
}

const Node *output_source(const Node *output) {
  while (output->op == OP_RESHAPE || node_is_map(output, MAP_COPY)) output = output->inputs[0];
  return output;
}

// A row of scores that has labels, comes from a softmax, or is too long to be a box.
static bool looks_like_scores(const Node *output, bool has_labels) {
  enum { LONGEST_BOX = 4 };
  const int64_t classes = shape_last(&output->shape);
  if (!node_is_real(output) || classes < 2 || output->shape.rank < 2 ||
      node_elements(output) != output->shape.dims[0] * classes)
    return false;
  return has_labels || output_source(output)->op == OP_SOFTMAX || classes > LONGEST_BOX;
}

Comparison *comparisons_create(const Plan *plan, Arena *arena) {
  const Graph *graph = plan->graph;
  Comparison *comparisons = ARENA_NEW(arena, Comparison, ports_received(graph));
  for (int i = 0; comparisons && i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    comparisons[i] = (Comparison){output, looks_like_scores(output, plan->labels && plan->labels[i].count)};
  }
  return comparisons;
}

int64_t top_class(const float *scores, int64_t count) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++)
    if (scores[i] > scores[best]) best = i;
  return best;
}

void comparison_add(Comparison *comparison, const void *got, const void *want) {
  enum { CHUNK = 256 };
  const Node *output = comparison->output;
  const int64_t count = node_elements(output), classes = shape_last(&output->shape);
  for (int64_t first = 0; first < count; first += CHUNK) {
    double a[CHUNK], b[CHUNK];
    const size_t size = (size_t)min64(CHUNK, count - first), offset = (size_t)first * type_size(output->type);
    elements_to_doubles(output->type, (const char *)got + offset, size, a);
    elements_to_doubles(output->type, (const char *)want + offset, size, b);
    discrepancy_add_doubles(&comparison->discrepancy, a, b, size);
  }
  for (int64_t first = 0; comparison->classifies && first < count; first += classes, comparison->rows++)
    comparison->agreeing_rows +=
        top_class((const float *)got + first, classes) == top_class((const float *)want + first, classes);
}

double comparison_error(const Comparison *comparison) {
  return discrepancy_error(&comparison->discrepancy, node_is_real(comparison->output));
}

double comparison_agreement(const Comparison *comparison) {
  return comparison->rows ? (double)comparison->agreeing_rows / (double)comparison->rows : -1;
}
