// Interval arithmetic for each op. What is not worked out here is unbounded.
#include "passes/ranges.h"

#include <math.h>

#include "base/limits.h"
#include "graph/op_table.h"
#include "graph/overlap.h"

static const Bounds unbounded = {-INFINITY, INFINITY};

Bounds type_bounds(kiln_type type) {
  return type_is_real(type) ? unbounded
                            : (Bounds){(double)type_traits(type)->least, (double)type_traits(type)->greatest};
}

static Bounds including(Bounds a, double value) { return bounds_hull(a, (Bounds){value, value}); }
static double magnitude(Bounds a) { return fmax(-a.low, a.high); }
static bool is_finite(Bounds a) { return isfinite(a.low) && isfinite(a.high); }

static Bounds scaled(Bounds a, double factor) {
  return including((Bounds){a.low * factor, a.low * factor}, a.high * factor);
}
static Bounds product(Bounds a, Bounds b) {
  return is_finite(a) && is_finite(b) ? bounds_hull(scaled(a, b.low), scaled(a, b.high)) : unbounded;
}

// A divisor of zero gives zero.
static Bounds integer_quotient(Bounds x, Bounds y) {
  if (y.low < 1) return (Bounds){-magnitude(x), magnitude(x)};
  return including((Bounds){floor(x.low / y.low), ceil(x.high / y.low)}, 0);
}

static Bounds integer_map_bounds(MapFunction function, Bounds x, Bounds y) {
  switch (function) {
    case MAP_DIVIDE:
    case MAP_FLOOR_DIVIDE: return integer_quotient(x, y);
    case MAP_REMAINDER: return including((Bounds){fmax(x.low, -magnitude(y)), fmin(x.high, magnitude(y))}, 0);
    case MAP_MODULO: return (Bounds){fmin(y.low + 1, 0), fmax(y.high - 1, 0)};
    case MAP_BIT_AND:
    case MAP_BIT_OR:
    case MAP_BIT_XOR: {
      const double end = exp2(ceil(log2(fmax(fmax(-x.low, x.high + 1), fmax(-y.low, y.high + 1)))));
      return (Bounds){x.low < 0 || y.low < 0 ? -end : 0, end - 1};
    }
    default: return unbounded;
  }
}

static Bounds map_bounds(const Node *node, const Bounds *known) {
  const Map map = node->as.map;
  const int first = map.function == MAP_SELECT;
  const Bounds x = known[node->inputs[first]->index], y = known[node->inputs[node->input_count - 1]->index];
  switch (map.function) {
    case MAP_COPY: return x;
    case MAP_NEGATE: return (Bounds){-x.high, -x.low};
    case MAP_ABS: return (Bounds){0, magnitude(x)};
    case MAP_FLOOR:
    case MAP_CEIL:
    case MAP_ROUND:
    case MAP_TRUNCATE: return (Bounds){floor(x.low), ceil(x.high)};
    case MAP_SIGN:
    case MAP_SIN:
    case MAP_COS:
    case MAP_TANH: return (Bounds){x.low >= 0 && map.function == MAP_SIGN ? 0 : -1, 1};
    case MAP_SIGMOID:
    case MAP_HARD_SIGMOID: return (Bounds){0, 1};
    case MAP_CLAMP: return including((Bounds){map.a, map.a}, map.b);
    case MAP_ADD: return (Bounds){x.low + y.low, x.high + y.high};
    case MAP_SUBTRACT: return (Bounds){x.low - y.high, x.high - y.low};
    case MAP_MULTIPLY: return product(x, y);
    case MAP_MINIMUM: return (Bounds){fmin(x.low, y.low), fmin(x.high, y.high)};
    case MAP_MAXIMUM: return (Bounds){fmax(x.low, y.low), fmax(x.high, y.high)};
    case MAP_SELECT: return bounds_hull(x, y);
    default: return node_is_integer(node) ? integer_map_bounds(map.function, x, y) : unbounded;
  }
}

// Of the product of the axes from `first` up to `end`.
static Bounds count_bounds(const SizeTable *sizes, const Shape *shape, int first, int end) {
  Bounds count = {1, 1};
  for (int axis = first; axis < end; axis++) {
    count.low *= fmax(size_least(sizes, shape->dims[axis]), 0);
    count.high =
        fmin(count.high * fmin(size_greatest(sizes, shape->dims[axis]), LIMIT_TENSOR_ELEMENTS), LIMIT_TENSOR_ELEMENTS);
  }
  return count;
}

// A symbol alone is the size of an input's axis, and so within the limit.
static Bounds sizes_bounds(const SizeTable *sizes, const Node *node) {
  Bounds bounds = {0, 0};
  for (int64_t i = 0; i < node_elements(node); i++) {
    const Size size = node->sizes[i];
    const double greatest = size_symbol_number(sizes, size) < 0 ? size_greatest(sizes, size) : LIMIT_TENSOR_ELEMENTS;
    bounds = bounds_hull(bounds, (Bounds){size_least(sizes, size), greatest});
  }
  return bounds;
}

// Of any number of the elements, from none up to `count`.
static Bounds reduced_bounds(Reduction reduction, Bounds x, Bounds count) {
  if (reduction == REDUCE_ARG_MIN || reduction == REDUCE_ARG_MAX) return (Bounds){0, count.high};
  if (reduction == REDUCE_SUM) return product(x, (Bounds){0, count.high});
  if (reduction != REDUCE_PRODUCT) return count.low > 0 ? x : unbounded;
  const double most = pow(fmax(magnitude(x), 1), count.high);
  return (Bounds){x.low < 0 ? -most : 0, most};
}

static Bounds scatter_bounds(const SizeTable *sizes, const Node *node, const Bounds *known) {
  const Bounds x = known[node->inputs[0]->index], updates = known[node->inputs[2]->index];
  if (node->as.scatter.combine == MAP_MULTIPLY) return unbounded;
  if (node->as.scatter.combine != MAP_ADD) return bounds_hull(x, updates);
  const Bounds sum = reduced_bounds(REDUCE_SUM, updates, count_bounds(sizes, &node->inputs[1]->shape, 0, 1));
  return (Bounds){x.low + sum.low, x.high + sum.high};
}

static Bounds constant_bounds(const Node *node) {
  enum { MOST_READ_REALS = 1024 };  // weights are many, and bound no integer
  if (node_is_real(node) && node_elements(node) > MOST_READ_REALS) return unbounded;
  Bounds bounds = node_elements(node) ? (Bounds){INFINITY, -INFINITY} : (Bounds){0, 0};
  for (int64_t i = 0; i < node_elements(node); i++) bounds = including(bounds, constant_at(node, i));
  return bounds;
}

// NaN becomes 0 as an integer.
static Bounds cast_bounds(const Node *node, Bounds x) {
  return node_is_real(node->inputs[0]) && !node_is_real(node) ? including((Bounds){trunc(x.low), trunc(x.high)}, 0) : x;
}

static Bounds moved_bounds(const Node *node, const Bounds *known) {
  Bounds bounds = known[node->inputs[0]->index];
  for (int i = 1; node->op == OP_CONCAT && i < node->input_count; i++)
    bounds = bounds_hull(bounds, known[node->inputs[i]->index]);
  if (node->op == OP_PAD) bounds = including(including(bounds, 0), node->as.pad.value);
  return node->op == OP_GATHER ? including(bounds, 0) : bounds;
}

static Bounds op_bounds(const SizeTable *sizes, const Node *node, const Bounds *known) {
  if (node->op == OP_INPUT || op_is_control_flow(node->op) || node->type == KILN_BOOL) return type_bounds(node->type);
  if (node->op == OP_CONSTANT) return constant_bounds(node);
  if (node->op == OP_SIZES) return sizes_bounds(sizes, node);
  if (node->op == OP_IOTA) return including(count_bounds(sizes, &node->shape, 0, 1), 0);
  if (node->op == OP_TAPS) return unbounded;
  if (op_info(node->op)->only_moves) return moved_bounds(node, known);
  const Node *x = node->inputs[0];
  switch (node->op) {
    case OP_MAP: return map_bounds(node, known);
    case OP_CAST: return cast_bounds(node, known[x->index]);
    case OP_SCATTER: return scatter_bounds(sizes, node, known);
    case OP_REDUCE: {
      const ReduceAttributes *reduce = &node->as.reduce;
      const Bounds count = count_bounds(sizes, &x->shape, reduce->first_axis, reduce->first_axis + reduce->axis_count);
      return reduced_bounds(reduce->reduction, known[x->index], count);
    }
    case OP_SCAN:
      return reduced_bounds(node->as.scan.reduction, known[x->index],
                            count_bounds(sizes, &x->shape, node->as.scan.axis, node->as.scan.axis + 1));
    case OP_TOP_K: return including(count_bounds(sizes, &x->shape, x->shape.rank - 1, x->shape.rank), 0);
    case OP_COMPACT: return including(count_bounds(sizes, &x->shape, x->shape.rank - 1, x->shape.rank), -1);
    case OP_SUPPRESS:
      if (node->as.suppress.gives_scores) return unbounded;
      return (Bounds){-1, fmin(size_greatest(sizes, suppress_box_count(node)), LIMIT_TENSOR_ELEMENTS)};
    case OP_SOFTMAX: return node->as.softmax.logarithm ? unbounded : (Bounds){0, 1};
    default: return unbounded;
  }
}

// A real result is rounded, perhaps to float16, and that never takes it across zero.
Bounds node_bounds(const SizeTable *sizes, const Node *node, const Bounds *known) {
  const double rounding = 0x1p-10;
  const Bounds exact = op_bounds(sizes, node, known);
  if (!node_is_real(node) || node->op == OP_CONSTANT) return exact;
  return (Bounds){exact.low - fabs(exact.low) * rounding, exact.high + fabs(exact.high) * rounding};
}
