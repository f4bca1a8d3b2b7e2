// Gives each node a degree: its values go as the free sizes to that power. A sum over a free axis has degree 1, and
// dividing it by a count, or by another such sum, gives degree 0 again. So what follows a masked mean, or the sine of a
// position, is free to be in reduced precision. The degree is infinite where no power describes the growth.
#include "passes/growth.h"

#include <math.h>
#include <stdlib.h>

#include "graph/bodies.h"
#include "graph/convolution.h"
#include "ops/ops.h"

static bool spans_free_size(const Shape *shape, int first, int count) {
  for (int axis = first; axis < first + count; axis++)
    if (size_is_free(shape->dims[axis])) return true;
  return false;
}

static double map_degree(const Node *node, double x, double y) {
  double exponent;
  switch (node->as.map.function) {
    case MAP_SIGN:
    case MAP_SIN:
    case MAP_COS:
    case MAP_TANH:
    case MAP_SIGMOID:
    case MAP_HARD_SIGMOID:
    case MAP_LOG: return 0;
    case MAP_CLAMP: return x > 0 && isfinite(node->as.map.a) && isfinite(node->as.map.b) ? 0 : x;
    case MAP_MULTIPLY: return x + y;
    case MAP_DIVIDE:
    case MAP_FLOOR_DIVIDE: return isinf(y) ? INFINITY : x - y;
    case MAP_MODULO:
    case MAP_REMAINDER: return y;
    case MAP_SQRT: return x / 2;
    case MAP_RSQRT: return isinf(x) ? INFINITY : -x / 2;
    case MAP_EXP: return x > 0 ? INFINITY : 0;
    case MAP_POWER:
      if (isfinite(x) && is_uniform(node->inputs[1], &exponent)) return x * exponent;
      return x != 0 || y > 0 ? INFINITY : 0;
    default: return fmax(x, y);
  }
}

static double reduced_degree(Reduction reduction, bool over_free_size, double x) {
  if (reduction == REDUCE_ARG_MIN || reduction == REDUCE_ARG_MAX) return over_free_size;
  if (reduction == REDUCE_PRODUCT) return over_free_size || x != 0 ? INFINITY : 0;
  return x + (reduction == REDUCE_SUM && over_free_size);
}

static double degree_of(const Node *node, const double *degrees) {
  if (node->op == OP_TAPS) return -(double)size_is_free(shape_last(&node->shape));  // each row of weights sums to 1
  if (!node->input_count) return node->op == OP_SIZES || node->op == OP_IOTA;
  if (node->type == KILN_BOOL) return 0;
  const Shape *shape = &node->inputs[0]->shape;
  const bool has_free_rows = size_is_free(shape_last(shape));
  const double x = degrees[node->inputs[node_is_map(node, MAP_SELECT)]->index];
  const double last = degrees[node->inputs[node->input_count - 1]->index];
  const ReduceAttributes *reduce = &node->as.reduce;
  switch (node->op) {
    case OP_MAP: return map_degree(node, x, last);
    case OP_REDUCE:
      return reduced_degree(reduce->reduction, spans_free_size(shape, reduce->first_axis, reduce->axis_count), x);
    case OP_SCAN: return reduced_degree(node->as.scan.reduction, spans_free_size(shape, node->as.scan.axis, 1), x);
    case OP_SCATTER: return fmax(x, last + shape_has_free_size(&node->inputs[1]->shape));
    case OP_ARGUMENT: return last;
    case OP_RESULT: return degrees[yield_value(flow_yield(node->inputs[0], 0, node->as.result.index))->index];
    case OP_TOP_K: return has_free_rows;
    case OP_CONV: return x + degrees[node->inputs[1]->index];
    case OP_MATMUL: return x + degrees[node->inputs[1]->index] + (has_free_rows && !node_is_constant(node->inputs[1]));
    case OP_SOFTMAX: return node->as.softmax.logarithm ? fmax(x, 0) : -(double)has_free_rows;
    case OP_NORMALIZE: return 0;
    case OP_ATTENTION: return degrees[node->inputs[ATTENTION_VALUE]->index];
    case OP_CONCAT: {
      double greatest = x;
      for (int i = 1; i < node->input_count; i++) greatest = fmax(greatest, degrees[node->inputs[i]->index]);
      return greatest;
    }
    default: return x;
  }
}

// Attention's weights shrink as 1 / L, but L x L of them fill a device's memory before FP16 runs out of digits.
static bool is_attention(const Node *node, const double *degrees) {
  if (node->op != OP_MATMUL || degrees[node->index] != 0 || degrees[node->inputs[1]->index] != 0) return false;
  const Shape *weights = &node->inputs[0]->shape;
  return size_is_free(weights->dims[weights->rank - 1]) && size_is_free(weights->dims[weights->rank - 2]);
}

// A value that shrinks is `needed` in FP32 unless only attention reads it.
static void mark(const Graph *graph, double *degrees, bool *needed, bool *keep_float) {
  for (size_t i = 0; i < graph->nodes.count; i++) degrees[i] = degree_of(graph->nodes.items[i], degrees);
  for (size_t i = 0; i < graph->outputs.count; i++) needed[graph->outputs.items[i].node->index] = true;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    const bool needs_operands = degrees[i] < 0 ? needed[i] : !is_attention(node, degrees);
    bool keep = degrees[i] > 0 || (degrees[i] < 0 && needed[i]);
    for (int j = 0; j < node->input_count; j++) {
      needed[node->inputs[j]->index] |= needs_operands;
      keep |= node_is_product(node) && needs_operands && degrees[node->inputs[j]->index] != 0;
    }
    keep_float[i] |= keep && node->input_count && node_is_narrow_real(node);
  }
}

kiln_status keep_what_grows_with_sizes(const Graph *graph, bool *keep_float) {
  double *degrees = HEAP_NEW(double, graph->nodes.count);
  bool *needed = HEAP_NEW(bool, graph->nodes.count);
  const kiln_status status = degrees && needed ? KILN_OK : error_status();
  if (status == KILN_OK) mark(graph, degrees, needed, keep_float);
  free(degrees);
  free(needed);
  return status;
}
