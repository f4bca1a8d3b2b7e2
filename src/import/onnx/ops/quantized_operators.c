// The QOperator forms, which take and give quantised tensors. Each is its plain op between a dequantisation and a
// quantisation, and the passes put that on the integer kernels.
#include "import/onnx/ops/lowering.h"

// The input at that place, which its scale and zero point follow.
static Node *operand(const OnnxCall *call, int first, int64_t axis) {
  if (!call->in[first] || !call->in[first + 1])
    return fail_null(KILN_ERROR_FORMAT, "an operand or its scale is missing");
  return onnx_dequantize(call->graph, call->in[first], call->in[first + 1], call->in[first + 2], axis, 0);
}

// Without a zero point, the result has the type of the first operand.
static Node *result(OnnxCall *call, Node *y, int scale) {
  return onnx_quantize(call, y, scale, call->operands[0].type);
}

// A bias is in steps of the product of the operands' scales.
static Node *real_bias(const OnnxCall *call, Node *bias) {
  Graph *graph = call->graph;
  return op_multiply(graph, op_cast(graph, bias, KILN_FLOAT32), op_multiply(graph, call->in[1], call->in[4]));
}

static Node *image(OnnxCall *call) {
  Node *x = operand(call, 0, 1);
  return attr_int(call, "channels_last", 0) ? x : onnx_channels_last(call->graph, x);
}

static Node *image_result(OnnxCall *call, Node *y, int scale) {
  return result(call, attr_int(call, "channels_last", 0) ? y : onnx_channels_first(call->graph, y), scale);
}

static Node *lower_conv(OnnxCall *call) {
  Node *y = onnx_convolve(call, image(call), operand(call, 3, 0), NULL);
  return image_result(call, call->in[8] ? op_add(call->graph, y, real_bias(call, call->in[8])) : y, 6);
}

static Node *lower_matmul(OnnxCall *call) {
  return result(call, op_matmul(call->graph, operand(call, 0, -2), operand(call, 3, -1)), 6);
}

// Its alpha scales the bias too.
static Node *lower_gemm(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *y = onnx_gemm(call, operand(call, 0, 0), operand(call, 3, attr_int(call, "transB", 0) ? 0 : 1), NULL);
  if (call->in[6]) y = op_add(graph, y, op_scale(graph, real_bias(call, call->in[6]), attr_real(call, "alpha", 1)));
  return call->in[7] ? result(call, y, 7) : y;
}

static Node *lower_binary(OnnxCall *call) {
  return result(call, op_binary(call->graph, call->variant, operand(call, 0, 1), operand(call, 3, 1)), 6);
}

static Node *lower_unary(OnnxCall *call) {
  const Map map = {call->variant, call->variant == MAP_LEAKY_RELU ? (float)attr_real(call, "alpha", 0.01f) : 0};
  return result(call, op_activate(call->graph, map, operand(call, 0, 1)), 3);
}

static Node *lower_softmax(OnnxCall *call) {
  if (!attr_exists(call, "axis")) return result(call, onnx_apply_softmax(call, operand(call, 0, 1), false, false), 3);
  return result(call, onnx_apply_softmax(call, operand(call, 0, 1), attr_required_int(call, "opset") < 13, false), 3);
}

static Node *lower_average_pool(OnnxCall *call) { return image_result(call, onnx_average_pool(call, image(call)), 3); }
static Node *lower_global_pool(OnnxCall *call) {
  return image_result(call, onnx_global_pool(call->graph, REDUCE_MEAN, image(call)), 3);
}

static Node *lower_where(OnnxCall *call) {
  return result(call, op_select(call->graph, call->in[0], operand(call, 1, 1), operand(call, 4, 1)), 7);
}

// The result's scale and zero point come first.
static Node *lower_concat(OnnxCall *call) {
  if (call->count % 3 != 2) return fail_null(KILN_ERROR_FORMAT, "each of its parts needs a scale and a zero point");
  Node **parts = call->in + 2;
  const int count = call->count / 3;
  for (int i = 0; i < count; i++) parts[i] = operand(call, 2 + 3 * i, 1);
  return result(call, op_concat(call->graph, parts, count, attr_required_int(call, "axis")), 0);
}

const OnnxOp onnx_quantized_operator_ops[] = {
    {"QLinearConv", 10, 8, 9, lower_conv, ONNX_CONV_ATTRIBUTES},
    {"QLinearMatMul", 10, 8, 8, lower_matmul},
    {"com.microsoft.QLinearConv", 1, 8, 9, lower_conv, ONNX_CONV_ATTRIBUTES " channels_last"},
    {"com.microsoft.QGemm", 1, 6, 9, lower_gemm, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", 1, 2, 8, lower_binary, .variant = MAP_ADD},
    {"com.microsoft.QLinearMul", 1, 2, 8, lower_binary, .variant = MAP_MULTIPLY},
    {"com.microsoft.QLinearSigmoid", 1, 2, 5, lower_unary, .variant = MAP_SIGMOID},
    {"com.microsoft.QLinearLeakyRelu", 1, 2, 5, lower_unary, "alpha", MAP_LEAKY_RELU},
    {"com.microsoft.QLinearSoftmax", 1, 2, 5, lower_softmax, "axis opset"},
    {"com.microsoft.QLinearAveragePool", 1, 2, 5, lower_average_pool,
     ONNX_WINDOW_ATTRIBUTES " ceil_mode channels_last count_include_pad"},
    {"com.microsoft.QLinearGlobalAveragePool", 1, 5, 5, lower_global_pool, "channels_last"},
    {"com.microsoft.QLinearWhere", 1, 9, 9, lower_where},
    {"com.microsoft.QLinearConcat", 1, 5, ONNX_ANY, lower_concat, "axis"},
    {0}};
