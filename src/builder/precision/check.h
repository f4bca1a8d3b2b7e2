// The accuracy check of a build in FP16 or INT8. It lowers the graph, simulates it on samples, compares every output
// with FP32, and lets the most sensitive layers fall back to FP32 until all the limits are met.
#ifndef KILN_BUILDER_PRECISION_CHECK_H
#define KILN_BUILDER_PRECISION_CHECK_H

#include "builder/build.h"
#include "builder/comparison.h"
#include "builder/precision/statistics.h"
#include "graph/bind.h"

// A sample that errors are measured on, with its FP32 results.
typedef struct TestSample {
  int64_t index;
  kiln_buffer *outputs;
  float **logits;  // for each output, or NULL where it has none
} TestSample;

// Over the test samples, summed over the elements of each of an output's targets.
typedef struct Variances {
  double by_target[MOST_TARGETS];
} Variances;

// What an input node is to get.
typedef struct InputLimits {
  InputAttributes attributes;
  const float *channels;
} InputLimits;

typedef struct AccuracyCheck {
  Build *build;
  Graph *graph;  // FP32 until the last step
  Samples samples;
  Calibration calibration;
  bool has_own_ranges;
  bool *keep_float;  // for each node
  double cost;       // of the first sample, as graph_cost counts

  TestSample *tests;  // those that were held out of the calibration come first
  int64_t test_count, held_out_count;
  Variances *variances;       // of each output
  InputLimits *input_limits;  // of each input
  Arena arena;
} AccuracyCheck;

// Each is zero for a result that equals FP32.
typedef enum Metric {
  METRIC_ERROR,         // relative to the output's norm
  METRIC_SPREAD_ERROR,  // relative to the output's spread over the samples
  METRIC_LOGIT_ERROR,   // see comparison_logit_error
  METRIC_DISAGREEMENT,  // the share of samples whose top class changes
  METRIC_COUNT
} Metric;

typedef struct Measurement {
  double worst[METRIC_COUNT];         // over the outputs, or -1 where the metric applies to none
  const char *outputs[METRIC_COUNT];  // the names of those outputs
  double self_test_error;
} Measurement;

// The most that each metric may be, which is infinite for one that is not held.
typedef struct Limits {
  double most[METRIC_COUNT];
} Limits;

static inline bool check_is_int8(const AccuracyCheck *check) {
  return check->build->plan.precision == KILN_PRECISION_INT8;
}
// `kiln bench` may calibrate on noise, which says nothing of how INT8 will do on real data.
static inline bool check_is_for_timing_only(const AccuracyCheck *check) {
  return check_is_int8(check) && check->samples.generated && !check->has_own_ranges;
}

// The first generated sample is the self-test's own, so where it is the first test it need not be run again. With
// free sizes it is larger.
static inline bool check_starts_with_self_test(const AccuracyCheck *check) {
  return check->samples.generated && check->tests[0].index == 0 && !graph_needs_binding(check->graph);
}

// A device rounds at other places than the simulator, so its error is only of the same order.
static inline float self_test_tolerance(kiln_precision precision, double simulated_error) {
  return (float)(2 * default_tolerance(precision) + 4 * simulated_error);
}

// reduce.c
kiln_status check_and_lower(Build *build);

// baseline.c
kiln_status baseline_open_samples(AccuracyCheck *check);
// Runs the FP32 network: fills in the test samples, the variances and `statistics`.
kiln_status baseline_run(AccuracyCheck *check, Statistics *statistics);

// input_limits.c
// Finds the inputs for which the check's verdict does not hold, so that a run can give them the FP32 result.
kiln_status input_limits_find(AccuracyCheck *check, const Statistics *statistics);
kiln_status input_limits_attach(AccuracyCheck *check);                       // to the lowered graph, which is tidy
InputAttributes int8_limits(const AccuracyCheck *check, ValueRange extent);  // of a tensor that was seen to span that

// channel_limits.c
kiln_status channel_limits_find(AccuracyCheck *check, const Statistics *statistics, const Node *input,
                                InputLimits *limits);

// limits.c
Limits limits_of(const AccuracyCheck *check);
// The first metric that is above its limit, or METRIC_COUNT.
Metric limits_find_excess(const Limits *limits, const Measurement *measurement);

// measure.c
// The simulator has just run the self-test's input.
kiln_status measure_self_test(const Plan *plan, Simulator *simulator, double *error);
kiln_status check_lower(const AccuracyCheck *check, Graph *graph, const bool *keep_float);
// Simulates the graph as it would be lowered, on the first `count` test samples. Given `limits`, it stops as soon as it
// is certain that they cannot be met.
kiln_status check_measure(AccuracyCheck *check, const bool *keep_float, int64_t count, const Limits *limits,
                          Measurement *measurement);

// sensitivity.c
// Marks the fewest, most sensitive layers that meet the limits when they stay in FP32, and measures the result.
kiln_status sensitivity_search(AccuracyCheck *check, const Limits *limits, Measurement *measurement);

// report.c
// Names the layers that are kept now and were not before.
void report_fallback(const AccuracyCheck *check, const bool *kept_before, const char *reason);
// The same, where the reason is that `measurement` was above a limit.
void report_excess(const AccuracyCheck *check, const bool *kept_before, const Limits *limits,
                   const Measurement *measurement);
kiln_status report_record(const AccuracyCheck *check, const Measurement *measurement);  // before the graph is lowered
void report_summary(const AccuracyCheck *check);

#endif
