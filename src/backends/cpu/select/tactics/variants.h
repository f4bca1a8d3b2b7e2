// The ways to compute a dense convolution: directly, in pairs, by Strassen's products, or by one of Winograd's tiles.
// And what each is expected to cost.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_VARIANTS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_VARIANTS_H

#include "backends/cpu/select/tactics/layer.h"

// From VARIANT_WINOGRAD on, there is one for each of WINOGRAD_TILES.
enum {
  VARIANT_DIRECT,
  VARIANT_PAIRED,
  VARIANT_STRASSEN,
  VARIANT_WINOGRAD,
  VARIANT_COUNT = VARIANT_WINOGRAD + WINOGRAD_TILE_COUNT
};

enum { PAIRED_DEPTH = 512 };  // the longest K block of a paired GEMM

// A tile as it lies on an image; index 0 is for rows and 1 for columns.
typedef struct Tiling {
  WinogradTile tile;
  int32_t points[2], outputs[2];
} Tiling;

bool variant_fits(const Kernels *kernels, const Convolution *shape, int variant);
// Whether a variant that fits could be the fastest on this kind of core.
bool variant_competes(const CpuSettings *settings, int variant);
Tiling variant_tiling(const Convolution *shape, int variant);
size_t variant_weight_bytes(const Convolution *shape, int variant);
// For one core that finds the weights in its cache.
double variant_cycles(const CpuSettings *settings, const Convolution *shape, int variant);
// The variant that was chosen for a node, or VARIANT_DIRECT where that does not fit.
int variant_of(const Planner *planner, const Node *node);
// layer_claim, with the variant's costs.
kiln_status variant_claim(Planner *planner, Step *step, const Convolution *shape, int variant);

#endif
