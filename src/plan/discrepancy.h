// The one measure of error, for the self-test, the accuracy check and `kiln verify`. It adds up over any number of
// samples.
#ifndef KILN_PLAN_DISCREPANCY_H
#define KILN_PLAN_DISCREPANCY_H

#include "base/error.h"

// A zeroed one has seen nothing.
typedef struct Discrepancy {
  double squared_difference, squared_norm, largest_difference;
  int64_t count, mismatches;
  int64_t wrongly_finite;  // where only `want` is not finite; these are no part of the error
} Discrepancy;

// Where `want` is not finite there is nothing to compare with. Where only `got` is not, the error is infinite.
void discrepancy_add(Discrepancy *discrepancy, const float *got, const float *want, size_t count);
// Likewise, for integers that a float cannot hold.
void discrepancy_add_doubles(Discrepancy *discrepancy, const double *got, const double *want, size_t count);
// For reals, the norm of the difference over the norm of what was wanted. Else the share of elements that differ.
double discrepancy_error(const Discrepancy *discrepancy, bool real);

#endif
