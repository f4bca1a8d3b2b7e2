// Chooses the range of generated pictures for a model that seems to scale its own input.
#include <math.h>

#include "base/callbacks.h"
#include "builder/precision/check.h"

// Whether most GEMMs peak at values of the size that training leads to.
static bool is_ordinary(const Statistics *statistics) {
  enum { ORDINARY_PEAK = 50 };
  const Graph *graph = statistics->simulator->graph;
  int balance = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const ValueRange extent = statistics->nodes[i].extent;
    if (node_flops(graph->nodes.items[i]) > 0) balance += fmaxf(-extent.low, extent.high) <= ORDINARY_PEAK ? 1 : -1;
  }
  return balance >= 0;
}

// A model that rescales its input suggests pixels from 0 to 255, yet many were trained on inputs that had been scaled
// already. Those show it: most of their layers are ordinary only for the small inputs.
kiln_status collect_on_likeliest_range(AccuracyCheck *check, Statistics *statistics) {
  const kiln_build_options *options = &check->build->options;
  Plan *plan = &check->build->plan;
  TRY(statistics_collect(statistics));
  const bool is_a_guess = check->samples.generated && plan->preprocess.scaling_known &&
                          node_is_real(check->graph->inputs.items[0].node) && !options->preprocess && !options->scale &&
                          !options->mean && !options->std;
  if (!is_a_guess || is_ordinary(statistics)) return KILN_OK;
  const ValueRange pixels = plan->self_test.ranges[0];
  plan->self_test.ranges[0] = (ValueRange){-1, 1};
  TRY(statistics_collect(statistics));
  if (is_ordinary(statistics)) {
    check->build->knows_expected = false;
    plan->preprocess.scaling_known = false;  // so images are refused, and not fed at a range that was never checked
    report(options->callbacks, KILN_LOG_NOTICE,
           "the model rescales its input, but behaves as if it was trained on inputs that were scaled already, so it "
           "takes images only if --preprocess says how to scale them");
    return KILN_OK;
  }
  plan->self_test.ranges[0] = pixels;
  return statistics_collect(statistics);
}
