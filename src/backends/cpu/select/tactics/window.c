// Depthwise convolutions and pools, a row at a time.
#include <stdlib.h>

#include "backends/cpu/select/tactics/layer.h"

static bool any_convolution_of(const Node *node, Convolution *shape) {
  return layer_convolution_of(node, shape) || layer_integer_convolution_of(node, shape);
}

static bool accepts_depthwise(const Planner *planner, const Node *node) {
  Convolution shape;
  (void)planner;
  return any_convolution_of(node, &shape) && convolution_is_depthwise(&shape) &&
         shape.window.size[0] <= MAX_WINDOW_ROWS;
}

static bool accepts_pool(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_POOL && node_is_all_reals(node) && node->as.pool.window.size[0] <= MAX_WINDOW_ROWS;
}

static void compute(const Step *step, const Strip *strip) {
  const CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  const IndexRange filters = layer_filters(layer, strip->panels);
  const WindowKind kind = shape->kernel                                 ? WINDOW_WEIGHTED
                          : step->node->as.pool.reduction == REDUCE_MAX ? WINDOW_MAX
                                                                        : WINDOW_MEAN;
  const void *rows[MAX_WINDOW_ROWS];
  const ptrdiff_t row_weights = (ptrdiff_t)window->size[1] * layer->kernels->lanes;
  Requantization requantization = layer->requantization;
  if (requantization.scales) requantization.scales += filters.first;
  WindowRow row = {
      .rows = rows,
      .pixel_step = strip->input.pixel_stride,
      .width = shape->width,
      .out_width = shape->out_width,
      .channels = (int32_t)(filters.end - filters.first),
      .size = window->size[1],
      .stride = window->stride[1],
      .dilation = window->dilation[1],
      .before = window->before[1],
      .requantization = requantization.scales ? &requantization : NULL,
      .weight_step = window->size[0] * row_weights,
  };
  for (int64_t y = strip->rows.first; y < strip->rows.end; y++) {
    int64_t skipped = 0;
    row.row_count = 0;
    for (int64_t k = 0; k < window->size[0]; k++) {
      const int64_t source = y * window->stride[0] - window->before[0] + k * window->dilation[0];
      skipped += source < 0;
      if (source >= 0 && source < shape->height)
        rows[row.row_count++] = feature_map_at(&strip->input, source, 0, filters.first);
    }
    if (shape->kernel)
      row.weights =
          (const float *)layer->packed->weights + strip->panels.first * row.weight_step + skipped * row_weights;
    row.epilogue = layer_epilogue(layer, strip, y, (int32_t)filters.first);
    layer->kernels->window->slide(kind, &row);
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  const Node *node = step->node, *input = node->inputs[0];
  Convolution shape;
  if (!any_convolution_of(node, &shape)) {
    const int64_t *from = input->shape.dims, *to = node->shape.dims;
    shape = (Convolution){
        input,          NULL,           NULL,           (int32_t)from[0], (int32_t)from[1], (int32_t)from[2],
        (int32_t)to[3], (int32_t)to[1], (int32_t)to[2], (int32_t)to[3],   (int32_t)to[3],   node->as.pool.window};
  }
  TRY(layer_claim(planner, step, &shape));
  CpuLayer *layer = step->layer;
  const int32_t vectors = (int32_t)divide_up(shape.channels, layer->kernels->lanes);
  layer->compute = compute;
  layer->panels = (Panels){1, shape.channels, vectors, layer->kernels->lanes};
  layer->cycles = (double)shape.batch * shape.out_height * shape.out_width * vectors *
                  (2 + 0.6 * shape.window.size[0] * shape.window.size[1]);
  return KILN_OK;
}

static kiln_status prepare_depthwise(Planner *planner, Step *step) {
  TRY(layer_prepare(planner, step));
  const CpuLayer *layer = step->layer;
  const int64_t taps = node_elements(layer->shape.kernel) / layer->shape.channels, lanes = layer->kernels->lanes;
  const size_t bytes = (size_t)(taps * lanes * panel_count(&layer->panels)) * sizeof(float);
  const Packing packing = {
      layer->shape.kernel, PACKED_DEPTHWISE, {layer->requantization.scales != NULL, layer->shape.channels}};
  Panels panels = layer->panels;
  bool is_new;
  float *copy, *weights = panels_reserve(planner->program, packing, layer->packed, &panels, bytes, &is_new);
  if (!is_new) return KILN_OK;
  // Int8 weights are kept as their quantised values, in floats, where products and sums of them are exact.
  static const float one = 1;
  Node source = *layer->shape.kernel;
  if (layer->requantization.scales) source.quantization = (Quantization){&one, 1, 0};
  const float *kernel = weights ? panels_floats_of(&source, &copy) : NULL;
  if (!kernel) return error_status();
  for (int64_t i = 0; i < panel_count(&layer->panels); i++) {
    const Panel panel = panel_at(&layer->panels, i);
    for (int64_t tap = 0; tap < taps; tap++)
      panel_copy(panel, kernel + tap * layer->shape.channels, 1, 0, weights + (i * taps + tap) * lanes);
  }
  // Few channels are repeated across the vector, for the kernel that takes several pixels as one.
  for (int64_t tap = 0; tap < taps; tap++)
    for (int64_t lane = layer->shape.channels; lane < lanes; lane++)
      weights[tap * lanes + lane] = weights[tap * lanes + lane - layer->shape.channels];
  free(copy);
  return KILN_OK;
}

const Tactic cpu_tactic_depthwise = {"depthwise", accepts_depthwise, claim, prepare_depthwise, cpu_chain_run};
const Tactic cpu_tactic_pool = {"pool", accepts_pool, claim, layer_prepare, cpu_chain_run};
