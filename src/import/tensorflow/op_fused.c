// The ops into which Grappler's remapper fuses a product and what follows it. They are taken apart again, since each
// backend fuses for itself. TensorFlow.js's converter fuses in the same way, and has an op for a PReLU.
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/normalization.h"

// The variant of each row.
static const char *const products[] = {"Conv2D", "DepthwiseConv2dNative", "MatMul"};

// Lowers another op, with the fused node's attributes.
static Node *lower_as(const TfCall *call, const char *op, Node **operands, int count) {
  TfNode node = *call->node;
  node.op = op;
  node.row = tf_find_op(op);
  return node.row->lower(&(TfCall){call->graph, &node, node.row->variant, .in = operands, .count = count});
}

static Node *activate(const TfCall *call, Span name, Node *x) {
  static const struct {
    const char *name;
    Map map;
  } activations[] = {
      {"NoOp", {MAP_COPY}},         {"Relu", {MAP_CLAMP, 0, INFINITY}},
      {"Relu6", {MAP_CLAMP, 0, 6}}, {"Elu", {MAP_ELU, 1, 1}},
      {"Tanh", {MAP_TANH}},         {"Sigmoid", {MAP_SIGMOID}},
      {"GeluExact", {MAP_GELU}},    {"GeluApproximate", {MAP_GELU_TANH}},
  };
  if (span_equals(name, "LeakyRelu"))
    return op_activate(call->graph, (Map){MAP_LEAKY_RELU, (float)tf_real(call->node, "leakyrelu_alpha", 0.2)}, x);
  for (size_t i = 0; i < COUNT_OF(activations); i++)
    if (span_equals(name, activations[i].name)) return op_activate(call->graph, activations[i].map, x);
  return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln does not know its fused op %.*s",
                   (int)(name.size < 40 ? name.size : 40), name.size ? (const char *)name.data : "");
}

// `in` has the scale, the offset, the mean and the variance.
static Node *batch_norm(const TfCall *call, Node *x, Node *const *in) {
  bool channels_first;
  TRY_OR_NULL(tf_is_channels_first(call->node, &channels_first));
  x = op_batch_norm(call->graph, tf_to_channels_last(call->graph, x, channels_first), (Moments){in[2], in[3]},
                    tf_real(call->node, "epsilon", 1e-4), in[0], in[1]);
  return tf_from_channels_last(call->graph, x, channels_first);
}

// The operands after the product's two are those of the fused ops, in turn.
static Node *lower_fused(TfCall *call) {
  TRY_OR_NULL(tf_choice(call->node, "filter_format", "HWIO", &(int){0}));
  Node *y = lower_as(call, products[call->variant], call->in, 2);
  int next = 2;
  Span name;
  for (int step = 0; y && tf_list_item(call->node, "fused_ops", TF_ATTR_STRING, step, &name); step++) {
    const int taken = span_equals(name, "FusedBatchNorm") ? 4 : tf_word_index(name, "BiasAdd Add Prelu") >= 0;
    if (next + taken > call->count) return fail_null(KILN_ERROR_FORMAT, "it has too few inputs for its fused ops");
    if (taken == 1)
      y = lower_as(call,
                   span_equals(name, "BiasAdd") ? "BiasAdd"
                   : span_equals(name, "Add")   ? "Add"
                                                : "Prelu",
                   (Node *[]){y, call->in[next]}, 2);
    else
      y = taken ? batch_norm(call, y, call->in + next) : activate(call, name, y);
    next += taken;
  }
  return y;
}

static Node *lower_prelu(TfCall *call) { return op_binary(call->graph, MAP_PRELU, call->in[0], call->in[1]); }

const TfOp tf_fused_ops[] = {
    {"_FusedConv2D", 2, lower_fused, 0}, {"_FusedDepthwiseConv2dNative", 2, lower_fused, 1},
    {"_FusedMatMul", 2, lower_fused, 2}, {"FusedDepthwiseConv2dNative", 2, lower_fused, 1},
    {"Prelu", 2, lower_prelu},           {0},
};
