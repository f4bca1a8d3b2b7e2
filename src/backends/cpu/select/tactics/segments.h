// How the GEMM kernels see a convolution's windows: as K segments of neighbouring bytes, in the input itself or in a
// padded copy of a block of its rows.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_SEGMENTS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_SEGMENTS_H

#include "backends/cpu/select/tactics/layer.h"

typedef struct Segments {
  int64_t copy_width;                  // in pixels; 0 when the input is read where it lies
  ptrdiff_t pixel_stride, row_stride;  // in bytes
  ptrdiff_t *offsets;
  int32_t count, elements;
  int32_t element_size;
  // Copies elements, perhaps in another form, and may write past them as far as kernels may read. Floats need none.
  void (*spread)(const int8_t *from, int64_t count, char *to);
  const int8_t *padding;  // a row of it, for `spread`
} Segments;

// The caller has set the last three fields.
kiln_status segments_plan(Planner *planner, const Step *step, bool copies, Segments *segments);
// How many output rows to take at a time, so that their input stays in the cache while the panels pass over it.
int32_t segments_block_rows(const Planner *planner, const CpuLayer *layer, const Segments *segments);
// The scratch for a block of so many output rows.
size_t segments_copy_bytes(const CpuLayer *layer, const Segments *segments, int64_t rows);
// Points the GEMM at the first windows of `*rows` output rows from y on, and lowers `*rows` to those it can reach.
void segments_aim(const CpuLayer *layer, const Segments *segments, const Strip *strip, int64_t y, int64_t *rows,
                  Gemm *gemm);

#endif
