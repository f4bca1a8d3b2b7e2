// Ops along axes: reductions, running totals, rankings, softmax and its losses.
#include <math.h>

#include "import/tensorflow/op_table.h"

static Node *reduce_named_axes(const TfCall *call, Reduction reduction, Node *x) {
  int64_t axes[2 * MAX_RANK];
  int count;
  uint32_t chosen;
  TRY_OR_NULL(known_integers(call->in[1], axes, (int)COUNT_OF(axes), &count));
  TRY_OR_NULL(resolve_axes(axes, count, call->in[0]->shape.rank, &chosen));
  return op_reduce(call->graph, reduction, x, chosen, tf_flag(call->node, "keep_dims", false));
}

static Node *lower_reduce(TfCall *call) { return reduce_named_axes(call, (Reduction)call->variant, call->in[0]); }

static Node *lower_norm(TfCall *call) {
  Graph *graph = call->graph;
  Node *sum = reduce_named_axes(call, REDUCE_SUM, op_multiply(graph, call->in[0], call->in[0]));
  return op_cast(graph, op_unary(graph, MAP_SQRT, sum), call->in[0]->type);
}

static Node *lower_l2_loss(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  return op_scale(graph, op_reduce(graph, REDUCE_SUM, op_multiply(graph, x, x), (1u << x->shape.rank) - 1, false), 0.5);
}

static Node *lower_scan(TfCall *call) {
  int64_t axis;
  TRY_OR_NULL(tf_known_integer(call->in[1], &axis));
  const bool exclusive = tf_flag(call->node, "exclusive", false), reverse = tf_flag(call->node, "reverse", false);
  return op_scan(call->graph, (Reduction)call->variant, call->in[0], axis, exclusive, reverse);
}

// ---- Rankings

static Node *take_along_last(Graph *graph, Node *x, Node *positions) {
  return x ? op_gather(graph, x, positions, -1, x->shape.rank - 1) : NULL;
}

static Node *lower_top_k(TfCall *call) {
  Size k = plain_size(tf_integer(call->node, "k", 1));
  if (!call->shared[1]) {
    if (call->variant) TRY_OR_NULL(tf_length_within(call, call->in[1], shape_last(&call->in[0]->shape), &k));
    call->shared[1] = op_top_k(call->graph, call->in[0], k);
  }
  return call->result ? call->shared[1] : take_along_last(call->graph, call->in[0], call->shared[1]);
}

static Node *lower_nth_element(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  int64_t n, count;
  TRY_OR_NULL(fixed_axis_size(x, -1, &count));
  TRY_OR_NULL(tf_known_integer(call->in[1], &n));
  const int64_t rank = tf_flag(call->node, "reverse", false) ? n : count - 1 - n;
  return take_along_last(graph, x, op_index(graph, op_top_k(graph, x, rank + 1), -1, rank));
}

// A target is in the top k when it is a class, every score is finite, and fewer than k others score higher.
static Node *lower_in_top_k(TfCall *call) {
  Graph *graph = call->graph;
  Node *scores = call->in[0], *targets = call->in[1];
  Node *k = call->variant ? call->in[2] : op_scalar(graph, KILN_INT32, (double)tf_integer(call->node, "k", 1));
  int64_t classes;
  TRY_OR_NULL(fixed_axis_size(scores, -1, &classes));
  Node *own = op_expand_dims(graph, take_along_last(graph, scores, targets), -1);
  Node *higher = op_reduce_axis(graph, REDUCE_SUM, op_binary(graph, MAP_LESS, own, scores), -1, false);
  Node *is_class = op_binary(graph, MAP_EQUAL, targets, op_clamp(graph, targets, 0, (double)classes - 1));
  Node *finite = op_compare(graph, op_unary(graph, MAP_ABS, scores), MAP_LESS, INFINITY);
  Node *counts = op_binary(graph, MAP_MINIMUM, is_class, op_reduce_axis(graph, REDUCE_MIN, finite, -1, false));
  return op_binary(graph, MAP_MINIMUM, counts, op_binary(graph, MAP_LESS, higher, k));
}

// LowerBound counts the sorted values below each query, and UpperBound those that are not above it. So a query
// of NaN goes before them all in the first, and after them all in the second.
static Node *lower_bound(TfCall *call) {
  Graph *graph = call->graph;
  Node *sorted = op_expand_dims(graph, call->in[0], 1), *queries = op_expand_dims(graph, call->in[1], 2);
  Node *precedes = call->variant ? op_not(graph, op_binary(graph, MAP_LESS, queries, sorted))
                                 : op_binary(graph, MAP_LESS, sorted, queries);
  return op_reduce_axis(graph, REDUCE_SUM, precedes, -1, false);
}

// ---- Softmax

static Node *softmax_along_last(Graph *graph, Node *x, bool logarithm) {
  TRY_OR_NULL(require_rank(x, 1, MAX_RANK));
  return op_softmax(graph, x, 1u << (x->shape.rank - 1), logarithm);
}

static Node *lower_softmax(TfCall *call) { return softmax_along_last(call->graph, call->in[0], call->variant); }

static Node *lower_cross_entropy(TfCall *call) {
  Graph *graph = call->graph;
  Node *logits = call->in[0];
  Node *given = call->variant ? tf_checked_indices(call, call->in[1], 0, shape_last(&logits->shape)) : call->in[1],
       *labels = given;
  if (!given) return NULL;
  if (call->variant) labels = op_cast(graph, op_one_hot(graph, labels, shape_last(&logits->shape)), KILN_FLOAT32);
  if (call->result == 1) return op_subtract(graph, softmax_along_last(graph, logits, false), labels);
  Node *log_odds = softmax_along_last(graph, logits, true);
  if (call->variant) return op_unary(graph, MAP_NEGATE, take_along_last(graph, log_odds, given));
  return op_unary(graph, MAP_NEGATE,
                  op_reduce_axis(graph, REDUCE_SUM, op_multiply(graph, labels, log_odds), -1, false));
}

const TfOp tf_reduction_ops[] = {
    {"Sum", 2, lower_reduce, REDUCE_SUM},
    {"Mean", 2, lower_reduce, REDUCE_MEAN},
    {"Prod", 2, lower_reduce, REDUCE_PRODUCT},
    {"Min", 2, lower_reduce, REDUCE_MIN},
    {"Max", 2, lower_reduce, REDUCE_MAX},
    {"All", 2, lower_reduce, REDUCE_MIN},
    {"Any", 2, lower_reduce, REDUCE_MAX},
    {"ArgMin", 2, lower_reduce, REDUCE_ARG_MIN},
    {"ArgMax", 2, lower_reduce, REDUCE_ARG_MAX},
    {"EuclideanNorm", 2, lower_norm},
    {"L2Loss", 1, lower_l2_loss},
    {"Cumsum", 2, lower_scan, REDUCE_SUM},
    {"Cumprod", 2, lower_scan, REDUCE_PRODUCT},
    {"TopK", 1, lower_top_k, false, "values indices"},
    {"TopKV2", 2, lower_top_k, true, "values indices"},
    {"NthElement", 2, lower_nth_element},
    {"InTopK", 2, lower_in_top_k},
    {"InTopKV2", 3, lower_in_top_k, true},
    {"LowerBound", 2, lower_bound},
    {"UpperBound", 2, lower_bound, true},
    {"Softmax", 1, lower_softmax},
    {"LogSoftmax", 1, lower_softmax, true},
    {"SoftmaxCrossEntropyWithLogits", 2, lower_cross_entropy, false, "loss backprop"},
    {"SparseSoftmaxCrossEntropyWithLogits", 2, lower_cross_entropy, true, "loss backprop"},
    {0},
};
