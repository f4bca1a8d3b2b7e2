// How one output differs from what was expected, over many samples.
#ifndef KILN_BUILDER_COMPARISON_H
#define KILN_BUILDER_COMPARISON_H

#include "plan/discrepancy.h"
#include "plan/plan.h"

typedef struct Comparison {
  const Node *output;
  bool classifies;
  Discrepancy discrepancy;
  int64_t rows, agreeing_rows;
} Comparison;

// One for each output but the state, having seen nothing.
Comparison *comparisons_create(const Plan *plan, Arena *arena);
// Both are in the output's own type.
void comparison_add(Comparison *comparison, const void *got, const void *want);
double comparison_error(const Comparison *comparison);
double comparison_agreement(const Comparison *comparison);  // of the top class; -1 unless it classifies

// The node that computes an output, behind any reshapes and copies.
const Node *output_source(const Node *output);
// The position of the first of the greatest values.
int64_t top_class(const float *scores, int64_t count);
// The default for a precision.
double default_tolerance(kiln_precision precision);

#endif
