// Interval arithmetic on magnitudes, from the inputs forwards.
#include "backends/cuda/compile/magnitudes.h"

#include <math.h>
#include <stdlib.h>

#include "backends/reference/reference.h"
#include "base/half.h"
#include "base/numbers.h"
#include "graph/convolution.h"
#include "graph/op_table.h"

#define ROUNDING_ALLOWANCE 1.01f  // for sums, which may be accumulated in float16

enum { CHUNK = 256 };

static float constant_magnitude(const Node *constant) {
  const int64_t count = node_elements(constant);
  double values[CHUNK], greatest = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    const int64_t run = min64(CHUNK, count - first);
    node_load(constant, constant->data, (size_t)first, (size_t)run, values);
    for (int64_t i = 0; i < run; i++)
      if (fabs(values[i]) > greatest && isfinite(values[i])) greatest = fabs(values[i]);
  }
  return (float)greatest;
}

// The most that a filter can amplify its inputs: the greatest L1 norm of the kernel's columns.
static float kernel_gain(const Node *kernel) {
  const int64_t filters = shape_last(&kernel->shape), count = node_elements(kernel);
  double greatest = 0;
  for (int64_t first = 0; first < filters; first += CHUNK) {
    const int64_t run = min64(CHUNK, filters - first);
    double values[CHUNK], norms[CHUNK] = {0};
    for (int64_t row = 0; row < count; row += filters) {
      node_load(kernel, kernel->data, (size_t)(row + first), (size_t)run, values);
      for (int64_t i = 0; i < run; i++) norms[i] += fabs(values[i]);
    }
    for (int64_t i = 0; i < run; i++) greatest = fmax(greatest, norms[i]);
  }
  return (float)greatest;
}

static float greatest_size(Size size) { return size_is_free(size) ? INFINITY : (float)size; }

static float product_magnitude(const Node *node, const float inputs[3]) {
  if (isinf(inputs[0])) return INFINITY;
  const Node *kernel = node->inputs[1];
  const int64_t depth = node->op == OP_MATMUL ? shape_last(&node->inputs[0]->shape)
                                              : shape_product(&kernel->shape, 0, kernel->shape.rank - 1).size;
  const float gain = node_is_constant(kernel) ? kernel_gain(kernel) : greatest_size(depth) * inputs[1];
  return (inputs[0] * gain + (node->input_count > 2 ? inputs[2] : 0)) * ROUNDING_ALLOWANCE;
}

static float map_magnitude(Map map, const float inputs[3]) {
  const float x = inputs[0], y = inputs[1];
  switch (map.function) {
    case MAP_CLAMP:
    case MAP_LEAKY_RELU:
    case MAP_ELU:
    case MAP_SIGMOID:
    case MAP_HARD_SIGMOID:
    case MAP_TANH:
    case MAP_ERF:
    case MAP_SOFTPLUS:
    case MAP_EXP:
      // These are monotonic on each side of zero, and no greater there than at both ends.
      return (float)fmax(fabs(reference_map(map, -x, 0, 0)), fabs(reference_map(map, x, 0, 0)));
    case MAP_COPY:
    case MAP_NEGATE:
    case MAP_ABS:
    case MAP_SWISH:
    case MAP_HARD_SWISH:
    case MAP_GELU:
    case MAP_GELU_TANH: return x;
    case MAP_ADD:
    case MAP_SUBTRACT: return x + y;
    case MAP_MULTIPLY: return x * y;
    case MAP_PRELU: return x * fmaxf(y, 1);
    case MAP_MINIMUM:
    case MAP_MAXIMUM: return fmaxf(x, y);
    case MAP_SELECT: return fmaxf(y, inputs[2]);
    default: return INFINITY;
  }
}

static float op_magnitude(const Node *node, const float inputs[3]) {
  switch (node->op) {
    case OP_MAP: return map_magnitude(node->as.map, inputs);
    case OP_CONV:
    case OP_MATMUL: return product_magnitude(node, inputs);
    case OP_PAD: return fmaxf(inputs[0], isfinite(node->as.pad.value) ? fabsf((float)node->as.pad.value) : 0);
    case OP_POOL:
    case OP_RESIZE: return inputs[0];
    case OP_REDUCE:
      return node->as.reduce.reduction == REDUCE_SUM || node->as.reduce.reduction == REDUCE_PRODUCT ? INFINITY
                                                                                                    : inputs[0];
    case OP_ATTENTION: return inputs[ATTENTION_VALUE];
    case OP_SOFTMAX: return node->as.softmax.logarithm ? INFINITY : 1;
    case OP_NORMALIZE: return sqrtf(greatest_size(shape_last(&node->shape)));
    default: return op_info(node->op)->only_moves && node->op != OP_CONCAT ? inputs[0] : INFINITY;
  }
}

float magnitude_of(const Node *node, const float inputs[3]) {
  const float magnitude = op_magnitude(node, inputs);
  return isnan(magnitude) ? INFINITY : magnitude;  // zero times an unknown bound
}

float stored_magnitude(const float *magnitudes, const Node *node) {
  return node->type == KILN_FLOAT16 ? fminf(magnitudes[node->index], HALF_MAX) : magnitudes[node->index];
}

static float bound_node(const Node *node, float *magnitudes) {
  if (node->type == KILN_BOOL) return 1;
  if (node->type != KILN_FLOAT32 && node->type != KILN_FLOAT16) return INFINITY;
  float inputs[3] = {0}, greatest = 0;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    // Constants are read only on demand, since most of them are weights, of which kernel_gain knows more.
    if (node_is_constant(input) && !(node_is_product(node) && i == 1))
      magnitudes[input->index] = constant_magnitude(input);
    greatest = fmaxf(greatest, magnitudes[input->index]);
    if (i < 3) inputs[i] = magnitudes[input->index];
  }
  return node->op == OP_CONCAT ? greatest : magnitude_of(node, inputs);
}

const float *find_magnitudes(Graph *graph) {
  float *magnitudes = ARENA_NEW(&graph->arena, float, graph->nodes.count);
  for (size_t i = 0; magnitudes && i < graph->nodes.count; i++)
    magnitudes[i] = bound_node(graph->nodes.items[i], magnitudes);
  return magnitudes;
}
