// A node's size and cost, and the meaning of its stored elements.
#include "graph/node.h"

#include <math.h>

#include "base/numbers.h"
#include "base/types.h"

size_t node_bytes(const Node *node) { return (size_t)node_elements(node) * type_size(node->type); }

uint32_t node_symbols(const SizeTable *sizes, const Node *node) {
  uint32_t symbols = 0;
  for (int64_t i = 0; node->op == OP_SIZES && i < node_elements(node); i++)
    symbols |= size_symbols(sizes, node->sizes[i]);
  return symbols;
}

double node_flops(const Node *node) {
  const double results = (double)node_elements(node);
  switch (node->op) {
    case OP_CONV: return 2 * results * (double)shape_product(&node->inputs[1]->shape, 0, 3).size;
    case OP_MATMUL: {
      const Shape *weights = &node->inputs[1]->shape;
      return 2 * results * (double)shape_product(weights, weights->rank - 2, weights->rank - 1).size;
    }
    case OP_RECURRENT:
      return 2 * (double)node_elements(node->inputs[RECURRENT_PROJECTED]) * (double)shape_last(&node->shape);
    case OP_ATTENTION: {
      const Shape *keys = &node->inputs[ATTENTION_KEY]->shape;
      return 2 * (results + (double)node_elements(node->inputs[ATTENTION_QUERY])) * (double)keys->dims[keys->rank - 2];
    }
    default: return 0;
  }
}

static double scale_at(const Node *node, size_t index) {
  return node->quantization.scales[index % (size_t)node->quantization.scale_count];
}

void node_load(const Node *node, const void *data, size_t first, size_t count, double *values) {
  if (count == 0) return;
  elements_to_doubles(node->type, (const char *)data + first * type_size(node->type), count, values);
  if (!node_is_quantized(node)) return;
  for (size_t i = 0; i < count; i++)
    values[i] = (values[i] - node->quantization.zero_point) * scale_at(node, first + i);
}

void node_store(const Node *node, const double *values, size_t first, size_t count, void *data) {
  if (count == 0) return;
  char *target = (char *)data + first * type_size(node->type);
  if (!node_is_quantized(node)) {
    elements_from_doubles(node->type, values, count, target);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    const double level = rint(values[i] / scale_at(node, first + i)) + node->quantization.zero_point;
    elements_from_doubles(KILN_INT8, &level, 1, target + i);
  }
}

int64_t node_nearest_integer(const Node *node, double value) {
  int64_t element, integer;
  elements_from_doubles(node->type, &value, 1, &element);
  elements_to_integers(node->type, &element, 1, &integer);
  return integer;
}

double constant_at(const Node *constant, int64_t index) {
  double value;
  node_load(constant, constant->data, (size_t)index, 1, &value);
  return value;
}

void constant_to_floats(const Node *constant, float *values) {
  const size_t count = (size_t)node_elements(constant);
  elements_convert(constant->type, constant->data, KILN_FLOAT32, values, count);
  if (!node_is_quantized(constant)) return;
  for (size_t i = 0; i < count; i++)
    values[i] = (float)((values[i] - (float)constant->quantization.zero_point) * scale_at(constant, i));
}
