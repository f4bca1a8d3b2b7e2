// The ways to compute a dense convolution: directly, or by one of Winograd's tiles. And what each is expected to cost.
#ifndef KILN_BACKENDS_CPU_TACTICS_VARIANTS_H
#define KILN_BACKENDS_CPU_TACTICS_VARIANTS_H

#include "backends/cpu/tactics/layer.h"

// Variant i + 1 is tile i of WINOGRAD_TILES.
enum { VARIANT_DIRECT = 0, VARIANT_COUNT = 1 + WINOGRAD_TILE_COUNT };

// A tile as it lies on an image; index 0 is for rows and 1 for columns.
typedef struct Tiling {
  WinogradTile tile;
  int32_t points[2], outputs[2];
} Tiling;

bool variant_fits(const Convolution *shape, int variant);
Tiling variant_tiling(const Convolution *shape, int variant);
size_t variant_weight_bytes(const Convolution *shape, int variant);
// For one core that finds the weights in its cache.
double variant_cycles(const Kernels *kernels, const Convolution *shape, int variant);

#endif
