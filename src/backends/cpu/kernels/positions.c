// Arg-min and arg-max.
#include "backends/cpu/kernels/reduction.h"

static int32_t in_row(Reduction reduction, const float *x, int64_t count) {
  Leader leader = leader_for(reduction);
  for (int64_t i = 0; i < count; i += LANES)
    leader_meet(&leader, within(vector_load(x + i), count - i, vector_splat(NAN)), (int32_t)i);
  float best = -INFINITY;
  int32_t first = 0;
  for (int32_t lane = 0; lane < LANES; lane++) {
    const float value = leader.value[lane];
    const int32_t position = leader.position[lane] + lane;
    if (value > best || (value == best && position < first)) best = value, first = position;
  }
  return first;
}

static void in_columns(Reduction reduction, const float *x, int64_t rows, ptrdiff_t row_stride, int64_t columns,
                       int32_t *out) {
  for (int64_t c = 0; c < columns; c += LANES) {
    Leader leader = leader_for(reduction);
    for (int64_t row = 0; row < rows; row++) leader_meet(&leader, vector_load(x + row * row_stride + c), (int32_t)row);
    leader_store(&leader, out + c, columns - c);
  }
}

const PositionKernels IN_SET(cpu_position_kernels) = {in_row, in_columns};
