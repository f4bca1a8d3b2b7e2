// Divides a layer among threads, by rows and by filters. Bands of rows keep each tensor in the cache of the core that
// wrote it, but every thread then reads all the weights. Filters divide the weights, but tensors cross between cores.
#include "backends/cpu/select/tactics/layer.h"

// What crosses is slow to read, and makes the next write to it slow too.
enum { CROSSING_BYTES_PER_CYCLE = 5 };

static int32_t filter_parts_of(const Planner *planner, const Node *node) {
  const Step *source = planner->step_of[node->index];
  return source && source->layer ? source->layer->filter_parts : 1;
}

// What one thread's share costs.
static double part_cycles(const Planner *planner, const Step *step, int32_t filter_parts) {
  const CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const int64_t bands = shape->batch * divide_up(shape->out_height, layer->row_multiple);
  const int64_t vectors = divide_up(shape->filters, layer->kernels->lanes);
  const double rows = (double)divide_up(bands, step->parts / filter_parts) / (double)bands;
  const double filters = (double)divide_up(vectors, filter_parts) / (double)vectors;
  const double arithmetic = rows * (layer->input_cycles + (layer->cycles - layer->input_cycles) * filters);

  const bool by_channel = !shape->kernel || shape->groups > 1;
  const bool own_input = filter_parts == filter_parts_of(planner, shape->input) && (by_channel || filter_parts == 1);
  double crossing = own_input ? 0 : (double)node_bytes(shape->input) * (by_channel ? filters : 1);
  // The next layer most likely reads whole pixels.
  if (filter_parts > 1) crossing += (double)node_bytes(step->output.node) * filters;
  if (layer->has_residual && filter_parts != filter_parts_of(planner, step->inputs.items[1].node))
    crossing += (double)node_bytes(step->output.node) * filters;
  crossing *= rows * (step->parts - 1) / step->parts;
  return cycles_with_weights(planner->settings, arithmetic, (double)layer->weight_bytes * filters) +
         crossing / CROSSING_BYTES_PER_CYCLE;
}

// Post-ops are applied a strip at a time, while it is in the cache, unless that means fetching large weights again.
static int32_t strip_rows_of(const CpuLayer *layer, size_t cache) {
  const Convolution *shape = &layer->shape;
  if (!layer->staged && (!layer->post_op_count || layer->weight_bytes >= cache / 4)) return shape->out_height;
  const int64_t rows = (int64_t)(cache / 8 / sizeof(float)) / ((int64_t)shape->out_width * shape->filters);
  return (int32_t)min64(round_up(max64(rows, layer->least_rows), layer->row_multiple), shape->out_height);
}

void layer_divide(const Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  Convolution *shape = &layer->shape;
  if (window_is_pointwise(&shape->window)) {
    const int32_t merged = layer->mixes_pixels ? 1 : shape->batch;
    shape->height = shape->out_height = merged * shape->height * shape->width;
    shape->width = shape->out_width = 1;
    shape->batch = layer->mixes_pixels ? shape->batch : 1;
    layer->least_rows = LEAST_PIXELS;
  }
  step->parts = planner_parts(planner, layer->cycles);
  for (int32_t parts = 2; parts <= step->parts; parts++) {
    if (step->parts % parts == 0 && part_cycles(planner, step, parts) < part_cycles(planner, step, layer->filter_parts))
      layer->filter_parts = parts;
  }
  layer->strip_rows = strip_rows_of(layer, planner->settings->cache_bytes);
}
