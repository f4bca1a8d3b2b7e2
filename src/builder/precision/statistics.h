// Calibration statistics: what a network's nodes hold on sample data, and the INT8 ranges that follow from it.
#ifndef KILN_BUILDER_PRECISION_STATISTICS_H
#define KILN_BUILDER_PRECISION_STATISTICS_H

#include "builder/samples.h"
#include "builder/simulator.h"
#include "passes/precision.h"

// Of one real node. The figures by channel are gathered only for the inputs of GEMMs.
typedef struct TensorStatistics {
  ValueRange extent;  // of the finite values; empty, with low above high, until one is seen
  bool saw_non_finite;
  float *channel_lows, *channel_highs;  // they include zero
  double *channel_sums;
  double rows;
} TensorStatistics;

// Sees the simulator after it has run a sample.
typedef struct ResultObserver {
  kiln_status (*see)(void *user, const Simulator *simulator, int64_t sample);
  void *user;
} ResultObserver;

typedef struct Statistics {
  Simulator *simulator;  // of the FP32 graph
  Samples *samples;
  int64_t held_out;  // every so-many-th sample is left out, for the accuracy check, or 0 for none
  const kiln_build_options *options;
  TensorStatistics *nodes;
  Arena *arena;
  ResultObserver results;  // optional
} Statistics;

static inline bool statistics_holds_out(const Statistics *statistics, int64_t sample) {
  return statistics->held_out && sample % statistics->held_out == statistics->held_out - 1;
}

// Fills `nodes`. Refuses data that is constant or not finite.
kiln_status statistics_collect(Statistics *statistics);
// Gives a calibration that has only the means of the channels.
kiln_status statistics_take_means(const Statistics *statistics, Calibration *calibration);
// Adds the INT8 ranges to that. It reads the data once more, for the distributions.
kiln_status statistics_calibrate(const Statistics *statistics, const Calibration *calibration);

// Runs the samples that are not held out.
kiln_status statistics_sweep(const Statistics *statistics, const char *stage, const Observer *observer);

#endif
