// Tries one choice of layers in the simulator.
#include <math.h>

#include "builder/comparison.h"
#include "builder/guard/guard.h"
#include "plan/ports.h"

kiln_status guard_lower(const Guard *guard, Graph *graph, const bool *keep_float) {
  if (!guard_is_int8(guard)) return precision_lower_to_half(graph, keep_float);
  return precision_lower_to_int8(graph, keep_float, &guard->calibration);
}

static kiln_status measure_self_test(const Plan *plan, Simulator *simulator, bool has_just_run, double *error) {
  float *values = ARENA_NEW(&simulator->arena, float, self_test_value_count(plan->graph));
  if (!values) return error_status();
  if (!has_just_run) {
    self_test_fill(&plan->self_test, plan->graph, 0, simulator->inputs);
    TRY(simulator_run(simulator, NULL));
  }
  self_test_pick(plan->graph, simulator->outputs, 0, values);
  *error = self_test_error(plan->graph, plan->precision, values, plan->self_test.expected);
  return KILN_OK;
}

static kiln_status run_trials(Guard *guard, Simulator *simulator, int64_t trials, Measurement *measurement) {
  const Plan *plan = &guard->build->plan;
  Comparison *comparisons = comparisons_create(plan, &simulator->arena);
  if (!comparisons) return error_status();
  *measurement = (Measurement){.output = plan->graph->outputs.items[0].name, .top1_agreement = -1};
  for (int64_t trial = 0; trial < trials; trial++) {
    TRY(samples_read(&guard->samples, guard->trial_samples[trial], simulator->inputs));
    TRY(simulator_run(simulator, NULL));
    for (int i = 0; i < ports_received(plan->graph); i++)
      comparison_add(&comparisons[i], simulator->outputs[i].data, guard->expected[trial][i].data);
  }
  for (int i = 0; i < ports_received(plan->graph); i++) {
    const double error = comparison_error(&comparisons[i]), agreement = comparison_agreement(&comparisons[i]);
    if (error > measurement->error) measurement->output = plan->graph->outputs.items[i].name;
    measurement->error = fmax(measurement->error, error);
    if (agreement >= 0 && (measurement->top1_agreement < 0 || agreement < measurement->top1_agreement))
      measurement->top1_agreement = agreement;
  }
  if (trials < guard->trial_count) return KILN_OK;
  simulator_reset(simulator);
  // The first generated sample is the self-test's own.
  const bool ran_it = guard->samples.generated && trials == 1 && guard->trial_samples[0] == 0;
  return measure_self_test(plan, simulator, ran_it, &measurement->self_test_error);
}

kiln_status guard_measure(Guard *guard, const bool *keep_float, int64_t trials, Measurement *measurement) {
  Graph *lowered = graph_copy(guard->graph, 0);
  Simulator simulator = {0};
  kiln_status status = lowered ? guard_lower(guard, lowered, keep_float) : error_status();
  if (status == KILN_OK) status = graph_tidy(lowered);
  if (status == KILN_OK) status = simulator_open(lowered, SIMULATE_ROUNDING, &simulator);
  if (status == KILN_OK) status = run_trials(guard, &simulator, trials, measurement);
  simulator_close(&simulator);
  graph_free(lowered);
  return status;
}
