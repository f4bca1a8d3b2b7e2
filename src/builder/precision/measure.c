// Simulates one choice of layers in reduced precision, and compares it with the baseline.
#include <math.h>

#include "builder/comparison.h"
#include "builder/precision/check.h"
#include "plan/ports.h"

kiln_status check_lower(const AccuracyCheck *check, Graph *graph, const bool *keep_float) {
  if (!check_is_int8(check)) return precision_lower_to_fp16_calibrated(graph, keep_float, &check->calibration);
  return precision_lower_to_int8(graph, keep_float, &check->calibration);
}

kiln_status measure_self_test(const Plan *plan, Simulator *simulator, double *error) {
  float *values = ARENA_NEW(&simulator->arena, float, plan->self_test.count);
  if (!values) return error_status();
  self_test_pick(simulator->graph, simulator->outputs, 0, values);
  *error = self_test_error(simulator->graph, plan->precision, values, plan->self_test.expected);
  return KILN_OK;
}

static void keep_worst(Measurement *measurement, Metric metric, double value, const char *output) {
  if (value <= measurement->worst[metric]) return;
  measurement->worst[metric] = isnan(value) ? INFINITY : value;
  measurement->outputs[metric] = output;
}

// Takes in the errors of the `count` samples that have been compared.
static void add_errors(const AccuracyCheck *check, const Comparison *comparisons, int64_t count,
                       Measurement *measurement) {
  for (int i = 0; i < ports_received(check->graph); i++) {
    const Comparison *comparison = &comparisons[i];
    const char *name = check->graph->outputs.items[i].name;
    keep_worst(measurement, METRIC_ERROR, comparison_error(comparison), name);
    keep_worst(measurement, METRIC_LOGIT_ERROR, comparison_logit_error(comparison), name);
    for (int target = 0; target < comparison->targets && !check->samples.generated; target++) {
      const Discrepancy *errors = comparison->targets > 1 ? &comparison->by_target[target] : &comparison->discrepancy;
      const double variance = check->variances[i].by_target[target];
      if (variance > 0)
        keep_worst(measurement, METRIC_SPREAD_ERROR, sqrt(errors->squared_difference / ((double)count * variance)),
                   name);
    }
  }
}

// Of the `count` samples that are to be compared, those that are not `done` are taken to agree.
static void add_disagreement(const AccuracyCheck *check, const Comparison *comparisons, int64_t done, int64_t count,
                             Measurement *measurement) {
  for (int i = 0; i < ports_received(check->graph); i++) {
    const Comparison *comparison = &comparisons[i];
    const int64_t rows = comparison->rows / done * count;
    if (rows)
      keep_worst(measurement, METRIC_DISAGREEMENT,
                 (double)(comparison->rows - comparison->agreeing_rows) / (double)rows,
                 check->graph->outputs.items[i].name);
  }
}

static kiln_status compare_sample(AccuracyCheck *check, Simulator *simulator, const TestSample *test,
                                  Comparison *comparisons) {
  TRY(samples_load(&check->samples, test->index, simulator));
  TRY(simulator_run(simulator, NULL));
  comparisons_bind(comparisons, check->samples.graph);
  for (int i = 0; i < ports_received(check->graph); i++) {
    comparison_add(&comparisons[i], &simulator->outputs[i], &test->outputs[i]);
    if (test->logits[i] && !comparisons[i].other_shapes)
      comparison_add_logits(&comparisons[i], simulator_logits(simulator, (size_t)i), test->logits[i],
                            buffer_elements(&test->outputs[i]));
  }
  return KILN_OK;
}

static kiln_status run_tests(AccuracyCheck *check, Simulator *simulator, int64_t count, const Limits *limits,
                             Measurement *measurement) {
  const Plan *plan = &check->build->plan;
  Comparison *comparisons = comparisons_create(plan, &check->arena);
  if (!comparisons) return error_status();
  *measurement = (Measurement){0};
  for (int i = 0; i < METRIC_COUNT; i++) measurement->worst[i] = -1;
  for (int64_t done = 1; done <= count; done++) {
    TRY(compare_sample(check, simulator, &check->tests[done - 1], comparisons));
    if (done == 1 && check_starts_with_self_test(check))
      TRY(measure_self_test(plan, simulator, &measurement->self_test_error));
    add_disagreement(check, comparisons, done, count, measurement);
    // The ranges fit the calibration samples, so those must not dilute what the held-out ones show.
    if (done == check->held_out_count || done == count) add_errors(check, comparisons, done, measurement);
    if (limits && limits_find_excess(limits, measurement) != METRIC_COUNT) return KILN_OK;
  }
  if (count < check->test_count || check_starts_with_self_test(check)) return KILN_OK;
  TRY(simulator_run_self_test(simulator, &plan->self_test));
  return measure_self_test(plan, simulator, &measurement->self_test_error);
}

kiln_status check_measure(AccuracyCheck *check, const bool *keep_float, int64_t count, const Limits *limits,
                          Measurement *measurement) {
  Graph *lowered = graph_copy(check->graph, 0);
  Simulator simulator = {0};
  kiln_status status = lowered ? check_lower(check, lowered, keep_float) : error_status();
  if (status == KILN_OK) status = graph_tidy(lowered);
  if (status == KILN_OK) status = simulator_open(lowered, SIMULATE_ROUNDING, &simulator);
  if (status == KILN_OK) status = run_tests(check, &simulator, count, limits, measurement);
  simulator_close(&simulator);
  graph_free(lowered);
  return status;
}
