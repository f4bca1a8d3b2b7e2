// The guard: lowers the graph, measures what that does to every output, and keeps layers in FP32 until it is tolerable.
#ifndef KILN_BUILDER_GUARD_GUARD_H
#define KILN_BUILDER_GUARD_GUARD_H

#include "builder/build.h"
#include "builder/guard/survey.h"

typedef struct Guard {
  Build *build;
  Graph *graph;  // FP32 until the last step
  Samples samples;
  Calibration calibration;
  bool has_own_ranges;
  bool *keep_float;  // for each node

  // The samples that errors are measured on, and for each what every output is in FP32.
  int64_t trial_count;
  int64_t *trial_samples;
  kiln_buffer **expected;
  Arena arena;
} Guard;

typedef struct Measurement {
  double error;           // of the worst output
  const char *output;     // that one's name
  double top1_agreement;  // the worst, or -1
  double self_test_error;
} Measurement;

static inline bool guard_is_int8(const Guard *guard) { return guard->build->plan.precision == KILN_PRECISION_INT8; }

// study.c
kiln_status guard_open_samples(Guard *guard);
// Fills in the trials and the calibration, and marks what would overflow.
kiln_status guard_study(Guard *guard);

// trial.c
kiln_status guard_lower(const Guard *guard, Graph *graph, const bool *keep_float);
// Simulates the graph as it would be lowered, on the first `trials` samples.
kiln_status guard_measure(Guard *guard, const bool *keep_float, int64_t trials, Measurement *measurement);

// mending.c
// Marks the fewest, most sensitive layers that bring the error within `tolerance`, and measures the result.
kiln_status guard_mend(Guard *guard, double tolerance, Measurement *measurement);

// report.c
// Names the layers that are kept now and were not before.
void guard_tell_kept(const Guard *guard, const bool *kept_before, const char *reason);
kiln_status guard_record(const Guard *guard, const Measurement *measurement);  // before the graph is lowered
void guard_tell(const Guard *guard);

#endif
