// Convolutions by Winograd's minimal filtering. A block of tiles is transformed to its points, each point is an
// ordinary GEMM over the channels, and a panel's products are transformed back while they are in the cache.
#include <stdlib.h>

#include "backends/cpu/select/tactics/batched_gemm.h"
#include "backends/cpu/select/tactics/outliers.h"
#include "backends/cpu/select/tactics/variants.h"

enum { LEAST_TILES = 12 };

typedef struct Winograd {
  Tiling tiling;
  int32_t index;  // in WINOGRAD_TILES
  int32_t points, tiles_across, block_tiles;
  const float *zeros;  // a pixel of padding
  float outlier_threshold;
  // The scratch holds [point][tile][channel] and then, for one panel, [point][tile][filter].
  ptrdiff_t input_tile_stride, input_point_stride, product_tile_stride, product_point_stride;
} Winograd;

static bool accepts(const Planner *planner, const Node *node) { return variant_of(planner, node) >= VARIANT_WINOGRAD; }

// With windows of k taps, each holds one of every k-th pixel along both axes. `rows` and `columns` count the tile's
// points up to the end of the image, whose last pixel stands in for those beyond it.
static int find_witnesses(const Step *step, const float *const *pixels, int64_t rows, int64_t columns,
                          const float **witnesses) {
  const Winograd *plan = step->plan;
  const int32_t *taps = step->layer->shape.window.size, *points = plan->tiling.points;
  int count = 0;
  for (int64_t y = taps[0] - 1; y < points[0]; y += taps[0]) {
    for (int64_t x = taps[1] - 1; x < points[1]; x += taps[1]) {
      const float *pixel = pixels[max64(min64(y, rows - 1), 0) * points[1] + max64(min64(x, columns - 1), 0)];
      if (pixel != plan->zeros) witnesses[count++] = pixel;
    }
  }
  return count;
}

static void transform_inputs(const Step *step, const Strip *strip, IndexRange tiles, float *out) {
  const Winograd *plan = step->plan;
  const Convolution *shape = &step->layer->shape;
  const int32_t *points = plan->tiling.points, *outputs = plan->tiling.outputs;
  // Rows past the strip's own matter only to outputs that are not kept, and a ring may not have them yet.
  const int64_t end_row = layer_input_rows(step->layer, strip->rows).end;
  const ptrdiff_t pixel_stride = strip->input.pixel_stride;
  for (int32_t tile = (int32_t)tiles.first; tile < tiles.end; tile++, out += plan->input_tile_stride) {
    const int64_t top = strip->rows.first + (int64_t)(tile / plan->tiles_across) * outputs[0] - shape->window.before[0];
    const int64_t left = (int64_t)(tile % plan->tiles_across) * outputs[1] - shape->window.before[1];
    const float *pixels[MAX_WINOGRAD_POINTS], **pixel = pixels;
    for (int64_t y = top; y < top + points[0]; y++) {
      const float *row = y >= 0 && y < end_row ? feature_map_at(&strip->input, y, 0, 0) : NULL;
      for (int64_t x = left; x < left + points[1]; x++)
        *pixel++ = row && (uint64_t)x < (uint64_t)shape->width ? row + x * pixel_stride : plan->zeros;
    }
    const float mean_square = step->layer->kernels->winograd->tiles[plan->index].input(pixels, shape->channels, out,
                                                                                       plan->input_point_stride) /
                              (float)(plan->points * shape->channels);
    if (mean_square <= plan->outlier_threshold) continue;
    const float *witnesses[MAX_WINOGRAD_POINTS];
    const int count = find_witnesses(step, pixels, end_row - top, shape->width - left, witnesses);
    check_for_outliers(step, strip, plan->outlier_threshold, mean_square, witnesses, count);
  }
}

static void multiply_points(const Step *step, Panel panel, int32_t tiles, float *inputs, float *products) {
  const CpuLayer *layer = step->layer;
  const Winograd *plan = step->plan;
  const int32_t channels = layer->shape.channels;
  const float *weights = (const float *)layer->packed->weights + (int64_t)panel.first * channels * plan->points;
  batched_gemm_run(layer->kernels,
                   &(BatchedGemm){plan->points, tiles, channels, panel.columns, weights,
                                  .inputs = {inputs, plan->input_point_stride, plan->input_tile_stride},
                                  .products = {products, plan->product_point_stride, plan->product_tile_stride}});
}

static void transform_outputs(const Step *step, const Strip *strip, Panel panel, IndexRange tiles,
                              const float *products) {
  const CpuLayer *layer = step->layer;
  const Winograd *plan = step->plan;
  const int32_t *outputs = plan->tiling.outputs;
  const Epilogue corner = layer_epilogue(layer, strip, strip->rows.first, panel.first);
  WinogradOutput out = {products,
                        plan->product_point_stride,
                        panel.columns,
                        .epilogue = corner,
                        .residual_row_stride = strip->residual.row_stride,
                        .out_row_stride = strip->output.row_stride};
  const bool upright = outputs[1] == 1;
  if (upright) {
    out.epilogue.residual_stride = out.residual_row_stride;
    out.epilogue.out_stride = out.out_row_stride;
  }
  for (int32_t tile = (int32_t)tiles.first; tile < tiles.end; tile++, out.products += plan->product_tile_stride) {
    const int64_t y = (int64_t)(tile / plan->tiles_across) * outputs[0];
    const int64_t x = (int64_t)(tile % plan->tiles_across) * outputs[1];
    out.rows = (int32_t)min64(outputs[0], strip->rows.end - strip->rows.first - y);
    out.columns = upright ? out.rows : (int32_t)min64(outputs[1], layer->shape.out_width - x);
    out.epilogue.out = (float *)corner.out + y * out.out_row_stride + x * corner.out_stride;
    if (corner.residual)
      out.epilogue.residual = (const float *)corner.residual + y * out.residual_row_stride + x * corner.residual_stride;
    layer->kernels->winograd->tiles[plan->index].output(&out);
  }
}

static void compute(const Step *step, const Strip *strip) {
  const Winograd *plan = step->plan;
  float *inputs = strip->scratch, *products = inputs + plan->points * plan->input_point_stride;
  const int64_t count = divide_up(strip->rows.end - strip->rows.first, plan->tiling.outputs[0]) * plan->tiles_across;
  const int64_t blocks = divide_up(count, plan->block_tiles);
  for (int64_t block = 0; block < blocks; block++) {
    const IndexRange tiles = range_of(count, block, blocks);
    transform_inputs(step, strip, tiles, inputs);
    for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
      const Panel panel = panel_at(&step->layer->panels, i);
      multiply_points(step, panel, (int32_t)(tiles.end - tiles.first), inputs, products);
      transform_outputs(step, strip, panel, tiles, products);
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  const int variant = planner->settings->variants[step->node->index];
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(variant_claim(planner, step, &shape, variant));
  Winograd *plan = step->plan = ARENA_NEW(&planner->program->arena, Winograd, 1);
  if (!plan) return error_status();
  const Tiling tiling = variant_tiling(&shape, variant);
  *plan = (Winograd){tiling, variant - VARIANT_WINOGRAD, tiling.points[0] * tiling.points[1],
                     (int32_t)divide_up(shape.out_width, tiling.outputs[1])};
  CpuLayer *layer = step->layer;
  layer->compute = compute;
  layer->row_multiple = tiling.outputs[0];
  layer->least_rows = (int32_t)divide_up(LEAST_TILES, plan->tiles_across) * tiling.outputs[0];
  step->name = arena_printf(&planner->program->arena, "winograd %dx%d", tiling.outputs[0], tiling.outputs[1]);
  return step->name ? KILN_OK : error_status();
}

static kiln_status pack(Planner *planner, CpuLayer *layer, const Winograd *plan) {
  const Convolution *shape = &layer->shape;
  bool is_new;
  const Packing packing = {shape->kernel, PACKED_WINOGRAD, {plan->index, shape->window.size[0]}};
  float *copy,
      *weights = panels_reserve(planner->program, packing, layer->packed, &layer->panels, layer->weight_bytes, &is_new);
  if (!is_new) return KILN_OK;
  const float *kernel = weights ? panels_floats_of(shape->kernel, &copy) : NULL;
  if (!kernel) return error_status();
  for (int32_t i = 0; i < panel_count(&layer->panels); i++) {
    const Panel panel = panel_at(&layer->panels, i);
    layer->kernels->winograd->weights(plan->tiling.tile, kernel + panel.first,
                                      (ptrdiff_t)shape->channels * shape->filters, shape->filters, shape->channels,
                                      panel.columns, weights + (int64_t)panel.first * shape->channels * plan->points);
  }
  free(copy);
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  Winograd *plan = step->plan;
  TRY(layer_prepare(planner, step));
  layer->panels = panels_for(layer->kernels, 1, shape->filters, layer->filter_parts);
  plan->zeros = cpu_program_weights(planner->program, (size_t)shape->channels * sizeof(float));
  if (!plan->zeros) return error_status();
  TRY(pack(planner, layer, plan));
  plan->outlier_threshold = outlier_threshold(shape);

  const int64_t lanes = layer->kernels->lanes;
  plan->input_tile_stride = round_up(shape->channels, lanes);
  plan->product_tile_stride = divide_up(divide_up(shape->filters, lanes), layer->panels.per_group) * lanes;
  // Weights that cannot stay in the cache are fetched for every block, so their blocks are as large as will fit.
  const size_t cache = planner->settings->cache_bytes;
  const size_t tile_bytes =
      (size_t)(plan->points * (plan->input_tile_stride + plan->product_tile_stride)) * sizeof(float);
  const bool streams = layer->weight_bytes > cache / 2;
  const int64_t fitting = (int64_t)((streams ? cache * 6 / 8 : cache / 8) / tile_bytes);
  const int64_t in_strip = divide_up(layer->strip_rows, plan->tiling.outputs[0]) * plan->tiles_across;
  plan->block_tiles = (int32_t)min64(max64(fitting, streams ? 2 * LEAST_TILES : LEAST_TILES), in_strip);
  plan->input_point_stride = batched_gemm_stride(plan->block_tiles * plan->input_tile_stride);
  plan->product_point_stride = batched_gemm_stride(plan->block_tiles * plan->product_tile_stride);
  step->scratch_bytes =
      (size_t)(plan->points * (plan->input_point_stride + plan->product_point_stride)) * sizeof(float);
  return KILN_OK;
}

const Tactic cpu_tactic_winograd = {"winograd", accepts, claim, prepare, cpu_chain_run};
