// Matrix products.
#include "import/onnx/ops/lowering.h"

static Node *lower_matmul(OnnxCall *call) { return op_matmul(call->graph, call->in[0], call->in[1]); }

static Node *transposed_if(OnnxCall *call, const char *flag, Node *x) {
  return x && attr_int(call, flag, 0) && x->shape.rank > 1 ? op_move_axis(call->graph, x, -1, -2) : x;
}

// A factor of 1 leaves integers as they are.
static Node *scaled_by(OnnxCall *call, const char *factor, Node *x) {
  const double value = attr_real(call, factor, 1);
  return value == 1 ? x : op_scale(call->graph, x, value);
}

static Node *scaled_product(OnnxCall *call, Node *a, Node *b) {
  return scaled_by(call, "alpha",
                   op_matmul(call->graph, transposed_if(call, "transA", a), transposed_if(call, "transB", b)));
}

Node *onnx_gemm(OnnxCall *call, Node *a, Node *b, Node *c) {
  if (!a || !b) return NULL;
  Node *y = scaled_product(call, a, b);
  if (c && attr_real(call, "beta", 1) != 0) y = op_add_bias(call->graph, y, scaled_by(call, "beta", c));
  return op_cast(call->graph, y, a->type);
}

static Node *lower_gemm(OnnxCall *call) { return onnx_gemm(call, call->in[0], call->in[1], call->in[2]); }

// A transposed batch has the rows of its matrices on the first axis.
static Node *lower_fused_matmul(OnnxCall *call) {
  Node *a = call->in[0], *b = call->in[1];
  if (attr_int(call, "transBatchA", 0)) a = op_move_axis(call->graph, a, 0, -2);
  if (attr_int(call, "transBatchB", 0)) b = op_move_axis(call->graph, b, 0, -2);
  return scaled_product(call, a, b);
}

static Node *lower_einsum(OnnxCall *call) {
  if (!attr_exists(call, "equation")) return fail_null(KILN_ERROR_FORMAT, "it has no equation");
  return op_einsum(call->graph, attr_text(call, "equation", ""), call->in, call->count);
}

// Every token meets every group in one GEMM, since a gather of each token's own matrices would be far larger.
static Node *lower_grouped_matmul(OnnxCall *call) {
  Graph *graph = call->graph;
  TRY_OR_NULL(require_rank(call->in[0], 2, 2));
  TRY_OR_NULL(require_rank(call->in[1], 3, 3));
  Node *all = op_move_axis(graph, op_matmul(graph, call->in[0], transposed_if(call, "transB", call->in[1])), 0, 1);
  if (call->in[3]) all = op_add(graph, all, call->in[3]);
  return op_look_up(graph, all, call->in[2], 1, 1, call->scope->only_if);
}

const OnnxOp onnx_product_ops[] = {
    {"MatMul", 7, 2, 2, lower_matmul},
    {"Gemm", 7, 2, 3, lower_gemm, ONNX_GEMM_ATTRIBUTES},
    {"Einsum", 12, 1, ONNX_ANY, lower_einsum, "equation"},
    {"GroupedMatMul", 29, 3, 4, lower_grouped_matmul, "transB"},
    {"com.microsoft.FusedMatMul", 1, 2, 2, lower_fused_matmul, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.TransposeMatMul", 1, 2, 2, lower_fused_matmul, "alpha transA transB"},
    {0}};
