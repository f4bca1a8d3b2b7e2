// Operations along axes. The ops want neighbouring or last axes, and these functions arrange that.
#include "ops/shared.h"

kiln_status resolve_axes(const int64_t *axes, int count, int rank, uint32_t *set) {
  *set = 0;
  for (int i = 0; i < count; i++) {
    int axis;
    TRY(resolve_axis(axes[i], rank, &axis));
    *set |= 1u << axis;
  }
  return KILN_OK;
}

static bool has_axes(const Node *x, uint32_t axes) {
  if (x && axes >> x->shape.rank)
    error_record(KILN_ERROR_SHAPE, "%s has no axis %d", shape_text(&x->shape).text, 31 - __builtin_clz(axes));
  return x && !(axes >> x->shape.rank);
}

// Moves the axes to the end and merges them. `order` and `moved` tell restore_axes the way back.
static Node *gather_axes(Graph *graph, Node *x, uint32_t axes, int order[MAX_RANK], Shape *moved) {
  int count = 0;
  for (uint32_t chosen = 0; chosen < 2; chosen++)
    for (int axis = 0; axis < x->shape.rank; axis++)
      if ((axes >> axis & 1) == chosen) order[count++] = axis;
  x = op_transpose(graph, x, order);
  if (x) *moved = x->shape;
  return op_merge_axes(graph, x, count - __builtin_popcount(axes), count);
}

static Node *restore_axes(Graph *graph, Node *x, const int order[MAX_RANK], const Shape *moved) {
  int inverse[MAX_RANK] = {0};
  for (int axis = 0; axis < moved->rank; axis++) inverse[order[axis]] = axis;
  return op_transpose(graph, op_reshape(graph, x, *moved), inverse);
}

static Node *along_last_axis(Graph *graph, Node description, Node *x, uint32_t axes) {
  int order[MAX_RANK] = {0};
  Shape moved = SCALAR_SHAPE;
  if (!has_axes(x, axes)) return NULL;
  x = op_cast(graph, gather_axes(graph, x, axes, order, &moved), KILN_FLOAT32);
  description.inputs = &x;
  description.input_count = 1;
  return restore_axes(graph, op_node(graph, &description), order, &moved);
}

static Node *softmax_of_float64(Graph *graph, Node *x, uint32_t axes, bool logarithm) {
  Node *shifted = op_subtract(graph, x, op_reduce(graph, REDUCE_MAX, x, axes, true));
  Node *powers = op_unary(graph, MAP_EXP, shifted);
  if (!logarithm) return op_divide(graph, powers, op_reduce(graph, REDUCE_SUM, powers, axes, true));
  // The greatest elements are counted apart, since their 1 would swallow what a logarithm near 0 depends on.
  Node *small = op_reduce(graph, REDUCE_SUM, op_select(graph, shifted, powers, op_real(graph, 0)), axes, true);
  Node *ties = op_reduce(graph, REDUCE_SUM, op_not(graph, shifted), axes, true);
  return op_subtract(graph, shifted,
                     op_unary(graph, MAP_LOG1P, op_add(graph, small, op_subtract(graph, ties, op_size(graph, 1)))));
}

static Node *normalize_float64(Graph *graph, Node *x, uint32_t axes, double epsilon) {
  Node *centred = op_subtract(graph, x, op_reduce(graph, REDUCE_MEAN, x, axes, true));
  Node *variance = op_reduce(graph, REDUCE_MEAN, op_multiply(graph, centred, centred), axes, true);
  return op_divide(graph, centred, op_unary(graph, MAP_SQRT, op_add(graph, variance, op_real(graph, epsilon))));
}

Node *op_softmax(Graph *graph, Node *x, uint32_t axes, bool logarithm) {
  if (x && x->type == KILN_FLOAT64) return softmax_of_float64(graph, x, axes, logarithm);
  return along_last_axis(graph, (Node){OP_SOFTMAX, .as.softmax = {logarithm}}, x, axes);
}

Node *op_normalize(Graph *graph, Node *x, uint32_t axes, double epsilon) {
  if (x && x->type == KILN_FLOAT64) return normalize_float64(graph, x, axes, epsilon);
  return along_last_axis(graph, (Node){OP_NORMALIZE, .as.normalize = {(float)epsilon}}, x, axes);
}

Node *op_rms_normalize(Graph *graph, Node *x, uint32_t axes, double epsilon) {
  return along_last_axis(graph, (Node){OP_NORMALIZE, .as.normalize = {(float)epsilon, true}}, x, axes);
}

static Node *reduce_neighbours(Graph *graph, Reduction reduction, Node *x, int first, int count) {
  return op_node(graph, &(Node){OP_REDUCE, .as.reduce = {reduction, first, count}, .inputs = &x, .input_count = 1});
}

Node *op_reduce(Graph *graph, Reduction reduction, Node *x, uint32_t axes, bool keep_axes) {
  if (!has_axes(x, axes)) return NULL;
  Shape result = SCALAR_SHAPE;
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (keep_axes || !(axes >> axis & 1))
      shape_append(&result, axes >> axis & 1 ? (Dim){1, false} : shape_dim(&x->shape, axis));
  const bool positions = reduction == REDUCE_ARG_MIN || reduction == REDUCE_ARG_MAX;
  const bool arithmetic = !positions && reduction != REDUCE_MIN && reduction != REDUCE_MAX;
  if (arithmetic && x->type == KILN_BOOL) x = op_cast(graph, x, KILN_INT32);
  if (!x) return NULL;

  // Positions and a mean of integers cannot be taken in stages.
  const uint32_t run = axes ? axes >> __builtin_ctz(axes) : 0;
  if ((positions || (reduction == REDUCE_MEAN && !node_is_real(x))) && (axes == 0 || run & (run + 1))) {
    int order[MAX_RANK] = {0};
    Shape moved;
    x = gather_axes(graph, x, axes, order, &moved);
    return x ? op_reshape(graph, reduce_neighbours(graph, reduction, x, x->shape.rank - 1, 1), result) : NULL;
  }
  for (int first = 0; x && first < x->shape.rank; first++) {
    int end = first;
    while (axes >> end & 1) end++;
    if (end > first && (positions || !dim_is_one(shape_product(&x->shape, first, end))))
      x = reduce_neighbours(graph, reduction, x, first, end - first);
    first = end;
  }
  return op_reshape(graph, x, result);
}

Node *op_scan(Graph *graph, Reduction reduction, Node *x, int64_t axis, bool exclusive, bool reverse) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  if (x->type == KILN_BOOL) x = op_cast(graph, x, KILN_INT32);
  return op_node(graph,
                 &(Node){OP_SCAN, .as.scan = {reduction, at, exclusive, reverse}, .inputs = &x, .input_count = 1});
}

Node *op_top_k(Graph *graph, Node *x, int64_t k) {
  int last;
  if (!x || resolve_axis(-1, x->shape.rank, &last) != KILN_OK) return NULL;
  Shape shape = x->shape;
  shape_set(&shape, last, (Dim){k, false});
  return op_node(graph, &(Node){OP_TOP_K, .shape = shape, .inputs = &x, .input_count = 1});
}
