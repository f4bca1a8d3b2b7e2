// The classification losses, which models that score their own predictions have.
#include "import/onnx/ops/lowering.h"

static Node *negative_log_likelihood(OnnxCall *call, Node *log_probabilities) {
  enum { MEAN, SUM, NONE };
  Graph *graph = call->graph;
  Node *labels = call->in[1], *weights = op_real(graph, 1), *zero = op_real(graph, 0);
  int reduction;
  TRY_OR_NULL(attr_choice(call, "reduction", (const char *const[]){"mean", "sum", "none", NULL}, &reduction));
  Node *counts = attr_exists(call, "ignore_index")
                     ? op_compare(graph, labels, MAP_NOT_EQUAL, (double)attr_int(call, "ignore_index", 0))
                     : op_full(graph, KILN_BOOL, labels->shape, 1);
  labels = op_select(graph, counts, labels, op_zero_like(graph, labels));
  if (call->in[2]) weights = op_look_up(graph, call->in[2], labels, 0, 0, call->scope->only_if);
  Node *own = op_squeeze(
      graph, op_take_along(graph, log_probabilities, op_expand_dims(graph, labels, 1), 1, call->scope->only_if), 1);
  Node *losses = op_select(graph, counts, op_multiply(graph, op_unary(graph, MAP_NEGATE, own), weights), zero);
  if (!losses || reduction == NONE) return losses;
  const uint32_t all = axes_from(0, losses->shape.rank);
  Node *sum = op_reduce(graph, REDUCE_SUM, losses, all, false);
  return reduction == SUM
             ? sum
             : op_divide(graph, sum, op_reduce(graph, REDUCE_SUM, op_select(graph, counts, weights, zero), all, false));
}

static Node *lower_likelihood(OnnxCall *call) { return negative_log_likelihood(call, call->in[0]); }

static Node *lower_cross_entropy(OnnxCall *call) {
  Node *log_probabilities = op_softmax(call->graph, call->in[0], 1u << 1, true);
  TRY_OR_NULL(onnx_give(call, 1, log_probabilities));
  return negative_log_likelihood(call, log_probabilities);
}

const OnnxOp onnx_loss_ops[] = {{"NegativeLogLikelihoodLoss", 12, 2, 3, lower_likelihood, "ignore_index reduction"},
                                {"SoftmaxCrossEntropyLoss", 12, 2, 3, lower_cross_entropy, "ignore_index reduction"},
                                {0}};
