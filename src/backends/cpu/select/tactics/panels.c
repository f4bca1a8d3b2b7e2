// Cuts and packs panels of weights.
#include "backends/cpu/select/tactics/panels.h"

#include <stdlib.h>
#include <string.h>

Panels panels_of_width(Panels panels, int32_t vectors, int32_t parts) {
  const int64_t total = divide_up(panels.group_columns, panels.lanes);
  int64_t count = divide_up(total, vectors);
  // Narrow panels are slow, so one vector that is left over goes to a wider panel where there is a kernel for that.
  if (total % vectors == 1 && count > 1 && vectors < MAX_TILE_VECTORS) count--;
  if (round_up(count, parts) <= total) count = round_up(count, parts);
  panels.per_group = (int32_t)count;
  return panels;
}

Panels panels_for(const Kernels *kernels, int32_t groups, int32_t group_columns, int32_t parts) {
  return panels_of_width((Panels){groups, group_columns, 0, kernels->lanes}, kernels->gemm->panel_vectors, parts);
}

Panel panel_at(const Panels *panels, int64_t index) {
  const int32_t group = (int32_t)index / panels->per_group;
  const IndexRange vectors =
      range_of(divide_up(panels->group_columns, panels->lanes), (int32_t)index % panels->per_group, panels->per_group);
  const int64_t first = vectors.first * panels->lanes, end = min64(vectors.end * panels->lanes, panels->group_columns);
  return (Panel){group, group * panels->group_columns + (int32_t)first, (int32_t)(end - first)};
}

void panel_copy(Panel panel, const float *matrix, int64_t rows, int64_t row_stride, float *packed) {
  for (int64_t row = 0; row < rows; row++)
    memcpy(packed + row * panel.columns, matrix + row * row_stride + panel.first,
           (size_t)panel.columns * sizeof(float));
}

const float *panels_floats_of(const Node *constant, float **copy) {
  *copy = NULL;
  if (constant->type == KILN_FLOAT32) return constant->data;
  *copy = HEAP_NEW(float, node_elements(constant));
  if (*copy) constant_to_floats(constant, *copy);
  return *copy;
}

// The address of the elements tells a weight, which all sizes have in common, from a constant that depends on the
// sizes.
void *panels_reserve(CpuProgram *program, Packing packing, Packed *packed, Panels *panels, size_t bytes, bool *is_new) {
  const intptr_t key[] = {packing.kernel->index, (intptr_t)packing.kernel->data,
                          packing.form,          packing.details[0],
                          packing.details[1],    panels->groups,
                          panels->lanes};
  const Packed *first = NULL;
  for (const CpuProgram *owner = program; owner && !first; owner = owner->settings.donor)
    first = table_find(&owner->packings, key, sizeof key);
  *is_new = !first;
  packed->panels = panels->per_group = first ? first->panels : panels->per_group;
  packed->weights = first ? first->weights : cpu_program_weights(program, bytes);
  return first || table_store(&program->packings, key, sizeof key, packed) == KILN_OK ? packed->weights : NULL;
}

kiln_status panels_pack(CpuProgram *program, const Node *constant, Panels *panels, Packed *packed) {
  const int64_t columns = shape_last(&constant->shape), depth = node_elements(constant) / columns;
  bool is_new;
  float *copy, *weights = panels_reserve(program, (Packing){constant, PACKED_PLAIN}, packed, panels,
                                         (size_t)(depth * columns) * sizeof(float), &is_new);
  if (!is_new) return KILN_OK;
  const float *matrix = weights ? panels_floats_of(constant, &copy) : NULL;
  if (!matrix) return error_status();
  for (int32_t i = 0; i < panel_count(panels); i++) {
    const Panel panel = panel_at(panels, i);
    panel_copy(panel, matrix, depth, columns, weights + panel.first * depth);
  }
  free(copy);
  return KILN_OK;
}
