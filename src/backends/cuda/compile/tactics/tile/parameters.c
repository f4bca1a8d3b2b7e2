// Packs a tile kernel's parameters: first those of its whole stages, and then those of the others for each slice.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tile/plan.h"
#include "backends/cuda/executable/weights.h"
#include "base/numbers.h"
#include "base/types.h"

// The weights of a stage for one slice of its filters. A GEMM's lie by group of filters and then by step of 16, as the
// lanes of mma.m16n8k16 hold them. A lane's four elements for each of two neighbouring MMAs are stored together.
typedef struct TilePacking {
  const TilePlan *plan;
  const TileStage *stage;
  int32_t first_filter;
  int64_t start;  // in elements, within the kernel's parameters
} TilePacking;

static int64_t group_filters(const TileStage *stage) { return (int64_t)8 * stage->arrangement.mmas_n; }
static int64_t lane_elements(const TileStage *stage) { return stage->arrangement.mmas_n > 1 ? 8 : 4; }

// The left operand is padded: each pixel to the channels that its buffer holds, and each row of the window to a run.
static int64_t gemm_depth_offset(const void *context, int segment, int64_t k) {
  const TilePacking *packing = context;
  const TileStage *stage = packing->stage;
  const SharedBuffer *input = &packing->plan->buffers[stage->segments[segment].buffer];
  const int64_t channels = stage->layer->segments[segment].image.channels,
                columns = stage->layer->segments[segment].window.size[1];
  const int64_t padded_channels = input->region.padded_channels,
                run = input->window_row ? input->window_row : columns * padded_channels, tap = k / channels;
  const int64_t padded = tap / columns * run + tap % columns * padded_channels + k % channels;
  const int64_t step = (segment ? stage->steps[0] : 0) + padded / 16, own = padded % 16;
  return step * 16 * group_filters(stage) + own % 8 / 2 * lane_elements(stage) + own / 8 * 2 + own % 2;
}

// Within a group the filters are in the order that kernels/layer.cuh explains.
static int64_t gemm_filter_offset(const void *context, int32_t filter) {
  const TilePacking *packing = context;
  const TileStage *stage = packing->stage;
  const int64_t width = group_filters(stage), mmas_n = stage->arrangement.mmas_n;
  const int64_t steps = stage->steps[0] + (stage->layer->segment_count > 1 ? stage->steps[1] : 0);
  const int64_t group = (filter - packing->first_filter) / width, own = (filter - packing->first_filter) % width;
  const int64_t tile = own % (2 * mmas_n) / 2, column = own / (2 * mmas_n) * 2 + own % 2;
  return packing->start + group * steps * 16 * width + (tile / 2 * 32 + 4 * column) * lane_elements(stage) +
         tile % 2 * 4;
}

// A depthwise convolution has a row of filters for each tap.
static int64_t depthwise_tap_offset(const void *packing, int segment, int64_t tap) {
  (void)segment;
  return tap * ((const TilePacking *)packing)->stage->padded_filters;
}

static int64_t depthwise_filter_offset(const void *context, int32_t filter) {
  const TilePacking *packing = context;
  return packing->start + filter - packing->first_filter;
}

// In int8 it has a row of words instead, each with four neighbouring columns of one filter's window.
static int64_t int8_tap_offset(const void *context, int segment, int64_t tap) {
  const TileStage *stage = ((const TilePacking *)context)->stage;
  const int64_t columns = stage->layer->segments[segment].window.size[1], column = tap % columns;
  return (tap / columns * divide_up(columns, 4) + column / 4) * stage->padded_filters * 4 + column % 4;
}

static int64_t int8_filter_offset(const void *context, int32_t filter) {
  const TilePacking *packing = context;
  return packing->start + (int64_t)(filter - packing->first_filter) * 4;
}

// `offset` is in bytes, within the kernel's parameters.
static void pack_stage_weights(const TilePlan *plan, const TileStage *stage, int32_t first_filter, int64_t offset,
                               Writer *recipe) {
  const Layer *layer = stage->layer;
  TilePacking packing = {plan, stage, first_filter};
  const WeightLayout layout =
      layer->kind != LAYER_DEPTHWISE ? (WeightLayout){&packing, gemm_depth_offset, gemm_filter_offset, KILN_FLOAT16,
                                                      .stays_quantised = layer->is_int8}
      : layer->is_int8               ? (WeightLayout){&packing, int8_tap_offset, int8_filter_offset, KILN_INT8}
                       : (WeightLayout){&packing, depthwise_tap_offset, depthwise_filter_offset, KILN_FLOAT16};
  packing.start = offset / (int64_t)type_size(layout.type);
  pack_weights(recipe, layer, &layout, first_filter, first_filter + stage->padded_filters);
}

// An int8 depthwise kernel counts its inputs from the lowest value, and not from the zero point, which the bias makes
// up for.
static float depthwise_int8_bias(const Layer *layer, int32_t filter, float bias, float scale) {
  double total = 0;
  for (int32_t tap = 0; tap < segment_taps(layer->segments); tap++) total += layer_int8_weight(layer, 0, tap, filter);
  return (float)(bias - (layer->segments->input->quantization.zero_point - INT8_MIN) * total * scale);
}

static void pack_constants(const TileStage *stage, int32_t first_filter, float *packed) {
  const Layer *layer = stage->layer;
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (const EpilogueOperand *operand = part->operands; operand < part->operands + part->operand_count; operand++) {
      for (int32_t i = 0; i < stage->padded_filters && operand->kind == OPERAND_CHANNELS; i++) {
        const int32_t channel = first_filter + i - part->first_filter;
        *packed++ = channel >= 0 && channel < part->filters ? (float)constant_at(operand->node, channel) : 0;
      }
    }
  }
}

// What is computed goes into `literals`, at `offset`, and the steps that fetch weights go into the recipe.
static void pack_stage(const TilePlan *plan, const TileStage *stage, int32_t first_filter, uint8_t *literals,
                       int64_t offset, Writer *recipe) {
  uint8_t *parameters = literals + offset;
  pack_constants(stage, first_filter, (float *)(parameters + stage->constants));
  const Layer *layer = stage->layer;
  float *scales = (float *)(parameters + stage->scales), *biases = (float *)(parameters + stage->bias);
  const float gain = tile_buffer_of(plan, part_result(layer->parts)) ? shared_gain(layer->parts, FP16_DENORM_MIN) : 1;
  for (int32_t i = 0; i < stage->padded_filters && layer->is_int8; i++)
    scales[i] = layer_scale(layer, first_filter + i) * (layer->kind == LAYER_DEPTHWISE ? gain : gain / FP16_DENORM_MIN);
  if (layer->kind == LAYER_POOL) return;
  for (int32_t i = 0; i < stage->padded_filters; i++) {
    biases[i] = layer_bias(layer, first_filter + i) * gain;
    if (layer->is_int8 && layer->kind == LAYER_DEPTHWISE)
      biases[i] = depthwise_int8_bias(layer, first_filter + i, biases[i], scales[i]);
    if (!layer->is_int8 || layer->kind != LAYER_GEMM) continue;
    // A GEMM's accumulators start from the bias. Any sum times a scale below this is lost beside it, and the quotient
    // must stay finite.
    scales[i] = fmaxf(scales[i], fmaxf(fabsf(biases[i]) * 0x1p-100f, FLT_MIN));
    biases[i] /= scales[i];
  }
  pack_stage_weights(plan, stage, first_filter, offset + stage->weights, recipe);
}

int tile_add_parameters(const TilePlan *plan, Kernel *kernel) {
  const size_t bytes = (size_t)max64(plan->whole_bytes + plan->channel_slices * plan->slice_bytes, 16);
  uint8_t *literals = HEAP_NEW(uint8_t, bytes);
  Writer weights = {0}, recipe = {.failed = !literals};
  for (const TileStage *stage = plan->stages; literals && stage < plan->stages + plan->stage_count; stage++) {
    if (stage->region.whole) pack_stage(plan, stage, 0, literals, 0, &weights);
    for (int32_t slice = 0; slice < plan->channel_slices && !stage->region.whole; slice++)
      pack_stage(plan, stage, slice * plan->settings.channels, literals, plan->whole_bytes + slice * plan->slice_bytes,
                 &weights);
  }
  // The literals come first, since one run of them may span the place of a few weights.
  if (literals) recipe_add_bytes(&recipe, (Span){literals, bytes});
  write_bytes(&recipe, weights.data, weights.size);
  recipe.failed |= weights.failed;
  writer_free(&weights);
  free(literals);
  return kernel_weights(kernel, &recipe, bytes);
}
