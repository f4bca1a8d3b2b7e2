// The ops on images: convolution, pooling and resizing.
#include <float.h>
#include <math.h>

#include "backends/reference/loops.h"
#include "graph/resize.h"

// The channels that one tap of the window sees for one pixel of the result, or NULL in the padding.
static const double *tap_pixel(const Operands *operands, const Window *window, int64_t pixel, int64_t tap) {
  const int64_t *from = operands->node->inputs[0]->shape.dims, *to = operands->node->shape.dims;
  const int64_t y =
      pixel / to[2] % to[1] * window->stride[0] - window->before[0] + tap / window->size[1] * window->dilation[0];
  const int64_t x = pixel % to[2] * window->stride[1] - window->before[1] + tap % window->size[1] * window->dilation[1];
  if (y < 0 || y >= from[1] || x < 0 || x >= from[2]) return NULL;
  return operands->inputs[0] + ((pixel / (to[1] * to[2]) * from[1] + y) * from[2] + x) * from[3];
}

void loop_conv(const Operands *operands) {
  const Node *node = operands->node;
  const int64_t *kernel = node->inputs[1]->shape.dims, groups = node->as.conv.groups;
  const int64_t channels = kernel[2], filters = kernel[3], group_filters = filters / groups;
  for (int64_t pixel = 0, pixels = node_elements(node) / filters; pixel < pixels; pixel++) {
    double *y = operands->result + pixel * filters;
    for (int64_t f = 0; f < filters && node->input_count > 2; f++) y[f] = operands->inputs[2][f];
    for (int64_t tap = 0; tap < kernel[0] * kernel[1]; tap++) {
      const double *x = tap_pixel(operands, &node->as.conv.window, pixel, tap);
      const double *weights = operands->inputs[1] + tap * channels * filters;
      for (int64_t g = 0; g < groups && x; g++)
        add_product(x + g * channels, weights + g * group_filters, channels, group_filters, filters,
                    y + g * group_filters);
    }
  }
}

void loop_pool(const Operands *operands) {
  const PoolAttributes *pool = &operands->node->as.pool;
  const int64_t channels = shape_last(&operands->node->shape);
  const bool mean = pool->reduction == REDUCE_MEAN;
  for (int64_t pixel = 0, pixels = node_elements(operands->node) / channels; pixel < pixels; pixel++) {
    double *y = operands->result + pixel * channels, count = 0;
    for (int64_t c = 0; c < channels; c++) y[c] = mean ? 0 : -FLT_MAX;
    for (int64_t tap = 0; tap < (int64_t)pool->window.size[0] * pool->window.size[1]; tap++) {
      const double *x = tap_pixel(operands, &pool->window, pixel, tap);
      count += x != NULL;
      for (int64_t c = 0; c < channels && x; c++) y[c] = mean ? y[c] + x[c] : fmax(y[c], x[c]);
    }
    for (int64_t c = 0; c < channels && mean; c++) y[c] /= count;
  }
}

static double blend(double low, double high, float weight) { return weight == 0 ? low : low + (high - low) * weight; }

void loop_resize(const Operands *operands) {
  const Node *node = operands->node;
  const int64_t *from = node->inputs[0]->shape.dims, *to = node->shape.dims, channels = to[3];
  for (int64_t pixel = 0; pixel < to[0] * to[1] * to[2]; pixel++) {
    const ResizeTaps y = resize_taps(&node->as.resize, from[1], to[1], pixel / to[2] % to[1]);
    const ResizeTaps x = resize_taps(&node->as.resize, from[2], to[2], pixel % to[2]);
    const double *image = operands->inputs[0] + pixel / (to[1] * to[2]) * from[1] * from[2] * channels;
    const double *top = image + y.low * from[2] * channels, *bottom = image + y.high * from[2] * channels;
    for (int64_t c = 0; c < channels; c++) {
      const int64_t left = x.low * channels + c, right = x.high * channels + c;
      operands->result[pixel * channels + c] =
          blend(blend(top[left], top[right], x.weight), blend(bottom[left], bottom[right], x.weight), y.weight);
    }
  }
}
