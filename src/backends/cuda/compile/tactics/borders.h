// For int8 GEMMs whose kernel can pad only with 0: what each pixel's accumulators lack, because the taps that fall
// outside should have seen the zero point. Along each axis every position near an edge is a kind of its own, and the
// INNER ones after the first BEFORE are one kind.
#ifndef KILN_BACKENDS_CUDA_TACTICS_BORDERS_H
#define KILN_BACKENDS_CUDA_TACTICS_BORDERS_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/layers/layers.h"

// 0 when the layer's accumulators lack nothing.
int64_t border_kinds(const Layer *layer);
// Appends the int32 table [kinds of row][kinds of column][filters].
void border_corrections(const Layer *layer, int64_t filters, Writer *table);
// Prints members of a struct: HAS_BORDERS, BEFORE_Y, INNER_Y, BEFORE_X, INNER_X, and `borders(a)` for the table.
void emit_borders(Kernel *kernel, const Layer *layer, int64_t filters);

#endif
