// Packs a tile kernel's parameters: first those of its whole stages, and then those of the others for each slice.
#include <float.h>
#include <math.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/tile/plan.h"
#include "base/numbers.h"

// The layer's own index of the weight that meets position `k` of a term's left operand, or -1 in the padding.
static int64_t weight_index(const Term *term, const Buffer *input, int64_t k) {
  const int64_t held = input->region.held, columns = term->window.size[1],
                run = input->run ? input->run : columns * held;
  const int64_t row = k / run, column = k % run / held, channel = k % run % held;
  if (row >= term->window.size[0] || column >= columns || channel >= term->image.channels) return -1;
  return (row * columns + column) * term->image.channels + channel;
}

static Half weight_of(const Layer *layer, int term, int64_t k, int32_t filter) {
  return layer->in_bytes ? half_from_float(layer_byte_weight(layer, term, k, filter))
                         : layer_half_weight(layer, term, k, filter);
}

// One step of 16 for one group of filters, as the lanes of mma.m16n8k16 hold it. A lane's four halves for each of two
// neighbouring tiles are stored together, and the filters are in the order that kernels/layer.cuh explains.
static void pack_step(const TilePlan *plan, const Stage *stage, int term, int32_t step, int32_t first_filter,
                      Half *packed) {
  const int tiles = stage->arrangement.tiles, together = tiles > 1 ? 2 : 1;
  for (int k = 0; k < 16; k++) {
    const int64_t index =
        weight_index(&stage->layer->terms[term], &plan->buffers[stage->terms[term].buffer], (int64_t)16 * step + k);
    for (int filter = 0; filter < 8 * tiles && index >= 0; filter++) {
      const int tile = filter % (2 * tiles) / 2, column = filter / (2 * tiles) * 2 + filter % 2,
                lane = 4 * column + k % 8 / 2;
      packed[((tile / 2 * 32 + lane) * together + tile % 2) * 4 + k / 8 * 2 + k % 2] =
          weight_of(stage->layer, term, index, first_filter + filter);
    }
  }
}

// The kernel counts levels from the lowest, and not from the zero point, which the bias makes up for.
static void pack_depthwise_levels(const Stage *stage, int32_t first_filter, uint8_t *parameters) {
  const Term *term = stage->layer->terms;
  const int32_t columns = term->window.size[1], words = (columns + 3) / 4;
  int8_t *weights = (int8_t *)parameters + stage->weights;
  float *scales = (float *)(parameters + stage->scales), *biases = (float *)(parameters + stage->bias);
  for (int32_t i = 0; i < stage->padded_filters; i++) {
    double total = 0;
    for (int32_t tap = 0; tap < term_taps(term); tap++) {
      const int32_t column = tap % columns, word = tap / columns * words + column / 4;
      total += weights[(word * stage->padded_filters + i) * 4 + column % 4] =
          layer_byte_weight(stage->layer, 0, tap, first_filter + i);
    }
    biases[i] = (float)(biases[i] - (term->input->quantization.zero_point - INT8_MIN) * total * scales[i]);
  }
}

static void pack_weights(const TilePlan *plan, const Stage *stage, int32_t first_filter, Half *packed) {
  const Layer *layer = stage->layer;
  if (layer->kind == LAYER_DEPTHWISE) {
    for (int32_t tap = 0; tap < term_taps(&layer->terms[0]); tap++)
      for (int32_t i = 0; i < stage->padded_filters; i++) *packed++ = weight_of(layer, 0, tap, first_filter + i);
    return;
  }
  const int32_t width = 8 * stage->arrangement.tiles;
  for (int32_t filter = 0; filter < stage->padded_filters; filter += width)
    for (int term = 0; term < layer->term_count; term++)
      for (int32_t step = 0; step < stage->steps[term]; step++, packed += (size_t)16 * (size_t)width)
        pack_step(plan, stage, term, step, first_filter + filter, packed);
}

static void pack_constants(const Stage *stage, int32_t first_filter, float *packed) {
  const Layer *layer = stage->layer;
  for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (const Operand *operand = part->operands; operand < part->operands + part->operand_count; operand++) {
      for (int32_t i = 0; i < stage->padded_filters && operand->kind == OPERAND_CHANNELS; i++) {
        const int32_t channel = first_filter + i - part->first_filter;
        *packed++ = channel >= 0 && channel < part->filters ? (float)constant_at(operand->node, channel) : 0;
      }
    }
  }
}

static void pack_stage(const TilePlan *plan, const Stage *stage, int32_t first_filter, uint8_t *parameters) {
  pack_constants(stage, first_filter, (float *)(parameters + stage->constants));
  const Layer *layer = stage->layer;
  float *scales = (float *)(parameters + stage->scales), *biases = (float *)(parameters + stage->bias);
  const float gain = tile_buffer_of(plan, part_result(layer->parts)) ? held_gain(layer->parts, HELD_LEVEL) : 1;
  for (int32_t i = 0; i < stage->padded_filters && layer->in_bytes; i++)
    scales[i] = layer_scale(layer, first_filter + i) * (layer->kind == LAYER_DEPTHWISE ? gain : gain / HELD_LEVEL);
  if (layer->kind == LAYER_POOL) return;
  for (int32_t i = 0; i < stage->padded_filters; i++) {
    biases[i] = layer_bias(layer, first_filter + i) * gain;
    if (!layer->in_bytes || layer->kind != LAYER_PRODUCT) continue;
    // A product's sums start from the bias. Any sum times a scale below this is lost beside it, and the quotient must
    // stay finite.
    scales[i] = fmaxf(scales[i], fmaxf(fabsf(biases[i]) * 0x1p-100f, FLT_MIN));
    biases[i] /= scales[i];
  }
  if (layer->in_bytes && layer->kind == LAYER_DEPTHWISE)
    pack_depthwise_levels(stage, first_filter, parameters);
  else
    pack_weights(plan, stage, first_filter, (Half *)(parameters + stage->weights));
}

void tile_pack_parameters(const TilePlan *plan, Writer *data) {
  uint8_t *common = write_space(data, (size_t)max64(plan->common_bytes + plan->slices * plan->own_bytes, 16));
  for (const Stage *stage = plan->stages; common && stage < plan->stages + plan->stage_count; stage++) {
    if (stage->region.whole) pack_stage(plan, stage, 0, common);
    for (int32_t slice = 0; slice < plan->slices && !stage->region.whole; slice++)
      pack_stage(plan, stage, slice * plan->settings.channels, common + plan->common_bytes + slice * plan->own_bytes);
  }
}
