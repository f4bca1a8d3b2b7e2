// Which variants fit a convolution, and the cost model: two vector multiply-adds a cycle, and a price for each value
// that a transform moves. Tuning replaces its verdicts with timings.
#include "backends/cpu/select/tactics/variants.h"

#include <math.h>

#include "base/random.h"

#define TRANSFORM_CYCLES 3.0
#define PAIRED_SHARE 0.82   // of the plain GEMM's time, with separate adders
#define PAIRED_EXCESS 1.25  // and without
#define PACKING_CYCLES 4    // for each vector of a paired GEMM's input
#define PIXEL_CYCLES 30
#define STRASSEN_CYCLES 4.0  // for each vector of a pair's channels, and twice that for its filters

#define ROW(axes, points, outputs) {axes, points, outputs},
static const WinogradTile tiles[VARIANT_COUNT] = {{0}, {0}, {0}, WINOGRAD_TILES(ROW)};

Tiling variant_tiling(const Convolution *shape, int variant) {
  Tiling tiling = {tiles[variant], {1, 1}, {1, 1}};
  for (int axis = 0; axis < 2 && variant >= VARIANT_WINOGRAD; axis++) {
    if (shape->window.size[axis] == 1) continue;
    tiling.points[axis] = tiling.tile.points;
    tiling.outputs[axis] = tiling.tile.outputs;
  }
  return tiling;
}

// The error of a paired or a Strassen GEMM is relative to all of a pixel's inputs, and not only to those that a
// filter reads. So they are kept from weights that leave inputs out, as selections and block-diagonal matrices do,
// judged by a sample.
static bool is_dense(const Node *kernel) {
  enum { SAMPLES = 64 };
  if (!node_elements(kernel)) return false;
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
  if (variant == VARIANT_STRASSEN) {
    return window->size[0] == 1 && window->size[1] == 1 && !window_is_padded(window) && shape->groups == 1 &&
           shape->channels % (2 * kernels->lanes) == 0 && shape->filters % (2 * kernels->lanes) == 0 &&
           is_dense(shape->kernel);
  }
  const WinogradTile tile = tiles[variant];
  int axes = 0;
  for (int axis = 0; axis < 2; axis++) {
    if (window->stride[axis] != 1) return false;
    if (window->size[axis] == 1) continue;
    if (window->size[axis] != tile.points - tile.outputs + 1 || window->dilation[axis] != 1) return false;
    axes++;
  }
  // With only a channel or two, the transforms cost more than all the GEMMs.
  return axes == tile.axes && shape->groups == 1 && shape->channels > 2;
}

// Where paired GEMMs pay, they save more than Strassen's do.
bool variant_competes(const CpuSettings *settings, int variant) {
  return variant != VARIANT_STRASSEN || !settings->kernels->paired || !settings->separate_adders;
}

// How many matrices of weights the variant multiplies each of its tiles by.
static int64_t matrix_count(const Convolution *shape, int variant) {
  const Tiling tiling = variant_tiling(shape, variant);
  const int32_t *sizes = variant < VARIANT_WINOGRAD ? shape->window.size : tiling.points;
  return (int64_t)sizes[0] * sizes[1];
}

size_t variant_weight_bytes(const Convolution *shape, int variant) {
  if (variant == VARIANT_STRASSEN)
    return (size_t)((int64_t)shape->channels * shape->filters / 4 * STRASSEN_PRODUCTS + shape->channels +
                    shape->filters) *
           sizeof(float);
  const int64_t matrices = matrix_count(shape, variant), depth = matrices * (shape->channels / shape->groups);
  const int64_t k_blocks = matrices * divide_up(shape->channels, PAIRED_DEPTH);  // at most
  const int64_t extra = variant == VARIANT_PAIRED ? depth + k_blocks * PAIRED_EXTRA * shape->filters : 0;
  return (size_t)(depth * shape->filters + extra) * sizeof(float);
}

static double tile_count(const Convolution *shape, int variant) {
  const Tiling tiling = variant_tiling(shape, variant);
  return (double)shape->batch * (double)divide_up(shape->out_height, tiling.outputs[0]) *
         (double)divide_up(shape->out_width, tiling.outputs[1]);
}

static double paired_k_blocks(const Convolution *shape) {
  return ceil((double)matrix_count(shape, VARIANT_PAIRED) * shape->channels / PAIRED_DEPTH);
}

static double pair_count(const Convolution *shape) {
  return (double)shape->batch * (double)divide_up((int64_t)shape->out_height * shape->out_width, 2);
}

// The part of its cycles that a variant spends on preparing the input.
static double input_cycles(const CpuSettings *settings, const Convolution *shape, int variant) {
  const double matrices = (double)matrix_count(shape, variant);
  const double vectors = (double)divide_up(shape->channels, settings->kernels->lanes);
  if (variant == VARIANT_DIRECT) return 0;
  if (variant == VARIANT_STRASSEN) return pair_count(shape) * (vectors * STRASSEN_CYCLES + PIXEL_CYCLES);
  return tile_count(shape, variant) * (variant == VARIANT_PAIRED
                                           ? matrices * vectors * PACKING_CYCLES + paired_k_blocks(shape) * PIXEL_CYCLES
                                           : matrices * (vectors + 1) * TRANSFORM_CYCLES);
}

double variant_cycles(const CpuSettings *settings, const Convolution *shape, int variant) {
  const double count = tile_count(shape, variant), matrices = (double)matrix_count(shape, variant);
  const double vectors = (double)divide_up(shape->filters / shape->groups, settings->kernels->lanes);
  if (variant == VARIANT_STRASSEN) {
    const double per_vector = STRASSEN_PRODUCTS * shape->channels / 8.0 + 2 * STRASSEN_CYCLES;
    return input_cycles(settings, shape, variant) + fmax(pair_count(shape), 4) * vectors * per_vector;
  }
  // With fewer than four tiles, each weight's load takes longer than its multiplications.
  double products = fmax(count, 4) * matrices * shape->channels * vectors / 2;
  if (variant == VARIANT_PAIRED) products *= settings->separate_adders && count >= 4 ? PAIRED_SHARE : PAIRED_EXCESS;
  const double per_result = variant == VARIANT_DIRECT   ? shape->groups
                            : variant == VARIANT_PAIRED ? 2 * paired_k_blocks(shape)
                                                        : matrices * TRANSFORM_CYCLES;
  return input_cycles(settings, shape, variant) + products + count * vectors * per_result;
}

int variant_of(const Planner *planner, const Node *node) {
  Convolution shape;
  const int variant = planner->settings->variants[node->index];
  if (variant == VARIANT_DIRECT || !layer_convolution_of(node, &shape)) return VARIANT_DIRECT;
  return variant_fits(planner->settings->kernels, &shape, variant) ? variant : VARIANT_DIRECT;
}

kiln_status variant_claim(Planner *planner, Step *step, const Convolution *shape, int variant) {
  TRY(layer_claim(planner, step, shape));
  CpuLayer *layer = step->layer;
  layer->cycles = variant_cycles(planner->settings, shape, variant);
  layer->input_cycles = input_cycles(planner->settings, shape, variant);
  layer->weight_bytes = variant_weight_bytes(shape, variant);
  layer->least_rows = (int32_t)divide_up(LEAST_PIXELS, shape->out_width);
  return KILN_OK;
}
