// The distribution of a tensor's values, and the ways of choosing its INT8 range from that.
#ifndef KILN_BUILDER_PRECISION_HISTOGRAM_H
#define KILN_BUILDER_PRECISION_HISTOGRAM_H

#include <kiln/build.h>

#include "plan/self_test.h"

enum { HISTOGRAM_BINS = 2048, HISTOGRAM_BLOCK = 8 };

// Zeros are counted past the bins, and play no part, since every range holds zero exactly.
typedef struct Histogram {
  ValueRange extent;  // it includes zero
  uint64_t counts[HISTOGRAM_BINS + HISTOGRAM_BLOCK];
} Histogram;

// Each value is first multiplied by its channel's factor, unless `factors` is NULL.
void histogram_add(Histogram *histogram, const float *values, size_t count, const float *factors, size_t channels);
ValueRange histogram_choose_range(const Histogram *histogram, kiln_calibration method, bool symmetric);

#endif
