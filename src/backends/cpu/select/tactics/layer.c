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
  CpuLayer *layer = step->layer = ARENA_NEW(&planner->program->arena, CpuLayer, 1);
  if (!layer) return error_status();
  *layer = (CpuLayer){planner->settings->kernels, *shape,          .low = -INFINITY, .high = INFINITY,
                      .row_multiple = 1,          .least_rows = 1, .filter_parts = 1};
  layer->weight_bytes = shape->kernel ? (size_t)node_elements(shape->kernel) * sizeof(float) : 0;
  step->strided = true;
  TRY(step_add_input(step, shape->input));
  TRY(layer_take_epilogue(step, planner->group));
  layer->staged =
      step->output.node->type == KILN_INT8 && (layer->post_op_count || !node_is_int8_activation(shape->input));
  return KILN_OK;
}

kiln_status layer_prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  if (!step->chain_end && !layer->producer) layer_divide(planner, step);
  Packed *packed = layer->packed = &planner->program->packed[step->node->index];
  if (node_is_int8_activation(layer->shape.input)) return layer_prepare_requantization(planner, step);
  if (layer->shape.bias && !packed->bias) {
    float *bias = cpu_program_weights(planner->program, (size_t)layer->shape.filters * sizeof(float));
    if (!bias) return error_status();
    constant_to_floats(layer->shape.bias, bias);
    packed->bias = bias;
  }
  layer->bias = packed->bias;
  return KILN_OK;
}

Epilogue layer_epilogue(const CpuLayer *layer, const Strip *strip, int64_t y, int32_t first) {
  return (Epilogue){
      .bias = layer->bias ? layer->bias + first : NULL,
      .residual = layer->has_residual ? feature_map_at(&strip->residual, y, 0, first) : NULL,
      .out = feature_map_at(&strip->output, y, 0, first),
      .residual_stride = strip->residual.pixel_stride,
      .out_stride = strip->output.pixel_stride,
      .low = layer->low,
      .high = layer->high,
  };
}

Epilogue epilogue_from(Epilogue epilogue, int64_t pixel) {
  epilogue.out = (float *)epilogue.out + pixel * epilogue.out_stride;
  if (epilogue.residual) epilogue.residual = (const float *)epilogue.residual + pixel * epilogue.residual_stride;
  return epilogue;
}

Epilogue epilogue_of_k_block(Epilogue whole, bool first, bool last) {
  if (!first) whole = (Epilogue){NULL, whole.out, whole.out, whole.out_stride, whole.out_stride, whole.low, whole.high};
  if (!last) {
    whole.low = -INFINITY;
    whole.high = INFINITY;
  }
  return whole;
}

IndexRange layer_input_rows(const CpuLayer *layer, IndexRange rows) {
  const Window *window = &layer->shape.window;
  const int64_t first = rows.first * window->stride[0] - window->before[0];
  const int64_t end = (rows.end - 1) * window->stride[0] - window->before[0] + window_extent(window, 0);
  return (IndexRange){min64(max64(first, 0), layer->shape.height), min64(max64(end, 0), layer->shape.height)};
}

IndexRange layer_filters(const CpuLayer *layer, IndexRange panels) {
  if (panels.end - panels.first == panel_count(&layer->panels)) return (IndexRange){0, layer->shape.filters};
  const Panel last = panel_at(&layer->panels, panels.end - 1);
  return (IndexRange){panel_at(&layer->panels, panels.first).first, last.first + last.columns};
}

static void apply_post_op(const Step *step, const Job *job, const Strip *strip, const PostOp *post_op) {
  const CpuLayer *layer = step->layer;
  const IndexRange filters = layer_filters(layer, strip->panels);
  float *out = feature_map_at(&strip->output, strip->rows.first, 0, filters.first);
  const Plane own = {out, strip->output.pixel_stride, false};
  Plane other = own;
  if (post_op->input) {
    const Operand *operand = &step->inputs.items[post_op->input];
    const bool repeats = node_elements(operand->node) == 1;
    other = (Plane){(const float *)operand_data(operand, job) + (repeats ? 0 : filters.first), 0, repeats};
  }
  MapBlock block = {post_op->other_is_first ? other : own,
                    post_op->other_is_first ? own : other,
                    out,
                    own.row_stride,
                    (int32_t)(strip->rows.end - strip->rows.first) * layer->shape.out_width,
                    (int32_t)(filters.end - filters.first),
                    post_op->map.a,
                    post_op->map.b};
  if (block.columns == own.row_stride && (!post_op->input || other.repeats)) {
    block.columns *= block.rows;
    block.rows = 1;
  }
  layer->kernels->map->apply[post_op->map.function](&block);
}

static void compute_with_post_ops(const Step *step, const Job *job, const Strip *strip) {
  step->layer->compute(step, strip);
  for (int32_t i = 0; i < step->layer->post_op_count; i++) apply_post_op(step, job, strip, &step->layer->post_ops[i]);
}

void layer_compute(const Step *step, const Job *job, const Strip *strip) {
  const CpuLayer *layer = step->layer;
  if (!layer->staged) {
    compute_with_post_ops(step, job, strip);
    return;
  }
  const int32_t width = layer->shape.out_width, filters = layer->shape.filters, first = (int32_t)strip->rows.first;
  Strip staged = *strip;
  staged.output = (FeatureMap){(char *)job->scratch + layer->stage_offset,
                               filters,
                               (ptrdiff_t)width * filters,
                               sizeof(float),
                               first,
                               layer->strip_rows};
  compute_with_post_ops(step, job, &staged);
  const IndexRange own = layer_filters(layer, strip->panels);
  const Quantization *quantization = &step->output.node->quantization;
  layer->kernels->conversion->quantize(&(Conversion){
      feature_map_at(&strip->output, first, 0, own.first), feature_map_at(&staged.output, first, 0, own.first),
      strip->output.pixel_stride, filters, (int32_t)(strip->rows.end - first) * width, (int32_t)(own.end - own.first),
      quantization->scales[0], quantization->zero_point});
}
