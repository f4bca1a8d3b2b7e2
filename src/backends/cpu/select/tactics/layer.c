// What all layers share: their shapes, their biases, and running their epilogues.
#include "backends/cpu/select/tactics/layer.h"

#include <math.h>

#define SWAP(a, b)               \
  do {                           \
    const int32_t swapped = (a); \
    (a) = (b);                   \
    (b) = swapped;               \
  } while (0)

// An image of one row is stored as one of one column is, and rows are what layers are divided by.
static void stand_upright(Convolution *shape) {
  Window *window = &shape->window;
  SWAP(shape->height, shape->width);
  SWAP(shape->out_height, shape->out_width);
  int32_t *const pairs[] = {window->size, window->stride, window->dilation, window->before, window->after};
  for (size_t i = 0; i < COUNT_OF(pairs); i++) SWAP(pairs[i][0], pairs[i][1]);
}

static bool upright_convolution_of(const Node *node, Convolution *shape) {
  if (!convolution_of(node, shape) || !node_is_all_reals(node)) return false;
  const bool one_row = shape->height == 1 && shape->out_height == 1 && shape->window.size[0] == 1;
  if (one_row && !convolution_is_depthwise(shape)) stand_upright(shape);
  return true;
}

bool layer_convolution_of(const Node *node, Convolution *shape) {
  return upright_convolution_of(node, shape) && node_is_all_floats(node);
}

bool layer_integer_convolution_of(const Node *node, Convolution *shape) {
  return upright_convolution_of(node, shape) && convolution_is_integer(shape);
}

kiln_status layer_claim(Planner *planner, Step *step, const Convolution *shape) {
  Layer *layer = step->layer = ARENA_NEW(&planner->program->arena, Layer, 1);
  if (!layer) return error_status();
  *layer = (Layer){planner->settings->kernels, *shape,          .low = -INFINITY, .high = INFINITY,
                   .row_multiple = 1,          .least_rows = 1, .filter_parts = 1};
  layer->weight_bytes = shape->kernel ? (size_t)node_elements(shape->kernel) * sizeof(float) : 0;
  step->strided = true;
  TRY(step_add_input(step, shape->input));
  TRY(layer_take_epilogue(step, planner->group));
  layer->staged = step->output.node->type == KILN_INT8 && (layer->tail_count || !node_has_levels(shape->input));
  return KILN_OK;
}

kiln_status layer_prepare(Planner *planner, Step *step) {
  Layer *layer = step->layer;
  if (!step->host && !layer->feeder) layer_divide(planner, step);
  Packed *packed = layer->packed = &planner->program->packed[step->node->index];
  if (node_has_levels(layer->shape.input)) return layer_prepare_levels(planner, step);
  if (layer->shape.bias && !packed->bias) {
    float *bias = cpu_program_weights(planner->program, (size_t)layer->shape.filters * sizeof(float));
    if (!bias) return error_status();
    constant_to_floats(layer->shape.bias, bias);
    packed->bias = bias;
  }
  layer->bias = packed->bias;
  return KILN_OK;
}

Finish layer_finish(const Layer *layer, const Strip *strip, int64_t y, int32_t first) {
  return (Finish){
      .bias = layer->bias ? layer->bias + first : NULL,
      .residual = layer->has_residual ? image_at(&strip->residual, y, 0, first) : NULL,
      .out = image_at(&strip->output, y, 0, first),
      .residual_stride = strip->residual.pixel_stride,
      .out_stride = strip->output.pixel_stride,
      .low = layer->low,
      .high = layer->high,
  };
}

Finish finish_from(Finish finish, int64_t pixel) {
  finish.out = (float *)finish.out + pixel * finish.out_stride;
  if (finish.residual) finish.residual = (const float *)finish.residual + pixel * finish.residual_stride;
  return finish;
}

Finish finish_of_piece(Finish whole, bool first, bool last) {
  if (!first) whole = (Finish){NULL, whole.out, whole.out, whole.out_stride, whole.out_stride, whole.low, whole.high};
  if (!last) {
    whole.low = -INFINITY;
    whole.high = INFINITY;
  }
  return whole;
}

Share layer_input_rows(const Layer *layer, Share rows) {
  const Window *window = &layer->shape.window;
  const int64_t first = rows.first * window->stride[0] - window->before[0];
  const int64_t end = (rows.end - 1) * window->stride[0] - window->before[0] + window_extent(window, 0);
  return (Share){min64(max64(first, 0), layer->shape.height), min64(max64(end, 0), layer->shape.height)};
}

Share layer_filters(const Layer *layer, Share panels) {
  if (panels.end - panels.first == panel_count(&layer->panels)) return (Share){0, layer->shape.filters};
  const Panel last = panel_at(&layer->panels, panels.end - 1);
  return (Share){panel_at(&layer->panels, panels.first).first, last.first + last.columns};
}

static void apply_tail(const Step *step, const Job *job, const Strip *strip, const Tail *tail) {
  const Layer *layer = step->layer;
  const Share filters = layer_filters(layer, strip->panels);
  float *out = image_at(&strip->output, strip->rows.first, 0, filters.first);
  const Plane own = {out, strip->output.pixel_stride, false};
  Plane other = own;
  if (tail->input) {
    const Operand *operand = &step->inputs.items[tail->input];
    const bool repeats = node_elements(operand->node) == 1;
    other = (Plane){(const float *)operand_data(operand, job) + (repeats ? 0 : filters.first), 0, repeats};
  }
  MapBlock block = {tail->other_is_first ? other : own,
                    tail->other_is_first ? own : other,
                    out,
                    own.row_stride,
                    (int32_t)(strip->rows.end - strip->rows.first) * layer->shape.out_width,
                    (int32_t)(filters.end - filters.first),
                    tail->map.a,
                    tail->map.b};
  if (block.columns == own.row_stride && (!tail->input || other.repeats)) {
    block.columns *= block.rows;
    block.rows = 1;
  }
  layer->kernels->map->apply[tail->map.function](&block);
}

static void compute_with_tails(const Step *step, const Job *job, const Strip *strip) {
  step->layer->compute(step, strip);
  for (int32_t i = 0; i < step->layer->tail_count; i++) apply_tail(step, job, strip, &step->layer->tails[i]);
}

void layer_compute(const Step *step, const Job *job, const Strip *strip) {
  const Layer *layer = step->layer;
  if (!layer->staged) {
    compute_with_tails(step, job, strip);
    return;
  }
  const int32_t width = layer->shape.out_width, filters = layer->shape.filters, first = (int32_t)strip->rows.first;
  Strip staged = *strip;
  staged.output = (Image){(char *)job->scratch + layer->stage_offset,
                          filters,
                          (ptrdiff_t)width * filters,
                          sizeof(float),
                          first,
                          layer->strip_rows};
  compute_with_tails(step, job, &staged);
  const Share own = layer_filters(layer, strip->panels);
  const Quantization *quantization = &step->output.node->quantization;
  layer->kernels->conversion->to_levels(
      &(Conversion){image_at(&strip->output, first, 0, own.first), image_at(&staged.output, first, 0, own.first),
                    strip->output.pixel_stride, filters, (int32_t)(strip->rows.end - first) * width,
                    (int32_t)(own.end - own.first), quantization->scales[0], quantization->zero_point});
}
