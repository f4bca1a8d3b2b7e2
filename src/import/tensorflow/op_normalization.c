// Batch norm, as a scale and a shift that the passes then fold into the product before it; and local response norm.
#include "base/limits.h"
#include "base/numbers.h"
#include "import/tensorflow/evaluator.h"

Node *tf_batch_norm(Graph *graph, Node *x, TfStatistics statistics, double epsilon, Node *scale, Node *offset) {
  Node *factor = op_multiply(graph, scale, op_unary(graph, MAP_RSQRT, tf_shift(graph, statistics.variance, epsilon)));
  // A mean that comes from the data may be far larger than the spread around it, so it is taken off first.
  if (statistics.mean && statistics.mean->op != OP_CONSTANT)
    return op_add(graph, op_multiply(graph, op_subtract(graph, x, statistics.mean), factor), offset);
  return op_add(graph, op_multiply(graph, x, factor),
                op_subtract(graph, offset, op_multiply(graph, statistics.mean, factor)));
}

// The batch's own, kept for the op's other results.
static TfStatistics measure(TfCall *call, Node *x) {
  Graph *graph = call->graph;
  const uint32_t axes = (1u << (x->shape.rank - 1)) - 1;
  if (!call->shared[2]) {
    call->shared[1] = op_reduce(graph, REDUCE_MEAN, x, axes, false);
    Node *centred = op_subtract(graph, x, call->shared[1]);
    call->shared[2] = op_reduce(graph, REDUCE_MEAN, op_multiply(graph, centred, centred), axes, false);
  }
  return (TfStatistics){call->shared[1], call->shared[2]};
}

// In training, results 1 and 2 are the running averages after this batch, with the variance over n - 1.
static Node *running_average(const TfCall *call, const Node *x, TfStatistics batch) {
  Graph *graph = call->graph;
  const double count = (double)shape_product(&x->shape, 0, x->shape.rank - 1).size;
  const double weight = tf_real(call->node, "exponential_avg_factor", 1);
  Node *latest = call->result == 1 ? batch.mean : tf_scale(graph, batch.variance, count > 1 ? count / (count - 1) : 1);
  return weight == 1
             ? latest
             : op_add(graph, tf_scale(graph, call->in[2 + call->result], 1 - weight), tf_scale(graph, latest, weight));
}

static Node *lower_fused_batch_norm(TfCall *call) {
  Graph *graph = call->graph;
  bool channels_first;
  TRY_OR_NULL(tf_is_channels_first(call->node, &channels_first));
  Node *x = tf_to_channels_last(graph, call->in[0], channels_first);
  TRY_OR_NULL(tf_check_rank(x, 2, MAX_RANK));
  if (call->result > 2)
    return fail_null(KILN_ERROR_UNSUPPORTED, "its result number %d is only for gradients", call->result);
  const bool is_training = tf_flag(call->node, "is_training", true);
  const TfStatistics statistics = is_training ? measure(call, x) : (TfStatistics){call->in[3], call->in[4]};
  if (call->result) return is_training ? running_average(call, x, statistics) : call->in[2 + call->result];
  if (is_training && call->evaluator && !call->evaluator->training_norm)
    call->evaluator->training_norm = call->node->name;
  x = tf_batch_norm(graph, x, statistics, tf_real(call->node, "epsilon", 1e-4), call->in[1], call->in[2]);
  return tf_from_channels_last(graph, x, channels_first);
}

static Node *lower_global_batch_norm(TfCall *call) {
  Node *scale = tf_flag(call->node, "scale_after_normalization", false) ? call->in[4] : op_real(call->graph, 1);
  return tf_batch_norm(call->graph, call->in[0], (TfStatistics){call->in[1], call->in[2]},
                       tf_real(call->node, "variance_epsilon", 0), scale, call->in[3]);
}

static Node *lower_local_response(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  TRY_OR_NULL(tf_check_rank(x, 1, MAX_RANK));
  const int64_t channels = shape_last(&x->shape),
                radius = max64(min64(tf_integer(call->node, "depth_radius", 5), channels - 1), 0);
  if (2 * radius >= LIMIT_UNROLLED_STEPS)
    return fail_null(KILN_ERROR_LIMIT, "its window is over the limit of %d channels", LIMIT_UNROLLED_STEPS);
  int64_t padding[MAX_RANK] = {0};
  padding[x->shape.rank - 1] = radius;
  Node *squares = op_pad(graph, op_multiply(graph, x, x), padding, padding, PAD_CONSTANT, 0);
  Node *sum = op_slice(graph, squares, -1, 0, channels);
  for (int64_t i = 1; sum && i <= 2 * radius; i++) sum = op_add(graph, sum, op_slice(graph, squares, -1, i, channels));
  Node *base = tf_shift(graph, tf_scale(graph, sum, tf_real(call->node, "alpha", 1)), tf_real(call->node, "bias", 1));
  return op_multiply(graph, x, op_binary(graph, MAP_POWER, base, op_real(graph, -tf_real(call->node, "beta", 0.5))));
}

#define BATCH_NORM_RESULTS "y batch_mean batch_variance reserve_space_1 reserve_space_2"

const TfOp tf_normalization_ops[] = {
    {"FusedBatchNorm", 5, lower_fused_batch_norm, .results = BATCH_NORM_RESULTS},
    {"FusedBatchNormV2", 5, lower_fused_batch_norm, .results = BATCH_NORM_RESULTS},
    {"FusedBatchNormV3", 5, lower_fused_batch_norm, .results = BATCH_NORM_RESULTS " reserve_space_3"},
    {"BatchNormWithGlobalNormalization", 5, lower_global_batch_norm},
    {"LRN", 1, lower_local_response},
    {0},
};
