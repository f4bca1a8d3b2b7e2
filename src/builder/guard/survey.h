// What a network's nodes hold on sample data, and the INT8 calibration that follows from it.
#ifndef KILN_BUILDER_GUARD_SURVEY_H
#define KILN_BUILDER_GUARD_SURVEY_H

#include "builder/samples.h"
#include "builder/simulator.h"
#include "passes/precision.h"

// Of one real node. The figures by channel are gathered only for INT8, and only for the inputs of products.
typedef struct Observed {
  ValueRange extent;  // of the finite values; empty, with low above high, until one is seen
  bool saw_non_finite;
  float *channel_lows, *channel_highs;  // they include zero
  double *channel_sums;
  double rows;
} Observed;

typedef struct Survey {
  Simulator *simulator;  // of the FP32 graph
  Samples *samples;
  int64_t held_out;  // every so-many-th sample is left for the guard, or 0 for none
  const kiln_build_options *options;
  Observed *nodes;
  Arena *arena;
} Survey;

static inline bool survey_holds_out(const Survey *survey, int64_t sample) {
  return survey->held_out && sample % survey->held_out == survey->held_out - 1;
}

// Fills `nodes`. Refuses data that is constant or not finite.
kiln_status survey_run(Survey *survey);
// Reads the data once more, for the distributions.
kiln_status survey_calibrate(const Survey *survey, Calibration *calibration);

// For those two: runs the samples that are not held out.
kiln_status survey_sweep(const Survey *survey, const char *stage, const Observer *observer);

#endif
