// 1x1 convolutions by one level of Strassen's algorithm (see kernels/strassen.c). A block of pixels is summed in pairs
// into seven operands, each enters an ordinary GEMM of half the depth, and a panel's products are summed to the output
// while they are in the cache.
#include <stdlib.h>

#include "backends/cpu/select/tactics/batched_gemm.h"
#include "backends/cpu/select/tactics/outliers.h"
#include "backends/cpu/select/tactics/variants.h"

enum { LEAST_PAIRS = 24, MOST_PAIRS = 96 };

typedef struct Strassen {
  const float *row_scales, *column_scales, *panels;  // in this order in the packed weights
  int32_t block_pairs;
  float outlier_threshold;
  // The scratch holds [product][pair][half the channels] and then, for one panel, [product][pair][half its filters].
  ptrdiff_t input_matrix_stride, product_matrix_stride;
} Strassen;

static bool accepts(const Planner *planner, const Node *node) { return variant_of(planner, node) == VARIANT_STRASSEN; }

static const float *panel_of(const CpuLayer *layer, const Strassen *plan, Panel panel) {
  return plan->panels + (int64_t)(panel.first / 2) * (layer->shape.channels / 2) * STRASSEN_PRODUCTS;
}

// `pixels` counts from the strip's first. One that is left over is paired with itself.
static void sum_inputs(const Step *step, const Strip *strip, IndexRange pixels, float *out) {
  const Strassen *plan = step->plan;
  const Convolution *shape = &step->layer->shape;
  const int32_t *stride = shape->window.stride, half = shape->channels / 2;
  int64_t y = strip->rows.first + pixels.first / shape->out_width, x = pixels.first % shape->out_width;
  for (int64_t at = pixels.first; at < pixels.end; out += half) {
    const float *pair[2];
    for (int i = 0; i < 2 && at < pixels.end; i++, at++) {
      pair[1] = pair[i] = feature_map_at(&strip->input, y * stride[0], x * stride[1], 0);
      if (++x == shape->out_width) x = 0, y++;
    }
    const float mean_square =
        step->layer->kernels->strassen->inputs(pair, plan->row_scales, half, out, plan->input_matrix_stride) /
        (float)(2 * shape->channels);
    if (!(mean_square <= plan->outlier_threshold))
      check_for_outliers(step, strip, plan->outlier_threshold, mean_square, pair, 2);
  }
}

static void compute_panel(const Step *step, const Strip *strip, Panel panel, IndexRange pixels) {
  const CpuLayer *layer = step->layer;
  const Strassen *plan = step->plan;
  float *inputs = strip->scratch, *products = inputs + STRASSEN_PRODUCTS * plan->input_matrix_stride;
  const int32_t count = (int32_t)(pixels.end - pixels.first), half = panel.columns / 2;
  batched_gemm_run(layer->kernels,
                   &(BatchedGemm){.count = STRASSEN_PRODUCTS,
                                  .rows = (count + 1) / 2,
                                  .depth = layer->shape.channels / 2,
                                  .columns = half,
                                  .weights = panel_of(layer, plan, panel),
                                  .inputs = {inputs, plan->input_matrix_stride, layer->shape.channels / 2},
                                  .products = {products, plan->product_matrix_stride, half}});
  const Epilogue epilogue = epilogue_from(layer_epilogue(layer, strip, strip->rows.first, panel.first), pixels.first);
  layer->kernels->strassen->outputs(&(StrassenOutput){products, plan->column_scales + panel.first,
                                                      plan->product_matrix_stride, count, half, epilogue});
}

static void compute(const Step *step, const Strip *strip) {
  const Strassen *plan = step->plan;
  const int64_t count = (strip->rows.end - strip->rows.first) * step->layer->shape.out_width;
  const int64_t pairs = divide_up(count, 2), blocks = divide_up(pairs, plan->block_pairs);
  for (int64_t block = 0; block < blocks; block++) {
    const IndexRange share = range_of(pairs, block, blocks), pixels = {2 * share.first, min64(2 * share.end, count)};
    sum_inputs(step, strip, pixels, strip->scratch);
    for (int64_t i = strip->panels.first; i < strip->panels.end; i++)
      compute_panel(step, strip, panel_at(&step->layer->panels, i), pixels);
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(variant_claim(planner, step, &shape, VARIANT_STRASSEN));
  step->layer->compute = compute;
  step->layer->mixes_pixels = true;
  return KILN_OK;
}

static kiln_status pack_weights(const CpuLayer *layer, const Strassen *plan) {
  const Convolution *shape = &layer->shape;
  float *copy, *columns = (float *)plan->column_scales;  // which first holds their inverses
  const float *matrix = panels_floats_of(shape->kernel, &copy);
  if (!matrix) return error_status();
  layer->kernels->equilibrate(matrix, shape->channels, shape->filters, columns, (float *)plan->row_scales);
  for (int32_t i = 0; i < panel_count(&layer->panels); i++) {
    const Panel panel = panel_at(&layer->panels, i);
    layer->kernels->strassen->weights(matrix + panel.first, shape->filters, shape->channels, panel.columns,
                                      columns + panel.first, plan->row_scales, (float *)panel_of(layer, plan, panel));
  }
  for (int32_t j = 0; j < shape->filters; j++) columns[j] = columns[j] == 0 ? 0 : 1 / columns[j];
  free(copy);
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const int32_t lanes = layer->kernels->lanes;
  Strassen *plan = step->plan = ARENA_NEW(&planner->program->arena, Strassen, 1);
  if (!plan) return error_status();
  TRY(layer_prepare(planner, step));
  // A panel is twice as wide as each of its products.
  layer->panels = panels_of_width((Panels){1, shape->filters, 0, 2 * lanes}, layer->kernels->gemm->panel_vectors,
                                  layer->filter_parts);
  bool is_new;
  const float *weights = panels_reserve(planner->program, (Packing){shape->kernel, PACKED_STRASSEN}, layer->packed,
                                        &layer->panels, layer->weight_bytes, &is_new);
  if (!weights) return error_status();
  *plan = (Strassen){weights, weights + shape->channels, weights + shape->channels + shape->filters};
  if (is_new) TRY(pack_weights(layer, plan));
  plan->outlier_threshold = outlier_threshold(shape);

  const int64_t depth = shape->channels / 2, widest = (int64_t)MAX_TILE_VECTORS * lanes;
  const int64_t pair_bytes = STRASSEN_PRODUCTS * (depth + widest) * (int64_t)sizeof(float);
  const int64_t fitting = (int64_t)planner->settings->cache_bytes / 2 / pair_bytes;
  const int64_t in_strip = divide_up((int64_t)layer->strip_rows * shape->out_width, 2);
  plan->block_pairs = (int32_t)min64(min64(max64(fitting, LEAST_PAIRS + 1), MOST_PAIRS), in_strip);
  plan->input_matrix_stride = batched_gemm_stride(plan->block_pairs * depth);
  plan->product_matrix_stride = batched_gemm_stride(plan->block_pairs * widest);
  step->scratch_bytes =
      (size_t)(STRASSEN_PRODUCTS * (plan->input_matrix_stride + plan->product_matrix_stride)) * sizeof(float);
  return KILN_OK;
}

const Tactic cpu_tactic_strassen = {"strassen", accepts, claim, prepare, cpu_chain_run};
