// Batch norm and local response norm.
#include "import/tensorflow/evaluator.h"
#include "ops/normalization.h"

// The batch's own, kept for the op's other results.
static Moments measure(TfCall *call, Node *x) {
  if (!call->shared[2]) {
    const Moments moments = op_moments(call->graph, x, (1u << (x->shape.rank - 1)) - 1, false);
    call->shared[1] = moments.mean;
    call->shared[2] = moments.variance;
  }
  return (Moments){call->shared[1], call->shared[2]};
}

// In training, results 1 and 2 are the running averages after this batch, with the variance over n - 1.
static Node *running_average(const TfCall *call, const Node *x, Moments batch) {
  Graph *graph = call->graph;
  if (shape_has_free_size(&x->shape)) TRY_OR_NULL(fail_needs_fixed_size("a running average"));
  const double count = (double)shape_product(&x->shape, 0, x->shape.rank - 1).size;
  const double weight = tf_real(call->node, "exponential_avg_factor", 1);
  Node *latest = call->result == 1 ? batch.mean : op_scale(graph, batch.variance, count > 1 ? count / (count - 1) : 1);
  return weight == 1
             ? latest
             : op_add(graph, op_scale(graph, call->in[2 + call->result], 1 - weight), op_scale(graph, latest, weight));
}

static Node *lower_fused_batch_norm(TfCall *call) {
  Graph *graph = call->graph;
  bool channels_first;
  TRY_OR_NULL(tf_is_channels_first(call->node, &channels_first));
  Node *x = tf_to_channels_last(graph, call->in[0], channels_first);
  TRY_OR_NULL(require_rank(x, 2, MAX_RANK));
  if (call->result > 2)
    return fail_null(KILN_ERROR_UNSUPPORTED, "its result number %d is only for gradients", call->result);
  const bool is_training = tf_flag(call->node, "is_training", true);
  const Moments statistics = is_training ? measure(call, x) : (Moments){call->in[3], call->in[4]};
  if (call->result) return is_training ? running_average(call, x, statistics) : call->in[2 + call->result];
  if (is_training && call->evaluator && !call->evaluator->training_norm)
    call->evaluator->training_norm = call->node->name;
  x = op_batch_norm(graph, x, statistics, tf_real(call->node, "epsilon", 1e-4), call->in[1], call->in[2]);
  return tf_from_channels_last(graph, x, channels_first);
}

static Node *lower_global_batch_norm(TfCall *call) {
  Node *scale = tf_flag(call->node, "scale_after_normalization", false) ? call->in[4] : op_real(call->graph, 1);
  return op_batch_norm(call->graph, call->in[0], (Moments){call->in[1], call->in[2]},
                       tf_real(call->node, "variance_epsilon", 0), scale, call->in[3]);
}

static Node *lower_local_response(TfCall *call) {
  const TfNode *node = call->node;
  return op_local_response_norm(call->graph, call->in[0], tf_integer(node, "depth_radius", 5), tf_real(node, "bias", 1),
                                tf_real(node, "alpha", 1), tf_real(node, "beta", 0.5));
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
