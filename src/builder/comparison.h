// How one output differs from what was expected, over many samples.
#ifndef KILN_BUILDER_COMPARISON_H
#define KILN_BUILDER_COMPARISON_H

#include "plan/discrepancy.h"
#include "plan/plan.h"

enum { MOST_TARGETS = 8 };

typedef struct Comparison {
  const Node *output;
  bool classifies;
  Discrepancy discrepancy;
  int targets;  // see output_targets
  Discrepancy by_target[MOST_TARGETS];
  int64_t elements;      // that were added, finite or not
  int64_t other_shapes;  // the samples on which the two had different shapes
  int64_t rows, agreeing_rows;
  double squared_logit_error;
  int64_t logit_rows;
} Comparison;

// One for each output but the state, having seen nothing.
Comparison *comparisons_create(const Plan *plan, Arena *arena);
// For a plan with free sizes: the next sample has the outputs of this graph, which is the plan's at that sample's
// sizes.
void comparisons_bind(Comparison *comparisons, const Graph *graph);
// Both are in the output's own type. If the data has given them different shapes, the error is infinite.
void comparison_add(Comparison *comparison, const kiln_buffer *got, const kiln_buffer *want);
// Both are the values of output_logits, and have so many elements.
void comparison_add_logits(Comparison *comparison, const float *got, const float *want, int64_t elements);
double comparison_error(const Comparison *comparison);
double comparison_agreement(const Comparison *comparison);  // of the top class; -1 unless it classifies
// The relative error that the probabilities would have, for these errors in the logits, on a sample midway between two
// classes. That is where it is greatest, and unlike the output's own error it does not vanish when the network is
// confident. It is -1 when no logits were added.
double comparison_logit_error(const Comparison *comparison);

// How many quantities an output predicts side by side along its last axis, each perhaps in a unit of its own, as a
// price and a rate. It is 1 for an output that is judged as a whole, such as a picture or the scores of classes.
int output_targets(const Plan *plan, int port);
// The input of the softmax or the sigmoid that computes an output, or NULL.
const Node *output_logits(const Node *output);
// The position of the first of the greatest values. A lone score is the probability of the second of two classes.
int64_t top_class(kiln_type type, const void *scores, int64_t first, int64_t count);
// The default for a precision.
double default_tolerance(kiln_precision precision);

#endif
