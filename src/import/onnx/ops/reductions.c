// Reductions, scans, softmax and the greatest elements along an axis.
#include <math.h>

#include "import/onnx/ops/lowering.h"

// The variants of a reduction, beyond those of Reduction.
enum { L1 = REDUCE_ARG_MAX + 1, L2, SUM_OF_SQUARES, LOG_SUM, LOG_SUM_EXP };

// The greatest element is taken off first, so that no power overflows.
static Node *log_sum_exp(Graph *graph, Node *x, uint32_t axes, bool keep) {
  Node *top = op_reduce(graph, REDUCE_MAX, x, axes, true);
  top = op_select(graph, op_compare(graph, op_unary(graph, MAP_ABS, top), MAP_LESS, INFINITY), top, op_real(graph, 0));
  Node *sum = op_reduce(graph, REDUCE_SUM, op_unary(graph, MAP_EXP, op_subtract(graph, x, top)), axes, keep);
  return sum ? op_add(graph, op_unary(graph, MAP_LOG, sum), op_reshape(graph, top, sum->shape)) : NULL;
}

static Node *reduce(Graph *graph, int variant, Node *x, uint32_t axes, bool keep) {
  switch (variant) {
    case L1: return op_reduce(graph, REDUCE_SUM, op_unary(graph, MAP_ABS, x), axes, keep);
    case SUM_OF_SQUARES: return op_reduce(graph, REDUCE_SUM, op_square(graph, x), axes, keep);
    case L2: return op_unary(graph, MAP_SQRT, reduce(graph, SUM_OF_SQUARES, op_as_real(graph, x), axes, keep));
    case LOG_SUM: return op_unary(graph, MAP_LOG, op_reduce(graph, REDUCE_SUM, x, axes, keep));
    case LOG_SUM_EXP: return log_sum_exp(graph, op_as_real(graph, x), axes, keep);
    default: return op_reduce(graph, (Reduction)variant, x, axes, keep);
  }
}

static Node *lower_reduce(OnnxCall *call) {
  Node *x = call->in[0];
  uint32_t axes;
  TRY_OR_NULL(onnx_axis_set(call, 1, x->shape.rank, &axes));
  if (!axes && !attr_int(call, "noop_with_empty_axes", 0)) axes = axes_from(0, x->shape.rank);
  return op_cast(call->graph, reduce(call->graph, call->variant, x, axes, attr_int(call, "keepdims", 1)), x->type);
}

static Node *lower_arg_reduce(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  const bool takes_last = attr_int(call, "select_last_index", 0);
  int axis;
  TRY_OR_NULL(onnx_axis(call, 0, x->shape.rank, &axis));
  Node *position = op_reduce(graph, call->variant, takes_last ? op_reverse(graph, x, axis) : x, 1u << axis,
                             attr_int(call, "keepdims", 1));
  if (takes_last)
    position = op_subtract(graph, op_size(graph, size_subtract(graph->sizes, x->shape.dims[axis], 1)), position);
  return op_cast(graph, position, KILN_INT64);
}

static Node *lower_top_k(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *given;
  Size k;
  int axis;
  TRY_OR_NULL(onnx_axis(call, -1, call->in[0]->shape.rank, &axis));
  TRY_OR_NULL(onnx_setting(call, 1, "k", &given));
  if (!given) return fail_null(KILN_ERROR_FORMAT, "it has no k");
  TRY_OR_NULL(onnx_computed_size(graph, given, &k));
  Node *x = op_move_axis(graph, call->in[0], axis, -1), *ranked = x;
  if (x && !attr_int(call, "largest", 1))
    ranked = node_is_real(x) ? op_unary(graph, MAP_NEGATE, x) : op_invert(graph, x);
  Node *positions = op_top_k(graph, ranked, k);
  TRY_OR_NULL(onnx_give(call, 1, op_cast(graph, op_move_axis(graph, positions, -1, axis), KILN_INT64)));
  return op_move_axis(graph, op_gather(graph, x, positions, -1, -1), -1, axis);
}

// ---- Scans

static Node *lower_scan(OnnxCall *call) {
  int64_t axis;
  TRY_OR_NULL(onnx_known_integer(call->in[1], &axis));
  return op_scan(call->graph, call->variant, call->in[0], axis, attr_int(call, "exclusive", 0),
                 attr_int(call, "reverse", 0));
}

// Each round doubles the run of elements that a result covers, so that every sum is scaled by its own greatest term.
static Node *lower_log_scan(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  int axis;
  int64_t size, before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  TRY_OR_NULL(onnx_axis(call, 0, x->shape.rank, &axis));
  TRY_OR_NULL(fixed_axis_size(x, axis, &size));
  for (before[axis] = 1; before[axis] < size; before[axis] *= 2) {
    after[axis] = -before[axis];
    Node *pair[] = {x, op_pad(graph, x, before, after, PAD_CONSTANT, -INFINITY)};
    x = log_sum_exp(graph, op_stack(graph, pair, 2, -1), 1u << call->in[0]->shape.rank, false);
  }
  return x;
}

// ---- Softmax

enum { FLATTENS = 1, LOGARITHM = 2 };

static kiln_status softmax_axes(OnnxCall *call, const Node *x, bool flattens, uint32_t *axes) {
  int axis;
  if (!x) return error_status();
  TRY(onnx_axis(call, flattens ? 1 : -1, x->shape.rank, &axis));
  *axes = flattens ? axes_from(axis, x->shape.rank) : 1u << axis;
  return KILN_OK;
}

Node *onnx_apply_softmax(OnnxCall *call, Node *x, bool flattens, bool logarithm) {
  uint32_t axes;
  TRY_OR_NULL(softmax_axes(call, x, flattens, &axes));
  return op_softmax(call->graph, x, axes, logarithm);
}

static Node *lower_softmax(OnnxCall *call) {
  return onnx_apply_softmax(call, call->in[0], call->variant & FLATTENS, call->variant & LOGARITHM);
}

static Node *lower_hardmax(OnnxCall *call) {
  Graph *graph = call->graph;
  uint32_t axes;
  TRY_OR_NULL(softmax_axes(call, call->in[0], call->variant & FLATTENS, &axes));
  const int axis = __builtin_ctz(axes);
  Node *x = op_merge_axes(graph, call->in[0], axis, axis + __builtin_popcount(axes));
  Node *is_best =
      op_binary(graph, MAP_EQUAL, op_reduce_axis(graph, REDUCE_ARG_MAX, x, axis, true), op_positions(graph, x, axis));
  return op_reshape(graph, op_cast(graph, is_best, call->in[0]->type), call->in[0]->shape);
}

#define REDUCTION(name, variant) \
  { name, 7, 1, 2, lower_reduce, "axes keepdims noop_with_empty_axes", variant }

const OnnxOp onnx_reduction_ops[] = {
    REDUCTION("ReduceSum", REDUCE_SUM),
    REDUCTION("ReduceMean", REDUCE_MEAN),
    REDUCTION("ReduceProd", REDUCE_PRODUCT),
    REDUCTION("ReduceMin", REDUCE_MIN),
    REDUCTION("ReduceMax", REDUCE_MAX),
    REDUCTION("ReduceL1", L1),
    REDUCTION("ReduceL2", L2),
    REDUCTION("ReduceSumSquare", SUM_OF_SQUARES),
    REDUCTION("ReduceLogSum", LOG_SUM),
    REDUCTION("ReduceLogSumExp", LOG_SUM_EXP),
    {"ArgMin", 7, 1, 1, lower_arg_reduce, "axis keepdims select_last_index", REDUCE_ARG_MIN},
    {"ArgMax", 7, 1, 1, lower_arg_reduce, "axis keepdims select_last_index", REDUCE_ARG_MAX},
    {"TopK", 7, 1, 2, lower_top_k, "axis k largest sorted"},
    {"CumSum", 11, 2, 2, lower_scan, "exclusive reverse", REDUCE_SUM},
    {"CumProd", 26, 2, 2, lower_scan, "exclusive reverse", REDUCE_PRODUCT},
    {"LogCumSumExp", 29, 1, 1, lower_log_scan, "axis"},
    {"Softmax", 7, 1, 1, lower_softmax, "axis", FLATTENS},
    {"Softmax", 13, 1, 1, lower_softmax, "axis"},
    {"LogSoftmax", 7, 1, 1, lower_softmax, "axis", FLATTENS | LOGARITHM},
    {"LogSoftmax", 13, 1, 1, lower_softmax, "axis", LOGARITHM},
    {"Hardmax", 7, 1, 1, lower_hardmax, "axis", FLATTENS},
    {"Hardmax", 13, 1, 1, lower_hardmax, "axis"},
    {0}};
