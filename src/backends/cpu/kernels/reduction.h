// One step of a reduction, on each lane.
#ifndef KILN_BACKENDS_CPU_KERNELS_REDUCTION_H
#define KILN_BACKENDS_CPU_KERNELS_REDUCTION_H

#include <math.h>

#include "backends/cpu/kernels/vector.h"

INLINE Vector identity_of(Reduction reduction) {
  return vector_splat(reduction == REDUCE_MAX ? -INFINITY : reduction == REDUCE_MIN ? INFINITY : 0);
}

INLINE Vector reduce(Reduction reduction, Vector x, Vector y) {
  return reduction == REDUCE_MAX ? vector_maximum(x, y) : reduction == REDUCE_MIN ? vector_minimum(x, y) : x + y;
}

// Pads the last vector of a row with `rest`.
INLINE Vector within(Vector x, int64_t remaining, Vector rest) {
  return remaining >= LANES ? x : vector_keep_first(x, remaining, rest);
}

// The greatest value so far, and where it first was. An arg-min looks at the values with their signs flipped.
typedef struct Leader {
  Vector value;
  Integers position;
  uint32_t flip;
} Leader;

INLINE Leader leader_for(Reduction reduction) {
  return (Leader){vector_splat(-INFINITY), {0}, reduction == REDUCE_ARG_MIN ? 0x80000000u : 0};
}

INLINE void leader_meet(Leader *leader, Vector x, int32_t position) {
  const Vector value = (Vector)((Bits)x ^ leader->flip);
  const Integers wins = (Integers)(value > leader->value);
  leader->value = vector_select(wins, value, leader->value);
  leader->position = (wins & position) | (~wins & leader->position);
}

INLINE void leader_store(const Leader *leader, int32_t *out, int64_t remaining) {
  if (remaining >= LANES)
    memcpy(out, &leader->position, sizeof leader->position);
  else
    memcpy(out, &(Integers[]){leader->position}, (size_t)remaining * sizeof *out);
}

#endif
