// The error in each of a model's layers, between a baseline and a simulation of a plan's arithmetic.
#ifndef KILN_BUILDER_LAYER_ERRORS_H
#define KILN_BUILDER_LAYER_ERRORS_H

#include <kiln/unstable/verify.h>

#include "builder/simulator.h"
#include "plan/plan.h"

// A zeroed one may be closed.
typedef struct LayerErrors {
  Simulator simulator;
  struct WatchedLayer **of_node, **of_baseline_node;  // NULL for a node that is no layer's value in both
  Arena arena;
} LayerErrors;

// Close it even after a failure. `baseline` is the model's graph, or the plan's own.
kiln_status layer_errors_open(const Plan *plan, const Graph *baseline, LayerErrors *errors);
void layer_errors_close(LayerErrors *errors);
// Runs the baseline on the inputs that it holds, and then the plan's graph on the same.
kiln_status layer_errors_run(LayerErrors *errors, Simulator *baseline);
// Fills in the layers, given `passed` and `tolerance`.
kiln_status layer_errors_show(const LayerErrors *errors, Arena *arena, kiln_verification *shown);

#endif
