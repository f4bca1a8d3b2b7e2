// The guard: lowers the graph, measures what that does to every output, and keeps layers in FP32 until it is tolerable.
#ifndef KILN_BUILDER_GUARD_H
#define KILN_BUILDER_GUARD_H

#include "builder/build.h"
#include "builder/survey.h"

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

kiln_status guard_lower(const Guard *guard, Graph *graph, const bool *keep_float);
// Simulates the graph as it would be lowered, on the first `trials` samples.
kiln_status guard_measure(Guard *guard, const bool *keep_float, int64_t trials, Measurement *measurement);
// Marks the fewest, most sensitive layers that bring the error within `tolerance`, and measures the result.
kiln_status guard_mend(Guard *guard, double tolerance, Measurement *measurement);

#endif
