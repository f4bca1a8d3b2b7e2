// Panels: how a matrix of weights is cut into columns for the GEMM kernel.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_PANELS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_PANELS_H

#include "backends/cpu/select/tactics/tactic.h"

// The columns are `groups` runs of `group_columns`, and each run is cut into `per_group` panels of whole vectors, as
// evenly as can be. Packed panels have no padding, so one of `depth` rows starts at element first * depth.
typedef struct Panels {
  int32_t groups, group_columns, per_group, lanes;
} Panels;

typedef struct Panel {
  int32_t group, first, columns;
} Panel;

// The fewest panels that the kernel takes and, if there are vectors enough, that `parts` threads can share evenly.
Panels panels_for(const Kernels *kernels, int32_t groups, int32_t group_columns, int32_t parts);
// The same for a kernel that is fastest with another number of vectors.
Panels panels_of_width(Panels panels, int32_t vectors, int32_t parts);
Panel panel_at(const Panels *panels, int64_t index);
static inline int32_t panel_count(const Panels *panels) { return panels->groups * panels->per_group; }

// Copies one panel of a row-major matrix.
void panel_copy(Panel panel, const float *matrix, int64_t rows, int64_t row_stride, float *packed);

// A real constant's elements as floats. `*copy` is NULL, or memory for the caller to free. NULL on failure.
const float *panels_floats_of(const Node *constant, float **copy);
// All that packed weights depend on, besides their panels.
typedef struct Packing {
  const Node *kernel;
  enum {
    PACKED_PLAIN,
    PACKED_WINOGRAD,
    PACKED_PAIRED,
    PACKED_STRASSEN,
    PACKED_INTEGER,
    PACKED_DEPTHWISE,
    PACKED_FLOATS
  } form;
  int32_t details[2];  // the form's own
} Packing;
// Memory for a layer's packed weights. If a donor, another schedule or another layer has packed the same kernel
// already, `panels` becomes the cut that it used. NULL on failure.
void *panels_reserve(CpuProgram *program, Packing packing, Packed *packed, Panels *panels, size_t bytes, bool *is_new);
// Reserves and fills plain panels of a constant whose last axis is the columns.
kiln_status panels_pack(CpuProgram *program, const Node *constant, Panels *panels, Packed *packed);

#endif
