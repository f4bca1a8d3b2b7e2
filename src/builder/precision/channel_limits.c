// Limits for each channel of an INT8 plan's input, where one range would not serve them all.
//
// A table's columns have units of their own, which the network evens out by a normalisation or by its first weights. A
// rate of 50 then lies well inside the range of the incomes beside it, and still saturates what follows. So the limits
// are found where the units have been evened out, and are carried back to the input.
#include <math.h>

#include "builder/precision/check.h"
#include "passes/affine.h"
#include "passes/ranges.h"

// How far one channel may move the first product's results, as a share of their range.
#define PRODUCT_MARGIN 1.0
// The tensor's limits serve unless a channel's are narrower than this share of them.
#define LEAST_SHARED_WIDTH 0.25

// A channel of a tensor that is gain * input + shift.
typedef struct Channel {
  double gain, shift;
} Channel;

static double width_of(const Statistics *statistics, const Node *node) {
  const ValueRange extent = statistics->nodes[node->index].extent;
  return (double)extent.high - extent.low;
}

static const Node *sole_reader(const Graph *graph, const Node *node) {
  for (size_t i = (size_t)node->index + 1; node->uses == 1 && i < graph->nodes.count; i++)
    for (int j = 0; j < graph->nodes.items[i]->input_count; j++)
      if (graph->nodes.items[i]->inputs[j] == node) return graph->nodes.items[i];
  return NULL;
}

static Channel apply_affine(Channel x, const Node *node, const Node *constant, int64_t channel) {
  const double operand = constant ? constant_at(constant, channel % node_elements(constant)) : -1;
  switch (node->as.map.function) {
    case MAP_ADD: return (Channel){x.gain, x.shift + operand};
    case MAP_SUBTRACT:
      return node->inputs[0] == constant ? (Channel){-x.gain, operand - x.shift} : (Channel){x.gain, x.shift - operand};
    case MAP_DIVIDE: return (Channel){x.gain / operand, x.shift / operand};
    default: return (Channel){x.gain * operand, x.shift * operand};
  }
}

// Gives the last of the maps that only scale and shift each channel, or the input itself.
static const Node *follow_scaling(const Graph *graph, const Node *node, Channel *channels) {
  const int64_t count = shape_last(&node->shape);
  for (int64_t c = 0; c < count; c++) channels[c] = (Channel){1, 0};
  for (const Node *reader, *constant; (reader = sole_reader(graph, node)); node = reader) {
    if (affine_operand(reader, &constant) != node || !shape_equal(&reader->shape, &node->shape) ||
        (constant && node_elements(constant) != shape_last(&constant->shape)))
      break;
    for (int64_t c = 0; c < count; c++) channels[c] = apply_affine(channels[c], reader, constant, c);
  }
  return node;
}

// Leaves zeros unless a product alone reads the node.
static const Node *find_greatest_weights(const Graph *graph, const Node *node, double *weights) {
  const Node *product = sole_reader(graph, node);
  Convolution c;
  if (!product || !convolution_of(product, &c) || c.input != node) return NULL;
  for (int64_t row = 0; row < kernel_rows(&c); row++) {
    for (int32_t f = 0; f < c.filters; f++) {
      double *greatest = &weights[kernel_channel(&c, row, f)];
      *greatest = fmax(*greatest, fabs(constant_at(c.kernel, row * c.filters + f)));
    }
  }
  return product;
}

kiln_status channel_limits_find(AccuracyCheck *check, const Statistics *statistics, const Node *input,
                                InputLimits *limits) {
  const int64_t count = shape_last(&input->shape);
  if (input->shape.rank < 2 || count < 2 || check->samples.generated || !(width_of(statistics, input) > 0))
    return KILN_OK;
  Channel *channels = ARENA_NEW(&check->arena, Channel, count);
  double *weights = ARENA_NEW(&check->arena, double, count);
  float *pairs = ARENA_NEW(&check->graph->arena, float, 2 * count);
  if (!channels || !weights || !pairs) return error_status();
  const Node *scaled = follow_scaling(check->graph, input, channels);
  const Node *product = find_greatest_weights(check->graph, scaled, weights);
  const TensorStatistics *seen = &statistics->nodes[scaled->index];
  const InputAttributes own = limits->attributes, evened = int8_limits(check, seen->extent);
  bool is_needed = false;
  for (int64_t c = 0; c < count; c++) {
    Bounds allowed = {evened.low, evened.high};
    if (product && weights[c] > 0 && width_of(statistics, product) > 0) {
      const double reach = PRODUCT_MARGIN * width_of(statistics, product) / weights[c];
      allowed = (Bounds){fmax(allowed.low, seen->channel_lows[c] - reach),
                         fmin(allowed.high, seen->channel_highs[c] + reach)};
    }
    const double a = (allowed.low - channels[c].shift) / channels[c].gain,
                 b = (allowed.high - channels[c].shift) / channels[c].gain;
    pairs[2 * c] = (float)fmax(channels[c].gain ? fmin(a, b) : -INFINITY, own.low);
    pairs[2 * c + 1] = (float)fmin(channels[c].gain ? fmax(a, b) : INFINITY, own.high);
    is_needed |= (double)pairs[2 * c + 1] - pairs[2 * c] < LEAST_SHARED_WIDTH * ((double)own.high - own.low);
  }
  if (is_needed) limits->channels = pairs;
  return KILN_OK;
}
