// Judges the tiles that hold large values.
#include "backends/cpu/select/tactics/outliers.h"

#include <float.h>
#include <math.h>

#include "base/random.h"

// Between the root mean squares of a tile and of a window. It keeps a 6x6 tile's error near 1e-4 of the window's.
#define GREATEST_RATIO 64.0f
// Outputs below this count as this large, since a network's ordinary activations are near 1. Otherwise every edge of a
// black background would fail.
#define LEAST_OUTPUT 0.25f

enum { SAMPLED_WEIGHTS = 256 };

float outlier_threshold(const Convolution *shape) {
  const int64_t count = node_elements(shape->kernel);
  Random random = {0};
  double squares = 0;
  for (int i = 0; count && i < SAMPLED_WEIGHTS; i++)
    squares += pow(constant_at(shape->kernel, random_between(&random, 0, count - 1)), 2);
  const double gain = squares / SAMPLED_WEIGHTS * (double)count / shape->filters;  // from input to output, in squares
  return (float)fmin(pow(GREATEST_RATIO * LEAST_OUTPUT, 2) / gain, FLT_MAX);
}

void check_for_outliers(const Step *step, const Strip *strip, float threshold, float mean_square,
                        const float *const *witnesses, int count) {
  const CpuLayer *layer = step->layer;
  const int32_t channels = layer->shape.channels;
  bool passes = isfinite(mean_square);
  for (int i = 0; i < count && passes; i++) {
    const float witness = layer->kernels->winograd->squares(witnesses[i], channels) / (float)channels;
    passes = mean_square <= GREATEST_RATIO * GREATEST_RATIO * witness + threshold;
  }
  if (!passes) checks_record(strip->failed, CHECK_OUTLIER, step->node->index);
}
