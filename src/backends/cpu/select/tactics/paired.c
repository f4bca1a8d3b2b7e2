// Convolutions through the paired GEMM (see kernels/paired.c). K is cut into blocks of taps or of channels;
// for each, a block of pixels is packed, and every panel adds its share to the output.
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/select/tactics/variants.h"

enum { MOST_PIXELS = 320, MAX_BLOCK_TAPS = 32 };

// A block of K: some whole taps, or some of one tap's channels.
typedef struct KBlock {
  int32_t first_tap, first_channel;
  PixelPackingParams pixel;
  const float *panels;
} KBlock;

typedef struct Paired {
  KBlock *k_blocks;
  int32_t k_block_count, block_pixels;
  ptrdiff_t packed_stride;
  const float *zeros;  // a pixel of padding
} Paired;

static int32_t depth_of(const KBlock *k_block) { return k_block->pixel.segment_count * k_block->pixel.segment_length; }

static const float *panel_of(const KBlock *k_block, Panel panel) {
  return k_block->panels + (int64_t)panel.first * (depth_of(k_block) + PAIRED_EXTRA);
}

static bool accepts(const Planner *planner, const Node *node) { return variant_of(planner, node) == VARIANT_PAIRED; }

// `pixels` counts from the strip's first.
static void pack_pixels(const Step *step, const Strip *strip, const KBlock *k_block, IndexRange pixels) {
  const Paired *plan = step->plan;
  const Convolution *shape = &step->layer->shape;
  const Window *window = &shape->window;
  const bool pointwise = window_is_pointwise(window);
  float *out = strip->scratch;
  for (int64_t at = pixels.first, count; at < pixels.end; at += count) {
    const int64_t y = strip->rows.first + at / shape->out_width, first_x = at % shape->out_width;
    const int64_t rows = pointwise ? feature_map_run(&strip->input, y, strip->rows.end - y) : 1;
    const uint64_t width = (uint64_t)(rows * shape->width);
    count = min64(rows * shape->out_width - first_x, pixels.end - at);
    const float *starts[MAX_BLOCK_TAPS], *segments[MAX_BLOCK_TAPS];
    int64_t columns[MAX_BLOCK_TAPS];
    for (int32_t i = 0, tap = k_block->first_tap; i < k_block->pixel.segment_count; i++, tap++) {
      const int64_t row =
          y * window->stride[0] - window->before[0] + (int64_t)(tap / window->size[1]) * window->dilation[0];
      starts[i] =
          row >= 0 && row < shape->height ? feature_map_at(&strip->input, row, 0, k_block->first_channel) : NULL;
      columns[i] =
          first_x * window->stride[1] - window->before[1] + (int64_t)(tap % window->size[1]) * window->dilation[1];
    }
    for (int64_t x = 0; x < count; x++, out += plan->packed_stride) {
      for (int32_t i = 0; i < k_block->pixel.segment_count; i++) {
        const int64_t column = columns[i] + x * window->stride[1];
        segments[i] =
            starts[i] && (uint64_t)column < width ? starts[i] + column * strip->input.pixel_stride : plan->zeros;
      }
      // An infinity would meet its own negative in the inner product, and leave NaN.
      if (!step->layer->kernels->paired->pack_pixel(&k_block->pixel, segments, out))
        checks_record(strip->failed, CHECK_OUTLIER, step->node->index);
    }
  }
}

static void multiply_k_block(const Step *step, const Strip *strip, const KBlock *k_block, IndexRange pixels) {
  const CpuLayer *layer = step->layer;
  const Paired *plan = step->plan;
  const bool first = k_block == plan->k_blocks, last = k_block == plan->k_blocks + plan->k_block_count - 1;
  Gemm gemm = {strip->scratch,
               plan->packed_stride * (ptrdiff_t)sizeof(float),
               INT32_MAX,
               .segment_count = 1,
               .segment_length = depth_of(k_block),
               .pixels = (int32_t)(pixels.end - pixels.first),
               .far_output = !step->chain_end};
  for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
    const Panel panel = panel_at(&layer->panels, i);
    gemm.weights = panel_of(k_block, panel);
    gemm.columns = panel.columns;
    const Epilogue epilogue = epilogue_from(layer_epilogue(layer, strip, strip->rows.first, panel.first), pixels.first);
    gemm.epilogue = epilogue_of_k_block(epilogue, first, last);
    const size_t floats = (size_t)panel.columns * (size_t)(depth_of(k_block) + PAIRED_EXTRA);
    gemm.upcoming = i + 1 < strip->panels.end || last
                        ? panel_of(k_block, panel) + floats
                        : panel_of(k_block + 1, panel_at(&layer->panels, strip->panels.first));
    gemm.upcoming_bytes = floats * sizeof(float);
    layer->kernels->paired->multiply(&gemm);
  }
}

static void compute(const Step *step, const Strip *strip) {
  const Paired *plan = step->plan;
  const int64_t count = (strip->rows.end - strip->rows.first) * step->layer->shape.out_width;
  const int64_t blocks = divide_up(count, plan->block_pixels);
  for (int64_t block = 0; block < blocks; block++) {
    const IndexRange pixels = range_of(count, block, blocks);
    for (const KBlock *k_block = plan->k_blocks; k_block < plan->k_blocks + plan->k_block_count; k_block++) {
      pack_pixels(step, strip, k_block, pixels);
      multiply_k_block(step, strip, k_block, pixels);
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(variant_claim(planner, step, &shape, VARIANT_PAIRED));
  step->layer->compute = compute;
  return KILN_OK;
}

// The packed weights are all the rows' scales, and then each K block's panels.
static kiln_status list_k_blocks(Planner *planner, const CpuLayer *layer, Paired *plan, const float *weights) {
  const Convolution *shape = &layer->shape;
  const int64_t lanes = layer->kernels->lanes, taps = (int64_t)shape->window.size[0] * shape->window.size[1];
  const int64_t cuts = divide_up(shape->channels, PAIRED_DEPTH);
  const int64_t tap_groups = divide_up(taps, max64(1, min64(PAIRED_DEPTH / shape->channels, MAX_BLOCK_TAPS)));
  plan->k_block_count = (int32_t)(tap_groups * cuts);
  plan->k_blocks = ARENA_NEW(&planner->program->arena, KBlock, plan->k_block_count);
  if (!plan->k_blocks) return error_status();
  const float *panels = weights + taps * shape->channels;
  for (int32_t i = 0; i < plan->k_block_count; i++) {
    const IndexRange group = range_of(taps, i / cuts, tap_groups),
                     vectors = range_of(shape->channels / lanes, i % cuts, cuts);
    KBlock *k_block = &plan->k_blocks[i];
    *k_block = (KBlock){(int32_t)group.first,
                        (int32_t)(vectors.first * lanes),
                        {weights, (int32_t)(group.end - group.first), (int32_t)((vectors.end - vectors.first) * lanes)},
                        panels};
    k_block->pixel.inverse_depth = 1 / (float)depth_of(k_block);
    weights += depth_of(k_block);
    panels += (int64_t)(depth_of(k_block) + PAIRED_EXTRA) * shape->filters;
    plan->packed_stride = max64(plan->packed_stride, depth_of(k_block) + lanes);
  }
  return KILN_OK;
}

static kiln_status pack_weights(const CpuLayer *layer, const Paired *plan) {
  const PairedKernels *kernels = layer->kernels->paired;
  const int32_t filters = layer->shape.filters;
  float *copy, *inverses = HEAP_NEW(float, filters);
  const float *matrix = inverses ? panels_floats_of(layer->shape.kernel, &copy) : NULL;
  if (!matrix) {
    free(inverses);
    return error_status();
  }
  for (const KBlock *k_block = plan->k_blocks; k_block < plan->k_blocks + plan->k_block_count; k_block++) {
    layer->kernels->equilibrate(matrix, depth_of(k_block), filters, inverses, (float *)k_block->pixel.row_scales);
    for (int32_t i = 0; i < panel_count(&layer->panels); i++) {
      const Panel panel = panel_at(&layer->panels, i);
      kernels->pack_panel(matrix + panel.first, filters, depth_of(k_block), panel.columns, inverses + panel.first,
                          k_block->pixel.row_scales, (float *)panel_of(k_block, panel));
    }
    matrix += (int64_t)depth_of(k_block) * filters;
  }
  free(copy);
  free(inverses);
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  Paired *plan = step->plan = ARENA_NEW(&planner->program->arena, Paired, 1);
  if (!plan) return error_status();
  TRY(layer_prepare(planner, step));
  layer->panels = panels_of_width((Panels){1, shape->filters, 0, layer->kernels->lanes},
                                  layer->kernels->paired->panel_vectors, layer->filter_parts);
  plan->zeros = cpu_program_weights(planner->program, (size_t)shape->channels * sizeof(float));
  if (!plan->zeros) return error_status();
  bool is_new;
  const float *weights = panels_reserve(planner->program, (Packing){shape->kernel, PACKED_PAIRED}, layer->packed,
                                        &layer->panels, layer->weight_bytes, &is_new);
  if (!weights) return error_status();
  TRY(list_k_blocks(planner, layer, plan, weights));
  if (is_new) TRY(pack_weights(layer, plan));

  const size_t pixel_bytes = (size_t)plan->packed_stride * sizeof(float);
  const int64_t fitting = (int64_t)(planner->settings->cache_bytes * 3 / 8 / pixel_bytes);
  plan->block_pixels =
      (int32_t)min64(min64(max64(fitting, LEAST_PIXELS), MOST_PIXELS), (int64_t)layer->strip_rows * shape->out_width);
  step->scratch_bytes = (size_t)plan->block_pixels * pixel_bytes;
  return KILN_OK;
}

const Tactic cpu_tactic_paired = {"paired", accepts, claim, prepare, cpu_chain_run};
