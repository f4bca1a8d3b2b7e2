// The ops that work along an axis.
#include <math.h>
#include <string.h>

#include "backends/reference/loops.h"

static double reduce_run(Reduction reduction, const double *x, int64_t length, int64_t step) {
  const bool least = reduction == REDUCE_MIN || reduction == REDUCE_ARG_MIN;
  double sum = 0, product = 1, extreme = least ? INFINITY : -INFINITY;
  int64_t position = 0;
  bool any_nan = false;
  for (int64_t i = 0; i < length; i++) {
    const double value = x[i * step];
    sum += value;
    if (reduction == REDUCE_PRODUCT) product *= value;
    any_nan |= isnan(value);
    if (least ? value < extreme : value > extreme) {
      extreme = value;
      position = i;
    }
  }
  switch (reduction) {
    case REDUCE_SUM: return sum;
    case REDUCE_MEAN: return sum / (double)length;
    case REDUCE_PRODUCT: return product;
    case REDUCE_MIN:
    case REDUCE_MAX: return any_nan ? NAN : extreme;
    default: return (double)position;
  }
}

// Compares two elements of `node`, which is not real.
static bool is_less(const Node *node, int64_t a, int64_t b) {
  return node->type == KILN_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
}

// As in TensorFlow, a mean sums in 64 bits whatever the type, and rounds towards zero.
static int64_t reduce_integer_run(const Node *node, const int64_t *x, int64_t length, int64_t step) {
  const Reduction reduction = node->as.reduce.reduction;
  const Node *input = node->inputs[0];
  const bool least = reduction == REDUCE_MIN || reduction == REDUCE_ARG_MIN;
  uint64_t sum = 0, product = 1;
  int64_t extreme = node_nearest_integer(input, least                      ? INFINITY
                                                : input->type == KILN_BOOL ? 0
                                                                           : -INFINITY),
          position = 0;
  for (int64_t i = 0; i < length; i++) {
    const int64_t value = x[i * step];
    sum += (uint64_t)value;
    product *= (uint64_t)value;
    if (least ? is_less(input, value, extreme) : is_less(input, extreme, value)) {
      extreme = value;
      position = i;
    }
  }
  switch (reduction) {
    case REDUCE_SUM: return (int64_t)sum;
    case REDUCE_MEAN:
      return !length ? 0 : input->type == KILN_UINT64 ? (int64_t)(sum / (uint64_t)length) : (int64_t)sum / length;
    case REDUCE_PRODUCT: return (int64_t)product;
    case REDUCE_MIN:
    case REDUCE_MAX: return extreme;
    default: return position;
  }
}

void loop_reduce(const Operands *operands) {
  const Node *node = operands->node;
  const ReduceAttributes *reduce = &node->as.reduce;
  const Around x = around(&node->inputs[0]->shape, reduce->first_axis, reduce->first_axis + reduce->axis_count);
  for (int64_t i = 0; i < x.outer * x.inner; i++) {
    const int64_t start = x.length ? i / x.inner * x.length * x.inner + i % x.inner : 0;
    if (!node_is_real(node->inputs[0])) {
      integer_result(operands)[i] = reduce_integer_run(node, integer_input(operands, 0) + start, x.length, x.inner);
      continue;
    }
    const double result = reduce_run(reduce->reduction, operands->inputs[0] + start, x.length, x.inner);
    if (node_is_real(node))
      operands->result[i] = result;
    else
      integer_result(operands)[i] = (int64_t)result;
  }
}

// Each slice along the axis is the one before it, combined with a slice of the input.
void loop_scan(const Operands *operands) {
  const Node *node = operands->node;
  const ScanAttributes *scan = &node->as.scan;
  const Around x = around(&node->shape, scan->axis, scan->axis + 1);
  const bool multiplies = scan->reduction == REDUCE_PRODUCT;
  const int64_t step = scan->reverse ? -x.inner : x.inner;
  for (int64_t outer = 0; outer < x.outer; outer++) {
    int64_t at = (outer * x.length + (scan->reverse ? x.length - 1 : 0)) * x.inner;
    for (int64_t j = 0; j < x.inner; j++) {
      if (node_is_real(node))
        operands->result[at + j] = multiplies;
      else
        integer_result(operands)[at + j] = multiplies;
    }
    for (int64_t i = 0; i < x.length; i++, at += step) {
      if (i > 0) memcpy(operands->result + at, operands->result + at - step, (size_t)x.inner * sizeof(double));
      if (i == 0 && scan->exclusive) continue;
      combine_into(node, multiplies ? MAP_MULTIPLY : MAP_ADD, operands->inputs[0] + at - (scan->exclusive ? step : 0),
                   operands->result + at, x.inner);
    }
  }
}

// The elements that top-k ranks, in the reference's form.
typedef struct Ranked {
  const Node *node;
  const void *values;
} Ranked;

// Of two positions in x. NaN comes last, so that the order is total.
static bool ranks_before(Ranked x, int64_t first, int64_t second) {
  if (!node_is_real(x.node)) {
    const int64_t *integers = x.values;
    return integers[first] == integers[second] ? first < second : is_less(x.node, integers[second], integers[first]);
  }
  const double a = ((const double *)x.values)[first], b = ((const double *)x.values)[second];
  if (a == b || (isnan(a) && isnan(b))) return first < second;
  return a > b || isnan(b);
}

// Puts a position into the hole at `place` of a heap whose root ranks last.
static void sift_down(Ranked x, int64_t *heap, int64_t size, int64_t place, int64_t position) {
  for (int64_t child; (child = 2 * place + 1) < size; place = child) {
    child += child + 1 < size && ranks_before(x, heap[child], heap[child + 1]);
    if (ranks_before(x, heap[child], position)) break;
    heap[place] = heap[child];
  }
  heap[place] = position;
}

// A heap sort that keeps only the first k.
void loop_top_k(const Operands *operands) {
  const Node *node = operands->node;
  const int64_t k = shape_last(&node->shape), length = shape_last(&node->inputs[0]->shape);
  for (int64_t row = 0, rows = node_elements(node) / k; row < rows; row++) {
    const Ranked x = {node->inputs[0], operands->inputs[0] + row * length};
    int64_t *best = integer_result(operands) + row * k;
    for (int64_t i = k; i-- > 0;) sift_down(x, best, k, i, i);
    for (int64_t i = k; i < length; i++)
      if (ranks_before(x, i, best[0])) sift_down(x, best, k, 0, i);
    for (int64_t size = k; size-- > 1;) {
      const int64_t displaced = best[size];
      best[size] = best[0];
      sift_down(x, best, size, 0, displaced);
    }
  }
}

void loop_softmax(const Operands *operands) {
  const int64_t length = shape_last(&operands->node->shape);
  for (int64_t start = 0, count = node_elements(operands->node); start < count; start += length) {
    const double *x = operands->inputs[0] + start, greatest = reduce_run(REDUCE_MAX, x, length, 1);
    double small = 0, ties = 0;  // apart, so that the logarithm of a probability near 1 keeps its digits
    for (int64_t i = 0; i < length; i++) *(x[i] - greatest == 0 ? &ties : &small) += exp(x[i] - greatest);
    for (int64_t i = 0; i < length; i++)
      operands->result[start + i] = operands->node->as.softmax.logarithm ? x[i] - greatest - log1p(small + (ties - 1))
                                                                         : exp(x[i] - greatest) / (small + ties);
  }
}

void loop_normalize(const Operands *operands) {
  const int64_t length = shape_last(&operands->node->shape);
  for (int64_t start = 0, count = node_elements(operands->node); start < count; start += length) {
    const double *x = operands->inputs[0] + start;
    const double mean = operands->node->as.normalize.uncentred ? 0 : reduce_run(REDUCE_MEAN, x, length, 1);
    double squares = 0;
    for (int64_t i = 0; i < length; i++) squares += (x[i] - mean) * (x[i] - mean);
    const double deviation = sqrt(squares / (double)length + operands->node->as.normalize.epsilon);
    for (int64_t i = 0; i < length; i++) operands->result[start + i] = (x[i] - mean) / deviation;
  }
}

void loop_moments(const Operands *operands) {
  const MomentsAttributes *moments = &operands->node->as.moments;
  const Around x = around(&operands->node->inputs[0]->shape, 1, 2);
  const int64_t width = x.inner / moments->groups, count = x.length * width;
  for (int64_t group = 0; group < x.outer * moments->groups; group++) {
    const int64_t sample = group / moments->groups, first = group % moments->groups * width;
    const double *values = operands->inputs[0] + sample * x.length * x.inner + first;
    double mean = 0, squares = 0, *result = operands->result + sample * 2 * x.inner + first;
    for (int64_t i = 0; i < count; i++) mean += values[i / width * x.inner + i % width];
    mean /= (double)count;
    for (int64_t i = 0; i < count; i++) {
      const double deviation = values[i / width * x.inner + i % width] - mean;
      squares += deviation * deviation;
    }
    for (int64_t i = 0; i < width; i++) {
      result[i] = mean;
      result[x.inner + i] = 1 / sqrt(squares / (double)count + moments->epsilon);
    }
  }
}
