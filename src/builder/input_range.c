// A model that rescales its input suggests pixels from 0 to 255, yet many were trained on inputs that had been scaled
// already. Those show it: most of their GEMMs have results of an ordinary size only for the small inputs.
#include <math.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "builder/pictures.h"
#include "graph/bind.h"

// Counts a GEMM up if it peaks at a value of the size that training leads to, and else down.
static kiln_status weigh_peak(void *balance, const Node *node, const void *data) {
  enum { ORDINARY_PEAK = 50 };
  if (node_flops(node) <= 0 || !node_is_narrow_real(node)) return KILN_OK;
  const float *values = data;
  const int64_t count = node_elements(node);
  int64_t i = 0;
  while (i < count && fabsf(values[i]) <= ORDINARY_PEAK) i++;
  *(int *)balance += i == count ? 1 : -1;
  return KILN_OK;
}

// On a generated picture within the self-test's range.
static kiln_status behaves_ordinarily(const Plan *plan, Simulator *simulator, bool *is_ordinary) {
  int balance = 0;
  simulator_reset(simulator);
  self_test_fill(&plan->self_test, simulator->graph, 0, simulator->inputs);
  pictures_draw(plan, simulator->graph, 1, simulator->inputs);
  // The data may give sizes that break a rule, and the layers before that have then had their say.
  const kiln_status status = simulator_run(simulator, &(Observer){weigh_peak, &balance});
  if (status != KILN_ERROR_SHAPE || !simulator->interprets) TRY(status);
  *is_ordinary = balance >= 0;
  return KILN_OK;
}

static kiln_status compare_ranges(Build *build, Simulator *simulator) {
  Plan *plan = &build->plan;
  bool is_ordinary;
  TRY(behaves_ordinarily(plan, simulator, &is_ordinary));
  if (is_ordinary) return KILN_OK;
  const ValueRange pixels = plan->self_test.ranges[0];
  plan->self_test.ranges[0] = (ValueRange){-1, 1};
  TRY(behaves_ordinarily(plan, simulator, &is_ordinary));
  if (!is_ordinary) {
    plan->self_test.ranges[0] = pixels;
    return KILN_OK;
  }
  build->knows_expected = false;
  plan->preprocess.scaling_known = false;
  report(build->options.callbacks, KILN_LOG_NOTICE,
         "the model rescales its input, but behaves as if it was trained on inputs that were scaled already, so it "
         "takes images only if --preprocess says how to scale them");
  return KILN_OK;
}

kiln_status build_check_own_scaling(Build *build) {
  const kiln_build_options *options = &build->options;
  const Plan *plan = &build->plan;
  const bool was_given = options->preprocess || options->scale || options->mean || options->std;
  if (was_given || !plan->preprocess.scaling_known || !node_is_real(plan->graph->inputs.items[0].node)) return KILN_OK;
  Simulator simulator;
  kiln_status status = simulator_open(plan->graph, SIMULATE_FP32, &simulator);
  if (status == KILN_OK) status = simulator_bind(&simulator, &build->sizes);
  if (status == KILN_OK) status = compare_ranges(build, &simulator);
  simulator_close(&simulator);
  return status;
}
