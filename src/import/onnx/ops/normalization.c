// Normalisations.
#include "ops/normalization.h"

#include "import/onnx/ops/lowering.h"

static double epsilon_of(OnnxCall *call) { return attr_real(call, "epsilon", 1e-5f); }

// A parameter's axes are those of x from the channels on.
static Node *per_channel(Graph *graph, const Node *x, Node *parameter) {
  return op_append_axes(graph, parameter, x->shape.rank - 1);
}

static Node *scale_and_shift(Graph *graph, Node *x, Node *scale, Node *shift) {
  x = op_multiply(graph, x, scale);
  return shift ? op_add(graph, x, shift) : x;
}

// In training mode it normalises by the batch's own moments, and also gives the running ones after this step.
static Node *lower_batch_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  Moments moments = {call->in[3], call->in[4]};
  if (call->opset < 14 && call->result_count > 1 && call->node->outputs.items[1])
    return fail_null(KILN_ERROR_UNSUPPORTED, "it is in training mode; export the model for inference");
  if (attr_int(call, "training_mode", 0)) {
    const double momentum = attr_real(call, "momentum", 0.9f);
    moments = op_moments(graph, x, axes_from(0, x->shape.rank) & ~2u, false);
    for (int i = 0; i < 2; i++)
      TRY_OR_NULL(onnx_give(call, 1 + i,
                            op_add(graph, op_scale(graph, call->in[3 + i], momentum),
                                   op_scale(graph, i ? moments.variance : moments.mean, 1 - momentum))));
  }
  moments = (Moments){per_channel(graph, x, moments.mean), per_channel(graph, x, moments.variance)};
  Node *y = op_batch_norm(graph, x, moments, epsilon_of(call), per_channel(graph, x, call->in[1]),
                          per_channel(graph, x, call->in[2]));
  return op_cast(graph, y, x->type);
}

static Node *lower_instance_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  TRY_OR_NULL(require_rank(x, 3, MAX_RANK));
  return scale_and_shift(graph, op_normalize(graph, x, axes_from(2, x->shape.rank), epsilon_of(call)),
                         per_channel(graph, x, call->in[1]), per_channel(graph, x, call->in[2]));
}

// Before opset 21 the parameters are those of the groups, and then those of the channels.
static Node *lower_group_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *parameters[2];
  const int64_t groups = attr_required_int(call, "num_groups");
  Node *y = op_group_norm(graph, x, 1, groups, epsilon_of(call));
  if (!y) return NULL;
  for (int i = 0; i < 2; i++) {
    Node *given = call->in[1 + i];
    parameters[i] = per_channel(
        graph, x, node_elements(given) == groups ? op_repeat(graph, given, 0, x->shape.dims[1] / groups) : given);
  }
  return scale_and_shift(graph, y, parameters[0], parameters[1]);
}

static kiln_status normalised_axes(OnnxCall *call, uint32_t *axes) {
  int axis;
  TRY(onnx_axis(call, -1, call->in[0]->shape.rank, &axis));
  *axes = axes_from(axis, call->in[0]->shape.rank);
  return KILN_OK;
}

static Node *lower_layer_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  uint32_t axes;
  TRY_OR_NULL(normalised_axes(call, &axes));
  if (onnx_wants(call, 1) || onnx_wants(call, 2)) {
    const Moments moments = op_moments(graph, call->in[0], axes, true);
    TRY_OR_NULL(onnx_give(call, 1, moments.mean));
    TRY_OR_NULL(onnx_give(call, 2, op_unary(graph, MAP_RSQRT, op_offset(graph, moments.variance, epsilon_of(call)))));
  }
  return scale_and_shift(graph, op_normalize(graph, call->in[0], axes, epsilon_of(call)), call->in[1], call->in[2]);
}

static Node *lower_rms_norm(OnnxCall *call) {
  uint32_t axes;
  TRY_OR_NULL(normalised_axes(call, &axes));
  return op_multiply(call->graph, op_rms_norm(call->graph, call->in[0], axes, epsilon_of(call)), call->in[1]);
}

// A vector of zeros stays as it is.
static Node *lower_lp_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  const int64_t p = attr_int(call, "p", 2);
  if (p != 1 && p != 2) return fail_null(KILN_ERROR_FORMAT, "its p must be 1 or 2");
  Node *norm = op_reduce_axis(graph, REDUCE_SUM, p == 1 ? op_unary(graph, MAP_ABS, x) : op_square(graph, x),
                              attr_int(call, "axis", -1), true);
  if (p == 2) norm = op_unary(graph, MAP_SQRT, norm);
  return op_divide(graph, x, op_select(graph, norm, norm, op_real(graph, 1)));
}

static Node *lower_mean_variance_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  uint32_t axes = 1u << 0 | 1u << 2 | 1u << 3;
  if (attr_exists(call, "axes")) TRY_OR_NULL(onnx_axis_set(call, 1, x->shape.rank, &axes));
  const Moments moments = op_moments(graph, x, axes ? axes : axes_from(0, x->shape.rank), true);
  return op_divide(graph, op_subtract(graph, x, moments.mean),
                   op_offset(graph, op_unary(graph, MAP_SQRT, moments.variance), attr_real(call, "epsilon", 1e-9f)));
}

static Node *lower_local_response_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  const int64_t size = attr_required_int(call, "size");
  if (size < 1 || size % 2 == 0) return fail_null(KILN_ERROR_UNSUPPORTED, "its size must be positive and odd");
  return onnx_channels_first(
      graph, op_local_response_norm(graph, onnx_channels_last(graph, call->in[0]), size / 2, attr_real(call, "bias", 1),
                                    attr_real(call, "alpha", 1e-4f) / (double)size, attr_real(call, "beta", 0.75)));
}

// The scaling of pictures that Caffe2 and Core ML wrote into their exports.
static Node *lower_image_scaler(OnnxCall *call) {
  Node *bias;
  TRY_OR_NULL(onnx_setting(call, 1, "bias", &bias));
  if (bias && !(bias = per_channel(call->graph, call->in[0], bias))) return NULL;
  return scale_and_shift(call->graph, call->in[0], op_real(call->graph, attr_real(call, "scale", 1)), bias);
}

const OnnxOp onnx_normalization_ops[] = {
    {"BatchNormalization", 7, 5, 5, lower_batch_norm, "epsilon momentum spatial training_mode"},
    {"InstanceNormalization", 7, 3, 3, lower_instance_norm, "epsilon"},
    {"GroupNormalization", 18, 3, 3, lower_group_norm, "epsilon num_groups stash_type"},
    {"LayerNormalization", 17, 2, 3, lower_layer_norm, "axis epsilon stash_type"},
    {"RMSNormalization", 23, 2, 2, lower_rms_norm, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", 7, 2, 2, lower_rms_norm, "axis epsilon stash_type"},
    {"LpNormalization", 7, 1, 1, lower_lp_norm, "axis p"},
    {"MeanVarianceNormalization", 9, 1, 1, lower_mean_variance_norm, "axes epsilon"},
    {"LRN", 7, 1, 1, lower_local_response_norm, "alpha beta bias size"},
    {"ImageScaler", 7, 1, 1, lower_image_scaler, "bias scale"},
    {0}};
