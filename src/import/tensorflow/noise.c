// Dropout. Its random numbers are followed as a range, which is enough to see that a mask keeps everything:
// floor(1 + u) is 1, and u >= 0 is true. Any other use of them is refused.
#include <math.h>
#include <string.h>

#include "import/tensorflow/evaluator.h"

// The seeds that some of these ops take are never evaluated.
static kiln_status step_uniform(TfCall *call) {
  if (!tf_need_operands(call, call->node->inputs, 1)) return KILN_OK;
  TRY(tf_unwrap_operands(call));
  Shape shape;
  TRY(known_shape(call->graph, call->in[0], &shape));
  *call->value = (TfValue){TF_NOISE, KILN_FLOAT32, op_full(call->graph, KILN_FLOAT32, shape, 0), .low = 0, .high = 1};
  return call->value->tensor ? KILN_OK : error_status();
}

static kiln_status refuse_live_dropout(const TfCall *call, int other) {
  const TfValue *operand = other < call->count ? call->operands[other] : NULL;
  const bool may_be_rate =
      operand && operand->kind == TF_TENSOR && node_elements(operand->tensor) == 1 && !operand->tensor->shape.batched;
  const char *setting = may_be_rate ? tf_placeholder_behind(call->scope, call->node->inputs[other]) : NULL;
  if (setting)
    return fail(KILN_ERROR_UNSUPPORTED,
                "dropout is live, so results would be random; turn it off with --set %s=1 if that is the share to "
                "keep, or --set %s=0 if it is the share to drop",
                setting, setting);
  if (call->evaluator->last_condition)
    return fail(KILN_ERROR_UNSUPPORTED, "dropout is live, so results would be random; turn it off with --set %s=false",
                call->evaluator->last_condition);
  return fail(KILN_ERROR_UNSUPPORTED,
              "its result is random, as with dropout or augmentation left on; export the model for inference, or pin "
              "the rate's node "
              "with --set");
}

// 1 or 0 if `noise >= limit` is always or never so, and else -1.
static int is_at_least(const TfValue *noise, double limit) {
  return noise->low >= limit ? 1 : noise->high <= limit ? 0 : -1;
}

static kiln_status give_everywhere(TfCall *call, const TfValue *noise, kiln_type type, double value) {
  return tf_give_tensor(call, op_full(call->graph, type, noise->tensor->shape, value));
}

kiln_status tf_step_on_noise(TfCall *call) {
  const char *op = call->node->op;
  const int other = call->operands[0]->kind == TF_NOISE;
  TfValue noise = *call->operands[!other];
  if (call->count == 1 && strcmp(op, "Floor") == 0 && noise.high <= floorf(noise.low) + 1)
    return give_everywhere(call, &noise, KILN_FLOAT32, floorf(noise.low));
  double known;
  if (call->count != 2 || noise.kind != TF_NOISE || call->operands[other]->kind != TF_TENSOR ||
      node_elements(call->operands[other]->tensor) != 1 || !is_uniform(call->operands[other]->tensor, &known))
    return refuse_live_dropout(call, other);

  if (tf_is_one_of(op, "Greater GreaterEqual Less LessEqual") && is_at_least(&noise, known) >= 0)
    return give_everywhere(call, &noise, KILN_BOOL, is_at_least(&noise, known) == ((op[0] == 'G') == other));
  if (tf_is_one_of(op, "Add AddV2")) {
    noise.low += (float)known;
    noise.high += (float)known;
    // Between two whole numbers is the only place from which Floor can tell the result. Here the rate's name is at
    // hand.
    const bool is_rate = tf_placeholder_behind(call->scope, call->node->inputs[other]);
    if (is_rate && noise.high > floorf(noise.low) + 1) return refuse_live_dropout(call, other);
  } else if (strcmp(op, "Mul") == 0 && known > 0) {
    noise.low *= (float)known;
    noise.high *= (float)known;
  } else {
    return refuse_live_dropout(call, other);
  }
  *call->value = noise;
  return KILN_OK;
}

const TfOp tf_noise_ops[] = {
    {"RandomUniform", 1, TF_LAZY(step_uniform)},
    {"StatelessRandomUniform", 1, TF_LAZY(step_uniform)},
    {"StatelessRandomUniformV2", 1, TF_LAZY(step_uniform)},
    {0},
};
