// The table of ONNX ops: a row for each form that an op has had, kept beside its lowering in the file of its family.
#ifndef KILN_IMPORT_ONNX_OP_TABLE_H
#define KILN_IMPORT_ONNX_OP_TABLE_H

#include "import/onnx/evaluator.h"

enum { ONNX_ANY = INT32_MAX, ONNX_MOST_NAMED_INPUTS = 16 };

// One node, about to be lowered.
typedef struct OnnxCall {
  Graph *graph;
  const OnnxScope *scope;
  const OnnxNode *node;
  int variant;  // from the op's row
  int64_t opset;
  OnnxAttributes attributes;  // with a function's references resolved
  const char *misread;        // the first attribute that was missing or of the wrong kind

  // Both lists have room for ONNX_MOST_NAMED_INPUTS at least, and an input that is left out is NULL in `in`.
  Node **in;
  OnnxValue *operands;
  int count;
  OnnxValue *results;  // one for each of the node's outputs
  int result_count;
  bool has_failed;  // through no fault of its own: an operand has, or a node in a subgraph
} OnnxCall;

typedef struct OnnxOp {
  const char *name;  // as OnnxNode's kind
  int since;         // the first opset with this form
  int least_inputs, most_inputs;
  // Gives the first result, or NULL on failure, and hands any others to onnx_give.
  Node *(*lower)(OnnxCall *call);
  const char *attributes;  // all that it takes, between spaces; a node with any other is refused
  int variant;             // tells apart the ops that share a function
  // In place of `lower`, for an op on other kinds of value than tensors: it sets `call->results`.
  kiln_status (*step)(OnnxCall *call);
} OnnxOp;

// Each family ends with a row that has no name, and has the forms of an op from the oldest on.
extern const OnnxOp onnx_elementwise_ops[], onnx_activation_ops[], onnx_source_ops[], onnx_shape_ops[],
    onnx_movement_ops[], onnx_indexing_ops[], onnx_reduction_ops[], onnx_product_ops[], onnx_convolution_ops[],
    onnx_pooling_ops[], onnx_resize_ops[], onnx_sampling_ops[], onnx_normalization_ops[], onnx_recurrent_ops[],
    onnx_attention_ops[], onnx_loss_ops[], onnx_signal_ops[], onnx_quantization_ops[], onnx_sequence_ops[],
    onnx_branch_ops[], onnx_loop_ops[], onnx_selection_ops[], onnx_fused_ops[], onnx_fused_attention_ops[],
    onnx_quantized_operator_ops[];

// The form of the op at that opset, or NULL. Exporters use ops before their time, and those get the oldest form.
const OnnxOp *onnx_find_op(const char *name, int64_t opset);
// The rows one by one, and NULL past the last.
const OnnxOp *onnx_op_at(size_t index);
// Checks the call against the row, and lowers it.
kiln_status onnx_lower(const OnnxOp *row, OnnxCall *call);

// ---- Results

// Whether the node has that output, and something reads it.
bool onnx_wants(const OnnxCall *call, int result);
// Sets a result, if the node has it. A NULL tensor is a failure.
kiln_status onnx_give(OnnxCall *call, int result, Node *tensor);

// ---- Subgraphs (evaluator.c)

// Evaluates a graph that the node holds, with those values for its inputs. `body` and `only_if` are as in OnnxScope.
kiln_status onnx_run_subgraph(OnnxCall *call, const OnnxGraph *graph, Node *body, Node *only_if,
                              const OnnxValue *inputs, OnnxValue *outputs);

#endif
