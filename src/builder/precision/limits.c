// What a build in reduced precision is held to.
#include <math.h>

#include "builder/comparison.h"
#include "builder/precision/check.h"

// At this error against the spread, a regression's R^2 falls by about 0.01.
#define MOST_SPREAD_ERROR 0.1
#define MOST_DISAGREEMENT 0.03
// Trained MobileNets erred up to 1.7 times as much on ImageNet's photographs as on generated pictures.
#define GENERATED_SHARE 0.6

Limits limits_of(const AccuracyCheck *check) {
  const kiln_build_options *options = &check->build->options;
  Limits limits;
  for (int i = 0; i < METRIC_COUNT; i++) limits.most[i] = INFINITY;
  if (check_is_for_timing_only(check)) return limits;
  limits.most[METRIC_ERROR] = options->tolerance > 0 ? options->tolerance : default_tolerance(options->precision);
  if (check->samples.generated && !check_is_int8(check)) limits.most[METRIC_ERROR] *= GENERATED_SHARE;
  // FP16 promises its tolerance for samples that the check never saw, and INT8 only on average over the given ones.
  if (!check_is_int8(check)) limits.most[METRIC_LOGIT_ERROR] = limits.most[METRIC_ERROR];
  // Generated samples have neither the spread of real ones nor their margins between classes.
  if (options->tolerance > 0 || check->samples.generated) return limits;
  limits.most[METRIC_SPREAD_ERROR] = MOST_SPREAD_ERROR;
  limits.most[METRIC_DISAGREEMENT] = MOST_DISAGREEMENT;
  return limits;
}

Metric limits_find_excess(const Limits *limits, const Measurement *measurement) {
  Metric metric = 0;
  while (metric < METRIC_COUNT && measurement->worst[metric] <= limits->most[metric]) metric++;
  return metric;
}
