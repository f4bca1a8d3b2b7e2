// Which variants fit a convolution, and the cost model: two vector multiply-adds a cycle, and a price for each value
// that a transform moves.
#include "backends/cpu/tactics/variants.h"

#define TRANSFORM_CYCLES 3.0

#define ROW(axes, points, outputs) {axes, points, outputs},
static const WinogradTile tiles[VARIANT_COUNT] = {{0}, WINOGRAD_TILES(ROW)};

Tiling variant_tiling(const Convolution *shape, int variant) {
  Tiling tiling = {tiles[variant], {1, 1}, {1, 1}};
  for (int axis = 0; axis < 2 && variant != VARIANT_DIRECT; axis++) {
    if (shape->window.size[axis] == 1) continue;
    tiling.points[axis] = tiling.tile.points;
    tiling.outputs[axis] = tiling.tile.outputs;
  }
  return tiling;
}

bool variant_fits(const Convolution *shape, int variant) {
  if (variant == VARIANT_DIRECT) return true;
  const Window *window = &shape->window;
  const WinogradTile tile = tiles[variant];
  int axes = 0;
  for (int axis = 0; axis < 2; axis++) {
    if (window->stride[axis] != 1) return false;
    if (window->size[axis] == 1) continue;
    if (window->size[axis] != tile.points - tile.outputs + 1 || window->dilation[axis] != 1) return false;
    axes++;
  }
  return axes == tile.axes && shape->groups == 1;
}

// How many matrices of weights the variant multiplies each of its tiles by.
static int64_t matrix_count(const Convolution *shape, int variant) {
  const Tiling tiling = variant_tiling(shape, variant);
  const int32_t *sizes = variant == VARIANT_DIRECT ? shape->window.size : tiling.points;
  return (int64_t)sizes[0] * sizes[1];
}

size_t variant_weight_bytes(const Convolution *shape, int variant) {
  return (size_t)(matrix_count(shape, variant) * (shape->channels / shape->groups) * shape->filters) * sizeof(float);
}

double variant_cycles(const Kernels *kernels, const Convolution *shape, int variant) {
  const Tiling tiling = variant_tiling(shape, variant);
  const double count = (double)shape->batch * (double)divide_up(shape->out_height, tiling.outputs[0]) *
                       (double)divide_up(shape->out_width, tiling.outputs[1]);
  const double matrices = (double)matrix_count(shape, variant);
  const double vectors = (double)divide_up(shape->filters / shape->groups, kernels->lanes);
  // With fewer than four tiles, each weight's load takes longer than its multiplications.
  const double products = (count < 4 ? 4 : count) * matrices * shape->channels * vectors / 2;
  if (variant == VARIANT_DIRECT) return products + count * vectors * shape->groups;
  const double moved = (double)divide_up(shape->channels, kernels->lanes) + vectors + 1;
  return products + count * matrices * moved * TRANSFORM_CYCLES;
}
