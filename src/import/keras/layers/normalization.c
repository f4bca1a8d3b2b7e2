// Batch, layer, group, RMS and unit normalisation.
#include "ops/normalization.h"
#include "import/keras/layer.h"
#include "ops/arithmetic.h"

static bool has_gamma(const KerasLayer *layer) {
  return option_flag(layer, "scale", true) || option_flag(layer, "rms_scaling", false);
}
static bool has_beta(const KerasLayer *layer) {
  return option_flag(layer, "center", true) && !option_flag(layer, "rms_scaling", false);
}

static WeightCount count_affine(const KerasLayer *layer) {
  return (WeightCount){(size_t)has_gamma(layer) + has_beta(layer)};
}

static Node *weight_along(LayerCall *call, size_t index, const Node *x, uint32_t axes) {
  return spread_over_axes(call->graph, call_weight(call, index), x, axes);
}

static Node *apply_affine(LayerCall *call, Node *x, uint32_t axes) {
  const bool scaled = has_gamma(call->layer);
  if (x && scaled) x = op_multiply(call->graph, x, weight_along(call, 0, x, axes));
  return x && has_beta(call->layer) ? op_add(call->graph, x, weight_along(call, scaled, x, axes)) : x;
}

// Renormalisation keeps three more statistics, which only training reads.
static WeightCount count_batch(const KerasLayer *layer) {
  return (WeightCount){count_affine(layer).trainable, option_flag(layer, "renorm", false) ? 5 : 2};
}

// Only the standalone Keras obeys training=True for a frozen layer.
static bool uses_batch_statistics(LayerCall *call) {
  const Dialect *dialect = call->layer->dialect;
  if (option_integer(call, "mode", 0) == 2) return true;
  return dialect->major >= 2 && call->training && (dialect->standalone || option_flag(call->layer, "trainable", true));
}

static Node *build_batch(LayerCall *call) {
  Graph *g = call->graph;
  const KerasLayer *layer = call->layer;
  Node *x = call_real_input(call);
  if (!x) return NULL;
  if (option_integer(call, "mode", 0) == 1) return call_refuse(call, "Keras 1's mode=1 is not supported");
  // Virtual batches are one more axis in front, which the saved axes count.
  const bool virtual_batches = option_value(layer, "virtual_batch_size") != NULL;
  const uint32_t axes = option_axes(call, "axis", x->shape.rank + virtual_batches) >> virtual_batches;
  const double epsilon = option_real(call, "epsilon", 1e-3);
  if (uses_batch_statistics(call) && virtual_batches)
    return call_refuse(call, "it is called with training=True and has virtual batches");
  if (uses_batch_statistics(call) && call->mask && dialect_is_at_least(layer->dialect, 2, 12))
    return call_refuse(call, "it is called with training=True and a mask, by which this Keras weights the statistics");
  if (uses_batch_statistics(call))
    return apply_affine(call, op_normalize(g, x, ((1u << x->shape.rank) - 1) & ~axes, epsilon), axes);

  const size_t statistics = count_affine(layer).trainable;
  const Moments moments = {weight_along(call, statistics, x, axes), weight_along(call, statistics + 1, x, axes)};
  Node *gamma = has_gamma(layer) ? weight_along(call, 0, x, axes) : op_real(g, 1);
  Node *beta = has_beta(layer) ? weight_along(call, statistics - 1, x, axes) : op_real(g, 0);
  return op_batch_norm(g, x, moments, epsilon, gamma, beta);
}

static Node *build_layer(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call);
  if (!x) return NULL;
  const uint32_t axes = option_axes(call, "axis", x->shape.rank);
  const double epsilon = option_real(call, "epsilon", 1e-3);
  if (!option_flag(call->layer, "rms_scaling", false))
    return apply_affine(call, op_normalize(g, x, axes, epsilon), axes);
  // Despite its name, this divides by the standard deviation.
  Node *variance = op_moments(g, x, axes, true).variance;
  return apply_affine(call, op_multiply(g, x, op_unary(g, MAP_RSQRT, op_offset(g, variance, epsilon))), axes);
}

static Node *build_group(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call);
  if (!x) return NULL;
  const Dialect *dialect = call->layer->dialect;
  if (call->mask && dialect->major == 2 && dialect->minor >= 14)
    return call_refuse(call, "its input has a mask, by which this Keras weights the statistics");
  const int axis = option_axis(call, "axis", x->shape.rank);
  const int64_t wanted = option_integer(call, "groups", 32), groups = wanted == -1 ? x->shape.dims[axis] : wanted;
  return apply_affine(call, op_group_norm(g, x, axis, groups, option_real(call, "epsilon", 1e-3)), 1u << axis);
}

static Node *build_rms(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call);
  if (!x) return NULL;
  const uint32_t axes = option_axes(call, "axis", x->shape.rank);
  Node *y = op_rms_norm(g, x, axes, option_real(call, "epsilon", 1e-6));
  return op_multiply(g, y, call_weight(call, 0));  // Keras broadcasts it along the last axes, whichever it normalises
}

static Node *build_unit(LayerCall *call) {
  Node *x = call_real_input(call);
  const double least = dialect_is_at_least(call->layer->dialect, 3, 6) ? 1e-12 : 1e-6;
  return x ? op_l2_normalize(call->graph, x, option_axes(call, "axis", x->shape.rank), least * least) : NULL;
}

const LayerKind keras_normalization_layers[] = {
    {"BatchNormalization BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization", build_batch,
     "axis epsilon center scale mode momentum synchronized fused virtual_batch_size renorm renorm_clipping "
     "renorm_momentum",
     PASSES_MASK, count_batch},
    {"LayerNormalization", build_layer, "axis epsilon center scale rms_scaling", PASSES_MASK, count_affine,
     .hallmark = "axis"},
    {"GroupNormalization Addons>GroupNormalization Addons>InstanceNormalization", build_group,
     "groups axis epsilon center scale", PASSES_MASK, count_affine, .hallmark = "groups"},
    {"RMSNormalization", build_rms, "axis epsilon", 0, count_one_weight, .hallmark = "epsilon"},
    {"UnitNormalization", build_unit, "axis", PASSES_MASK, .hallmark = "axis"},
    {0},
};
