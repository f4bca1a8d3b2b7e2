// Which variants fit a convolution, and the cost model: two vector multiply-adds a cycle, and a price for each value
// that a transform moves.
#include "backends/cpu/tactics/variants.h"

#include <math.h>

#include "base/random.h"

#define TRANSFORM_CYCLES 3.0
#define PAIRED_SHARE 0.82
#define PACKING_CYCLES 4  // for each vector of a paired product's input
#define PIXEL_CYCLES 30

#define ROW(axes, points, outputs) {axes, points, outputs},
static const WinogradTile tiles[VARIANT_COUNT] = {{0}, {0}, WINOGRAD_TILES(ROW)};

Tiling variant_tiling(const Convolution *shape, int variant) {
  Tiling tiling = {tiles[variant], {1, 1}, {1, 1}};
  for (int axis = 0; axis < 2 && variant >= VARIANT_WINOGRAD; axis++) {
    if (shape->window.size[axis] == 1) continue;
    tiling.points[axis] = tiling.tile.points;
    tiling.outputs[axis] = tiling.tile.outputs;
  }
  return tiling;
}

// A paired product's error is relative to all of a pixel's inputs, and not only to those that a filter reads. So it is
// kept from weights that leave inputs out, as selections and block-diagonal matrices do, judged by a sample.
static bool is_dense(const Node *kernel) {
  enum { SAMPLES = 64 };
  Random random = {0};
  int missing = 0;
  for (int i = 0; i < SAMPLES; i++) {
    const double size = fabs(constant_at(kernel, random_between(&random, 0, node_elements(kernel) - 1)));
    missing += !(size > 1e-12 && size < 1e12);
  }
  return missing < SAMPLES / 4;
}

bool variant_fits(const Kernels *kernels, const Convolution *shape, int variant) {
  if (variant == VARIANT_DIRECT) return true;
  if (variant == VARIANT_PAIRED) {
    return kernels->paired && shape->groups == 1 && shape->channels % kernels->lanes == 0 &&
           shape->filters % kernels->lanes == 0 && is_dense(shape->kernel);
  }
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
  const int32_t *sizes = variant < VARIANT_WINOGRAD ? shape->window.size : tiling.points;
  return (int64_t)sizes[0] * sizes[1];
}

size_t variant_weight_bytes(const Convolution *shape, int variant) {
  const int64_t matrices = matrix_count(shape, variant), depth = matrices * (shape->channels / shape->groups);
  const int64_t pieces = matrices * divide_up(shape->channels, PAIRED_DEPTH);  // at most
  const int64_t extra = variant == VARIANT_PAIRED ? depth + pieces * PAIRED_EXTRA * shape->filters : 0;
  return (size_t)(depth * shape->filters + extra) * sizeof(float);
}

double variant_cycles(const CpuSettings *settings, const Convolution *shape, int variant) {
  const Tiling tiling = variant_tiling(shape, variant);
  const double count = (double)shape->batch * (double)divide_up(shape->out_height, tiling.outputs[0]) *
                       (double)divide_up(shape->out_width, tiling.outputs[1]);
  const double matrices = (double)matrix_count(shape, variant), depth = matrices * shape->channels;
  const double inputs = (double)divide_up(shape->channels, settings->kernels->lanes);
  const double vectors = (double)divide_up(shape->filters / shape->groups, settings->kernels->lanes);
  // With fewer than four tiles, each weight's load takes longer than its multiplications.
  const double products = fmax(count, 4) * depth * vectors / 2;
  if (variant == VARIANT_DIRECT) return products + count * vectors * shape->groups;
  if (variant >= VARIANT_WINOGRAD) return products + count * matrices * (inputs + vectors + 1) * TRANSFORM_CYCLES;
  const double packing = matrices * inputs * PACKING_CYCLES + ceil(depth / PAIRED_DEPTH) * (PIXEL_CYCLES + 2 * vectors);
  return products * (settings->separate_adders && count >= 4 ? PAIRED_SHARE : 1.25) + count * packing;
}
