// The ops that work along an axis.
#include <math.h>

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

void loop_reduce(const Operands *operands) {
  const Node *node = operands->node;
  const ReduceAttributes *reduce = &node->as.reduce;
  const Around x = around(&node->inputs[0]->shape, reduce->first_axis, reduce->first_axis + reduce->axis_count);
  for (int64_t i = 0; i < x.outer * x.inner; i++) {
    const double *run = operands->inputs[0] + (x.length ? i / x.inner * x.length * x.inner + i % x.inner : 0);
    const double result = reduce_run(reduce->reduction, run, x.length, x.inner);
    operands->result[i] = node->type == KILN_BOOL ? result > 0 : result;  // "any" of nothing is -infinity
  }
}

void loop_scan(const Operands *operands) {
  const ScanAttributes *scan = &operands->node->as.scan;
  const Around x = around(&operands->node->shape, scan->axis, scan->axis + 1);
  for (int64_t run = 0; run < x.outer * x.inner; run++) {
    double total = scan->reduction == REDUCE_PRODUCT;
    for (int64_t i = 0; i < x.length; i++) {
      const int64_t at = (run / x.inner * x.length + (scan->reverse ? x.length - 1 - i : i)) * x.inner + run % x.inner;
      const double next =
          scan->reduction == REDUCE_SUM ? total + operands->inputs[0][at] : total * operands->inputs[0][at];
      operands->result[at] = scan->exclusive ? total : next;
      total = next;
    }
  }
}

// Of two positions in x. NaN comes last, so that the order is total.
static bool ranks_before(const double *x, double first, double second) {
  const double a = x[(int64_t)first], b = x[(int64_t)second];
  if (a == b || (isnan(a) && isnan(b))) return first < second;
  return a > b || isnan(b);
}

// Puts a position into the hole at `place` of a heap whose root ranks last.
static void sift_down(const double *x, double *heap, int64_t size, int64_t place, double position) {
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
    const double *x = operands->inputs[0] + row * length;
    double *best = operands->result + row * k;
    for (int64_t i = k; i-- > 0;) sift_down(x, best, k, i, (double)i);
    for (int64_t i = k; i < length; i++)
      if (ranks_before(x, (double)i, best[0])) sift_down(x, best, k, 0, (double)i);
    for (int64_t size = k; size-- > 1;) {
      const double displaced = best[size];
      best[size] = best[0];
      sift_down(x, best, size, 0, displaced);
    }
  }
}

void loop_softmax(const Operands *operands) {
  const int64_t length = shape_last(&operands->node->shape);
  for (int64_t start = 0, count = node_elements(operands->node); start < count; start += length) {
    const double *x = operands->inputs[0] + start, greatest = reduce_run(REDUCE_MAX, x, length, 1);
    double sum = 0;
    for (int64_t i = 0; i < length; i++) sum += exp(x[i] - greatest);
    for (int64_t i = 0; i < length; i++)
      operands->result[start + i] =
          operands->node->as.softmax.logarithm ? x[i] - greatest - log(sum) : exp(x[i] - greatest) / sum;
  }
}

void loop_normalize(const Operands *operands) {
  const int64_t length = shape_last(&operands->node->shape);
  for (int64_t start = 0, count = node_elements(operands->node); start < count; start += length) {
    const double *x = operands->inputs[0] + start, mean = reduce_run(REDUCE_MEAN, x, length, 1);
    double squares = 0;
    for (int64_t i = 0; i < length; i++) squares += (x[i] - mean) * (x[i] - mean);
    const double deviation = sqrt(squares / (double)length + operands->node->as.normalize.epsilon);
    for (int64_t i = 0; i < length; i++) operands->result[start + i] = (x[i] - mean) / deviation;
  }
}
