// Compares outputs.
#include "builder/comparison.h"

#include <math.h>

#include "base/numbers.h"
#include "base/types.h"
#include "builder/class_outputs.h"
#include "plan/ports.h"

// A logit below minus this has been masked out.
#define MASKED_LOGIT 5e3f
// A trained classifier's logits span about this much. An input unlike its data may drive them much further, and their
// errors grow in proportion, which says nothing about the samples that lie between two classes.
#define ORDINARY_LOGIT_RANGE 30

double default_tolerance(kiln_precision precision) {
  static const double tolerances[] = {
      [KILN_PRECISION_FP32] = 1e-4, [KILN_PRECISION_FP16] = 1e-2, [KILN_PRECISION_INT8] = 1e-1};
  return tolerances[precision];
}

// A softmax along another axis than the last is transposed on its way out.
static const Node *untransposed_source(const Node *output) {
  const Node *source = output_source(output);
  return source->op == OP_TRANSPOSE ? output_source(source->inputs[0]) : source;
}

const Node *output_logits(const Node *output) {
  const Node *source = untransposed_source(output);
  const bool has_logits = source->op == OP_SOFTMAX || node_is_map(source, MAP_SIGMOID);
  return has_logits && node_is_narrow_real(source) && source->inputs[0]->op != OP_CONSTANT ? source->inputs[0] : NULL;
}

// A row of scores that has labels, comes from a softmax, is too long to be a box, or is one sigmoid.
static bool looks_like_scores(const Node *output, bool has_labels) {
  enum { LONGEST_BOX = 4 };
  const int64_t classes = shape_last(&output->shape);
  if (classes == 1 && !is_lone_sigmoid(output)) return false;
  if (!node_is_real(output) || classes < 1 || output->shape.rank < 2 ||
      node_elements(output) != output->shape.dims[0] * classes)
    return false;
  return has_labels || classes == 1 || output_source(output)->op == OP_SOFTMAX || classes > LONGEST_BOX;
}

int output_targets(const Plan *plan, int port) {
  const Node *output = plan->graph->outputs.items[port].node;
  const int64_t columns = output_last_size(output);
  const bool has_classes = output_logits(output) || (plan->labels && plan->labels[port].count);
  if (has_classes || size_is_free(columns) || output->shape.rank < 2 || output->shape.rank > 3) return 1;
  return columns > 1 && columns <= MOST_TARGETS ? (int)columns : 1;
}

Comparison *comparisons_create(const Plan *plan, Arena *arena) {
  const Graph *graph = plan->graph;
  Comparison *comparisons = ARENA_NEW(arena, Comparison, ports_received(graph));
  for (int i = 0; comparisons && i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    comparisons[i] = (Comparison){output, looks_like_scores(output, plan->labels && plan->labels[i].count),
                                  .targets = output_targets(plan, i)};
  }
  return comparisons;
}

void comparisons_bind(Comparison *comparisons, const Graph *graph) {
  for (int i = 0; i < ports_received(graph); i++) comparisons[i].output = graph->outputs.items[i].node;
}

int64_t top_class(kiln_type type, const void *scores, int64_t first, int64_t count) {
  int64_t best = 0;
  double score = 0, highest = 0;
  for (int64_t i = 0; i < count; i++) {
    elements_to_doubles(type, (const char *)scores + (size_t)(first + i) * type_size(type), 1, &score);
    if (i > 0 && !(score > highest)) continue;
    best = i;
    highest = score;
  }
  return count == 1 ? score > 0.5 : best;
}

void comparison_add(Comparison *comparison, const kiln_buffer *got, const kiln_buffer *want) {
  enum { CHUNK = 256 };
  const Node *output = comparison->output;
  const int64_t count = buffer_elements(want), classes = want->shape.rank ? want->shape.dims[want->shape.rank - 1] : 1;
  if (!buffer_shapes_equal(got, want)) {
    comparison->other_shapes++;
    return;
  }
  comparison->elements += count;
  for (int64_t first = 0; first < count; first += CHUNK) {
    double a[CHUNK], b[CHUNK];
    const size_t size = (size_t)min64(CHUNK, count - first), offset = (size_t)first * type_size(output->type);
    elements_to_doubles(output->type, (const char *)got->data + offset, size, a);
    elements_to_doubles(output->type, (const char *)want->data + offset, size, b);
    discrepancy_add_doubles(&comparison->discrepancy, a, b, size);
    for (size_t i = 0; comparison->targets > 1 && i < size; i++)
      discrepancy_add_doubles(&comparison->by_target[(first + (int64_t)i) % comparison->targets], &a[i], &b[i], 1);
  }
  for (int64_t first = 0; comparison->classifies && first < count; first += classes, comparison->rows++)
    comparison->agreeing_rows +=
        top_class(output->type, got->data, first, classes) == top_class(output->type, want->data, first, classes);
}

// The variance of the errors over a row's classes, since an error that all share cancels in a softmax. A sigmoid is a
// softmax of its logit and zero.
void comparison_add_logits(Comparison *comparison, const float *got, const float *want, int64_t elements) {
  const Node *logits = output_logits(comparison->output);
  const bool is_softmax = untransposed_source(comparison->output)->op == OP_SOFTMAX;
  const int64_t classes = is_softmax ? shape_last(&logits->shape) : 1;
  for (int64_t first = 0; classes && first + classes <= elements; first += classes) {
    double count = !is_softmax, sum = 0, squares = 0, high = count ? 0 : -INFINITY, low = count ? 0 : INFINITY;
    for (int64_t i = first; i < first + classes; i++) {
      if (!isfinite(want[i]) || want[i] < -MASKED_LOGIT) continue;
      const double error = (double)got[i] - want[i];
      count++, sum += error, squares += error * error;
      high = fmax(high, want[i]), low = fmin(low, want[i]);
    }
    if (count < 2) continue;
    const double variance = (squares - sum * sum / count) / (count - 1);
    const double excess = fmax(1, (high - low) / ORDINARY_LOGIT_RANGE);
    // Midway between two classes, the probabilities' relative error is half the difference of their logits' errors.
    comparison->squared_logit_error += variance / 2 / (excess * excess);
    comparison->logit_rows++;
  }
}

double comparison_logit_error(const Comparison *comparison) {
  if (!comparison->logit_rows) return -1;
  return isnan(comparison->squared_logit_error)
             ? INFINITY
             : sqrt(fmax(comparison->squared_logit_error, 0) / (double)comparison->logit_rows);
}

double comparison_error(const Comparison *comparison) {
  if (comparison->other_shapes) return INFINITY;
  return discrepancy_error(&comparison->discrepancy, node_is_real(comparison->output));
}

double comparison_agreement(const Comparison *comparison) {
  return comparison->rows ? (double)comparison->agreeing_rows / (double)comparison->rows : -1;
}
