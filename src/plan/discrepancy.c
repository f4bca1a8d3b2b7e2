// Measures error.
#include "plan/discrepancy.h"

#include <math.h>

// Below this norm a result is as good as zero, and the error is no longer relative to it.
#define LEAST_NORM 1e-6

static inline void add_one(Discrepancy *sum, double got, double want) {
  if (!isfinite(want)) {
    sum->wrongly_finite += isfinite(got) != 0;
    return;
  }
  const double difference = isnan(got) ? INFINITY : fabs(got - want);
  sum->squared_difference += difference * difference;
  sum->squared_norm += want * want;
  if (difference > sum->largest_difference) sum->largest_difference = difference;
  sum->mismatches += difference != 0;
  sum->count++;
}

void discrepancy_add(Discrepancy *discrepancy, const float *got, const float *want, size_t count) {
  Discrepancy sum = *discrepancy;
  for (size_t i = 0; i < count; i++) add_one(&sum, got[i], want[i]);
  *discrepancy = sum;
}

void discrepancy_add_doubles(Discrepancy *discrepancy, const double *got, const double *want, size_t count) {
  Discrepancy sum = *discrepancy;
  for (size_t i = 0; i < count; i++) add_one(&sum, got[i], want[i]);
  *discrepancy = sum;
}

double discrepancy_error(const Discrepancy *discrepancy, bool real) {
  if (!real) return discrepancy->count ? (double)discrepancy->mismatches / (double)discrepancy->count : 0;
  return sqrt(discrepancy->squared_difference) / fmax(sqrt(discrepancy->squared_norm), LEAST_NORM);
}
