// GEMMs with so few filters that most of a vector of them would be empty, such as a network's one-number head.
#include "backends/cpu/select/tactics/layer.h"

enum { CYCLES_PER_SUM = 8 };

static double cycles_per_pixel(const Kernels *kernels, const Convolution *shape) {
  return (double)shape->filters * (double)(divide_up(shape->channels, kernels->lanes) + CYCLES_PER_SUM);
}

static bool accepts(const Planner *planner, const Node *node) {
  const Kernels *kernels = planner->settings->kernels;
  Convolution shape;
  return layer_convolution_of(node, &shape) && window_is_pointwise(&shape.window) && shape.groups == 1 &&
         shape.filters < kernels->lanes && cycles_per_pixel(kernels, &shape) < shape.channels / 2.0;
}

static void compute(const Step *step, const Strip *strip) {
  const CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  for (int64_t y = strip->rows.first, rows; y < strip->rows.end; y += rows) {
    rows = feature_map_run(&strip->input, y, strip->rows.end - y);
    layer->kernels->gemm->dots(&(Dots){feature_map_at(&strip->input, y, 0, 0), layer->packed->weights,
                                       strip->input.pixel_stride, (int32_t)rows * shape->width, shape->filters,
                                       shape->channels, layer_epilogue(layer, strip, y, 0)});
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(layer_claim(planner, step, &shape));
  step->layer->compute = compute;
  step->layer->cycles = cycles_per_pixel(step->layer->kernels, &shape) * shape.batch * shape.height * shape.width;
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  TRY(layer_prepare(planner, step));
  // Packed as panels of one column each, and then treated as one.
  Panels columns = {1, layer->shape.filters, layer->shape.filters, 1};
  layer->panels = (Panels){1, layer->shape.filters, 1, layer->kernels->lanes};
  return panels_pack(planner->program, layer->shape.kernel, &columns, layer->packed);
}

const Tactic cpu_tactic_dots = {"dots", accepts, claim, prepare, cpu_chain_run};
