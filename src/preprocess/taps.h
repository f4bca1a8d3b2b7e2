// Tap tables: where each library's resize reads along one axis, and with what weights.
#ifndef KILN_PREPROCESS_TAPS_H
#define KILN_PREPROCESS_TAPS_H

#include "backends/frame.h"
#include "base/arena.h"
#include "preprocess/preprocess.h"

typedef struct Axis {
  int32_t from, to;
  bool enlarging;  // on either axis, which changes what opencv-area does on both
} Axis;

// A zeroed table is empty. It serves one sampling, and keeps its memory from one size to the next.
typedef struct TapTable {
  Axis axis;
  Taps taps;
  LIST(int32_t) first, weights;
} TapTable;

static inline bool axis_equal(Axis a, Axis b) { return a.from == b.from && a.to == b.to && a.enlarging == b.enlarging; }

// Does nothing when the table is already that of `axis`.
kiln_status tap_table_fill(TapTable *table, Sampling sampling, Axis axis);
void tap_table_free(TapTable *table);
// Sets where the library rounds to whole levels.
void sampling_set_rounding(Sampling sampling, PixelRecipe *recipe);
bool sampling_sums_down_first(Sampling sampling, const Cut *cut);

#endif
