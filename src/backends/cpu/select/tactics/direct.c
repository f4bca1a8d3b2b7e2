// Convolutions and matmuls as they are defined, through the GEMM kernel. The kernel reads each window where
// it lies; only an input that needs padding, or that comes from a ring, is first copied, a block of rows at a time.
#include "backends/cpu/select/tactics/segments.h"
#include "backends/cpu/select/tactics/variants.h"

typedef struct Direct {
  Segments segments;
  // A block of rows stays in the cache while the panels pass over it, each in K blocks: some segments, or part of one.
  int32_t block_rows, k_block_segments, k_block_length;
} Direct;

static bool accepts(const Planner *planner, const Node *node) {
  Convolution shape;
  (void)planner;
  return layer_convolution_of(node, &shape);
}

static void multiply_panel(const CpuLayer *layer, const Direct *direct, Gemm gemm) {
  const Segments *segments = &direct->segments;
  const float *input = gemm.input, *weights = gemm.weights;
  const Epilogue epilogue = gemm.epilogue;
  for (int32_t segment = 0; segment < segments->count; segment += direct->k_block_segments) {
    for (int32_t at = 0; at < segments->elements; at += direct->k_block_length) {
      gemm.input = input + at;
      gemm.segment_offsets = segments->offsets + segment;
      gemm.segment_count = (int32_t)min64(direct->k_block_segments, segments->count - segment);
      gemm.segment_length = (int32_t)min64(direct->k_block_length, segments->elements - at);
      const bool last =
          segment + gemm.segment_count == segments->count && at + gemm.segment_length == segments->elements;
      gemm.epilogue = epilogue_of_k_block(epilogue, segment == 0 && at == 0, last);
      const size_t floats = (size_t)gemm.segment_count * (size_t)gemm.segment_length * (size_t)gemm.columns;
      gemm.weights = weights;
      gemm.upcoming = weights += floats;
      gemm.upcoming_bytes = floats * sizeof(float);
      layer->kernels->gemm->multiply(&gemm);
    }
  }
}

static void compute(const Step *step, const Strip *strip) {
  const CpuLayer *layer = step->layer;
  const Direct *direct = step->plan;
  const int64_t total = strip->rows.end - strip->rows.first,
                group_channels = layer->shape.channels / layer->shape.groups;
  const int64_t block_rows = divide_up(total, divide_up(total, direct->block_rows));
  for (int64_t y = strip->rows.first, rows; y < strip->rows.end; y += rows) {
    Gemm gemm = {.far_output = !step->chain_end};
    rows = min64(block_rows, strip->rows.end - y);
    segments_aim(layer, &direct->segments, strip, y, &rows, &gemm);
    const float *input = gemm.input;
    for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
      const Panel panel = panel_at(&layer->panels, i);
      gemm.input = input + panel.group * group_channels;
      gemm.columns = panel.columns;
      gemm.weights = (const float *)layer->packed->weights +
                     (int64_t)panel.first * direct->segments.count * direct->segments.elements;
      gemm.epilogue = layer_epilogue(layer, strip, y, panel.first);
      multiply_panel(layer, direct, gemm);
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(variant_claim(planner, step, &shape, VARIANT_DIRECT));
  step->layer->compute = compute;
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  Direct *direct = step->plan = ARENA_NEW(&planner->program->arena, Direct, 1);
  if (!direct) return error_status();
  TRY(layer_prepare(planner, step));
  layer->panels = panels_for(layer->kernels, shape->groups, shape->filters / shape->groups,
                             shape->groups > 1 ? 1 : layer->filter_parts);
  TRY(panels_pack(planner->program, shape->kernel, &layer->panels, layer->packed));

  Segments *segments = &direct->segments;
  segments->element_size = sizeof(float);
  TRY(segments_plan(planner, step, window_is_padded(window) || (layer->producer && !window_is_pointwise(window)),
                    segments));
  const int64_t k_block = (int64_t)(planner->settings->cache_bytes / 8 / sizeof(float));
  const int64_t depth = max64(1, k_block / panel_at(&layer->panels, 0).columns);
  direct->k_block_length = (int32_t)divide_up(segments->elements, divide_up(segments->elements, depth));
  direct->k_block_segments =
      (int32_t)divide_up(segments->count, divide_up(segments->count, max64(1, depth / segments->elements)));
  direct->block_rows = segments_block_rows(planner, layer, segments);
  step->scratch_bytes = segments_copy_bytes(layer, segments, direct->block_rows);
  return KILN_OK;
}

const Tactic cpu_tactic_direct = {"direct", accepts, claim, prepare, cpu_chain_run};
