// Cuts and packs panels of weights.
#include "backends/cpu/tactics/panels.h"

#include <stdlib.h>
#include <string.h>

Panels panels_for(const Kernels *kernels, int32_t groups, int32_t group_columns, int32_t parts) {
  const ProductKernels *product = kernels->product;
  const int64_t vectors = divide_up(group_columns, kernels->lanes);
  int64_t count = divide_up(vectors, product->panel_vectors);
  // A panel of one vector is slow, so a wider one takes it where there is a kernel for that.
  if (vectors % product->panel_vectors == 1 && count > 1 && product->panel_vectors < MAX_TILE_VECTORS) count--;
  if (round_up(count, parts) <= vectors) count = round_up(count, parts);
  return (Panels){groups, group_columns, (int32_t)count, kernels->lanes};
}

Panel panel_at(const Panels *panels, int64_t index) {
  const int32_t group = (int32_t)index / panels->per_group;
  const Share vectors =
      share_of(divide_up(panels->group_columns, panels->lanes), (int32_t)index % panels->per_group, panels->per_group);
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

kiln_status panels_pack(CpuProgram *program, const Node *constant, Panels *panels, Packed *packed) {
  if (packed->weights) {
    panels->per_group = packed->panels;
    return KILN_OK;
  }
  const int64_t columns = shape_last(&constant->shape), depth = node_elements(constant) / columns;
  float *copy, *weights = cpu_program_weights(program, (size_t)node_elements(constant) * sizeof(float));
  const float *matrix = weights ? panels_floats_of(constant, &copy) : NULL;
  if (!matrix) return error_status();
  for (int32_t i = 0; i < panel_count(panels); i++) {
    const Panel panel = panel_at(panels, i);
    panel_copy(panel, matrix, depth, columns, weights + panel.first * depth);
  }
  free(copy);
  packed->weights = weights;
  packed->panels = panels->per_group;
  return KILN_OK;
}
