// Layers with an int8 input: which there are, and the scales that requantise their accumulators.
#include <math.h>
#include <string.h>

#include "backends/cpu/select/tactics/layer.h"

// So that no accumulator, nor its correction for the zero point, overflows.
enum { MAX_DEPTH = INT32_MAX / (2 * UINT8_MAX * INT8_MAX) };

bool convolution_is_integer(const Convolution *shape) {
  const Node *kernel = shape->kernel;
  return node_is_int8_activation(shape->input) && kernel->type == KILN_INT8 && kernel->quantization.zero_point == 0 &&
         node_elements(kernel) <= (int64_t)MAX_DEPTH * shape->filters &&
         !memchr(kernel->data, INT8_MIN, node_bytes(kernel));
}

static double scale_of(const Node *node, int32_t channel) {
  const Quantization *quantization = &node->quantization;
  return node->type != KILN_INT8 ? 1 : quantization->scales[quantization->scale_count > 1 ? channel : 0];
}

// Drops the ends of the clamp that saturating to int8 will see to, if no value can be too large to round.
static void quantize_clamp(CpuLayer *layer, double scale, double largest) {
  const float lowest = (float)(INT8_MIN - layer->requantization.zero_point),
              highest = (float)(INT8_MAX - layer->requantization.zero_point);
  const bool bounded = largest < 0x1p30;
  layer->low = fminf(fmaxf((float)(layer->low / scale), lowest), highest);
  layer->high = fminf(fmaxf((float)(layer->high / scale), lowest), highest);
  if (bounded && rintf(layer->low) == lowest) layer->low = -INFINITY;
  if (bounded && rintf(layer->high) == highest) layer->high = INFINITY;
}

kiln_status layer_prepare_requantization(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const Node *residual = layer->has_residual ? step->inputs.items[1].node : NULL, *output = step->output.node;
  float *scales = cpu_program_weights(planner->program, (size_t)shape->filters * sizeof(float));
  float *bias = cpu_program_weights(planner->program, (size_t)shape->filters * sizeof(float));
  if (!scales || !bias) return error_status();
  Requantization *requantization = &layer->requantization;
  *requantization = (Requantization){scales, .input_zero_point = shape->input->quantization.zero_point,
                                     .int8_residual = residual && node_is_int8_activation(residual),
                                     .int8_out = output->type == KILN_INT8 && !layer->staged};
  const double scale = requantization->int8_out ? scale_of(output, 0) : 1;
  const double residual_scale = requantization->int8_residual ? scale_of(residual, 0) : 1;
  const double shift = requantization->int8_residual ? -residual_scale * residual->quantization.zero_point : 0;
  requantization->residual_scale = (float)(residual_scale / scale);
  const double weight_bound = shape->kernel ? (double)node_elements(shape->kernel) / shape->filters * INT8_MAX : 1;
  double largest = 0;
  for (int32_t f = 0; f < shape->filters; f++) {
    scales[f] = (float)(scale_of(shape->input, 0) * (shape->kernel ? scale_of(shape->kernel, f) : 1) / scale);
    bias[f] = (float)(((shape->bias ? constant_at(shape->bias, f) : 0) + shift) / scale);
    largest = fmax(largest, weight_bound * UINT8_MAX * scales[f] + fabsf(bias[f]));
  }
  layer->bias = bias;
  if (!requantization->int8_out) return KILN_OK;
  if (residual) largest += requantization->int8_residual ? -INT8_MIN * requantization->residual_scale : INFINITY;
  requantization->zero_point = output->quantization.zero_point;
  quantize_clamp(layer, scale, largest);
  return KILN_OK;
}
