// Convolutions and matmuls of int8 inputs and weights. A block of rows is copied in the form that the
// processor multiplies, with the zero point as its padding.
#include <string.h>

#include "backends/cpu/select/tactics/segments.h"
#include "backends/cpu/select/tactics/variants.h"

// With fewer filters, a paired GEMM saves less than its sums for each pixel cost.
enum { LEAST_PAIRED_FILTERS = 16 };

// Packed weights are each filter's initial accumulator, and then panels of [segment][word][filter].
typedef struct IntegerPlan {
  Segments segments;
  int32_t segment_words, block_rows;
  const PairedIntegerKernels *paired;  // or NULL
  size_t pixel_sums_offset;            // in the scratch
} IntegerPlan;

static bool accepts(const Planner *planner, const Node *node) {
  Convolution shape;
  (void)planner;
  return layer_integer_convolution_of(node, &shape);
}

static int32_t *panel_words(const CpuLayer *layer, const IntegerPlan *plan, Panel panel) {
  const int64_t offsets = round_up(layer->shape.filters, CPU_ALIGNMENT / sizeof(int32_t));
  return (int32_t *)layer->packed->weights + offsets +
         (int64_t)panel.first * plan->segments.count * plan->segment_words;
}

static void compute(const Step *step, const Strip *strip) {
  const CpuLayer *layer = step->layer;
  const IntegerPlan *plan = step->plan;
  const Segments *segments = &plan->segments;
  const int64_t total = strip->rows.end - strip->rows.first;
  const int64_t block_rows = divide_up(total, divide_up(total, plan->block_rows));
  int32_t *pixel_sums = (int32_t *)((char *)strip->scratch + plan->pixel_sums_offset);
  Gemm gemm = {.segment_offsets = segments->offsets,
               .segment_count = segments->count,
               .segment_length = plan->segment_words,
               .pixel_sums = pixel_sums};
  for (int64_t y = strip->rows.first, rows; y < strip->rows.end; y += rows) {
    rows = min64(block_rows, strip->rows.end - y);
    segments_aim(layer, segments, strip, y, &rows, &gemm);
    if (plan->paired) plan->paired->sum_pixels(&gemm, pixel_sums);
    const char *input = gemm.input;
    for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
      const Panel panel = panel_at(&layer->panels, i);
      gemm.input = input + panel.group * segments->pixel_stride / layer->shape.groups;
      gemm.columns = panel.columns;
      gemm.weights = panel_words(layer, plan, panel);
      gemm.epilogue = layer_epilogue(layer, strip, y, panel.first);
      gemm.requantization = layer->requantization;
      gemm.requantization.scales += panel.first;
      gemm.requantization.offsets = (const int32_t *)layer->packed->weights + panel.first;
      gemm.upcoming_bytes =
          (size_t)panel.columns * (size_t)segments->count * (size_t)plan->segment_words * sizeof(int32_t);
      gemm.upcoming = (const char *)gemm.weights + gemm.upcoming_bytes;
      (plan->paired ? plan->paired->multiply : layer->kernels->integer->multiply)(&gemm);
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_integer_convolution_of(step->node, &shape);
  TRY(layer_claim(planner, step, &shape));
  CpuLayer *layer = step->layer;
  const int32_t elements = layer->kernels->integer->word_elements;
  const double results = (double)divide_up(node_elements(step->node), layer->kernels->lanes);
  layer->compute = compute;
  layer->cycles = variant_cycles(planner->settings, &shape, VARIANT_DIRECT) / elements + 2 * results;
  layer->weight_bytes /= (size_t)elements;
  layer->least_rows = (int32_t)divide_up(LEAST_PIXELS, shape.out_width);
  return KILN_OK;
}

static void pack_panel(const CpuLayer *layer, const IntegerPlan *plan, Panel panel) {
  const IntegerKernels *kernels = layer->kernels->integer;
  const int32_t zero = layer->shape.input->quantization.zero_point + kernels->input_offset;
  const int bits = 32 / kernels->word_elements;
  const int8_t *row = (const int8_t *)layer->shape.kernel->data + panel.first;
  int32_t *offsets = (int32_t *)layer->packed->weights + panel.first;
  for (int64_t segment = 0; segment < plan->segments.count; segment++) {
    for (int64_t k = 0; k < plan->segments.elements; k++, row += layer->shape.filters) {
      uint32_t *words = (uint32_t *)panel_words(layer, plan, panel) +
                        (segment * plan->segment_words + k / kernels->word_elements) * panel.columns;
      const int shift = (int)(k % kernels->word_elements) * bits;
      for (int32_t j = 0; j < panel.columns; j++) {
        words[j] |= ((uint32_t)(int32_t)row[j] & ((1u << bits) - 1)) << shift;
        const int32_t partner = plan->paired && k % 4 >= 2 ? row[j - 2 * (ptrdiff_t)layer->shape.filters] : 0;
        offsets[j] = (int32_t)((uint32_t)offsets[j] - (uint32_t)((zero + partner) * row[j]));
      }
    }
  }
}

static const PairedIntegerKernels *paired_kernels_for(const CpuSettings *settings, const Convolution *shape,
                                                      const Segments *segments) {
  const bool fits = shape->groups == 1 && segments->elements % (2 * PAIRED_SEGMENT_WORDS) == 0;
  return settings->one_multiplier && fits && shape->filters >= LEAST_PAIRED_FILTERS ? settings->kernels->paired_integer
                                                                                    : NULL;
}

static kiln_status prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const IntegerKernels *kernels = layer->kernels->integer;
  IntegerPlan *plan = step->plan = ARENA_NEW(&planner->program->arena, IntegerPlan, 1);
  if (!plan) return error_status();
  TRY(layer_prepare(planner, step));
  Segments *segments = &plan->segments;
  segments->element_size = (int32_t)sizeof(int32_t) / kernels->word_elements;
  segments->spread = kernels->spread;
  TRY(segments_plan(planner, step, true, segments));
  const size_t row = (size_t)segments->copy_width * (size_t)shape->channels;
  int8_t *padding = arena_array(&planner->program->arena, 1, row + OVERREAD_BYTES);
  if (!padding) return error_status();
  segments->padding = memset(padding, shape->input->quantization.zero_point, row);
  plan->segment_words = (int32_t)divide_up(segments->elements, kernels->word_elements);
  plan->block_rows = segments_block_rows(planner, layer, segments);
  step->scratch_bytes = segments_copy_bytes(layer, segments, plan->block_rows);
  plan->paired = paired_kernels_for(planner->settings, shape, segments);
  if (plan->paired) {
    step->name = "int8 paired";
    plan->pixel_sums_offset = (size_t)round_up((int64_t)step->scratch_bytes, CPU_ALIGNMENT);
    step->scratch_bytes =
        plan->pixel_sums_offset + (size_t)plan->block_rows * (size_t)shape->out_width * sizeof(int32_t);
  }

  layer->panels = panels_of_width((Panels){shape->groups, shape->filters / shape->groups, 0, layer->kernels->lanes},
                                  kernels->panel_vectors, shape->groups > 1 ? 1 : layer->filter_parts);
  const size_t words = (size_t)shape->filters * ((size_t)segments->count * (size_t)plan->segment_words + 1);
  bool is_new;
  const Packing packing = {shape->kernel, PACKED_INTEGER, {shape->input->quantization.zero_point, segments->count}};
  if (!panels_reserve(planner->program, packing, layer->packed, &layer->panels, words * sizeof(int32_t) + CPU_ALIGNMENT,
                      &is_new))
    return error_status();
  for (int32_t i = 0; is_new && i < panel_count(&layer->panels); i++)
    pack_panel(layer, plan, panel_at(&layer->panels, i));
  planner->program->base.arithmetic = KILN_PRECISION_INT8;
  return KILN_OK;
}

const Tactic cpu_tactic_integer = {"int8", accepts, claim, prepare, cpu_chain_run};
