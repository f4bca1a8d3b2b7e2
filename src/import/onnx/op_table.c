// Finds an op's row, and holds a node to it.
#include "import/onnx/op_table.h"

#include <string.h>

static const OnnxOp *const families[] = {onnx_source_ops,
                                         onnx_elementwise_ops,
                                         onnx_shape_ops,
                                         onnx_movement_ops,
                                         onnx_indexing_ops,
                                         onnx_activation_ops,
                                         onnx_convolution_ops,
                                         onnx_product_ops,
                                         onnx_reduction_ops,
                                         onnx_normalization_ops,
                                         onnx_pooling_ops,
                                         onnx_resize_ops,
                                         onnx_quantization_ops,
                                         onnx_recurrent_ops,
                                         onnx_attention_ops,
                                         onnx_sampling_ops,
                                         onnx_loss_ops,
                                         onnx_signal_ops,
                                         onnx_sequence_ops,
                                         onnx_branch_ops,
                                         onnx_loop_ops,
                                         onnx_selection_ops,
                                         onnx_fused_ops,
                                         onnx_fused_attention_ops,
                                         onnx_quantized_operator_ops};

const OnnxOp *onnx_op_at(size_t index) {
  for (size_t family = 0; family < COUNT_OF(families); family++)
    for (const OnnxOp *row = families[family]; row->name; row++)
      if (index-- == 0) return row;
  return NULL;
}

const OnnxOp *onnx_find_op(const char *name, int64_t opset) {
  const OnnxOp *found = NULL;
  for (size_t family = 0; family < COUNT_OF(families) && !found; family++)
    for (const OnnxOp *row = families[family]; row->name; row++)
      if (strcmp(row->name, name) == 0 && (!found || row->since <= opset)) found = row;
  return found;
}

static bool lists(const char *words, const char *word) {
  const size_t length = strlen(word);
  for (const char *at = words; length && at && (at = strstr(at, word)); at += length)
    if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
  return false;
}

static kiln_status check_inputs(const OnnxOp *row, const OnnxCall *call) {
  if (call->count > row->most_inputs)
    return fail(KILN_ERROR_UNSUPPORTED, "it has %d inputs, and Kiln takes at most %d", call->count, row->most_inputs);
  const int required =
      row->lower && row->most_inputs == ONNX_ANY && call->count > row->least_inputs ? call->count : row->least_inputs;
  for (int i = 0; i < required; i++)
    if (call->operands[i].kind == ONNX_ABSENT) return fail(KILN_ERROR_FORMAT, "its input %d is missing", i + 1);
  for (int i = 0; row->lower && i < call->count; i++)
    if (call->operands[i].kind == ONNX_SEQUENCE || call->operands[i].kind == ONNX_LIST)
      return fail(KILN_ERROR_FORMAT, "its input %d is a sequence, where a tensor is needed", i + 1);
  return KILN_OK;
}

// An attribute that Kiln does not know may change the result. Those that start with two underscores are tools' notes.
static kiln_status check_attributes(const OnnxOp *row, const OnnxCall *call) {
  for (size_t i = 0; i < call->attributes.count; i++) {
    const char *name = call->attributes.items[i].name;
    if (strncmp(name, "__", 2) != 0 && !lists(row->attributes, name))
      return fail(KILN_ERROR_UNSUPPORTED, "its attribute %s is not supported", name);
  }
  return KILN_OK;
}

// Most ops that had another meaning before opset 7 also had other attributes, by which they are refused. These did not.
static kiln_status check_opset(const OnnxOp *row, const OnnxCall *call) {
  enum { OLDEST_FULL_OPSET = 7 };
  if (call->opset >= OLDEST_FULL_OPSET || strchr(row->name, '.')) return KILN_OK;
  if (!call->opset) return fail(KILN_ERROR_FORMAT, "the file does not give the opset of the standard ops");
  if (!lists("BatchNormalization Dropout GRU LSTM PRelu RNN Selu Split Upsample", row->name) &&
      check_attributes(row, call) == KILN_OK)
    return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "Kiln reads this op from opset %d on; convert the model with onnx.version_converter", OLDEST_FULL_OPSET);
}

kiln_status onnx_lower(const OnnxOp *row, OnnxCall *call) {
  TRY(check_opset(row, call));
  TRY(check_inputs(row, call));
  TRY(check_attributes(row, call));
  call->variant = row->variant;
  const kiln_status status = row->lower ? onnx_give(call, 0, row->lower(call)) : row->step(call);
  if (call->misread)
    return fail(KILN_ERROR_FORMAT, "its attribute %s is missing, or of the wrong type or length", call->misread);
  TRY(status);
  for (int i = 0; i < call->result_count; i++)
    if (onnx_wants(call, i) && call->results[i].kind == ONNX_UNSET)
      return fail(KILN_ERROR_UNSUPPORTED, "its output %d is not supported", i + 1);
  return KILN_OK;
}

bool onnx_wants(const OnnxCall *call, int result) {
  const OnnxName *name = result < call->result_count ? call->node->outputs.items[result] : NULL;
  return name && call->scope->needed[name->index];
}

// A result that is held as the first operand is has that operand's type, unless its lowering has said otherwise.
kiln_status onnx_give(OnnxCall *call, int result, Node *tensor) {
  if (!tensor) return error_status();
  if (result >= call->result_count) return KILN_OK;
  OnnxValue value = onnx_tensor_value(tensor);
  if (call->in[0] && call->in[0]->type == tensor->type) value.type = call->operands[0].type;
  if (call->results[result].type) value.type = call->results[result].type;
  value.as_real = call->results[result].as_real;
  value.awaits_rounding = call->results[result].awaits_rounding;
  call->results[result] = value;
  return KILN_OK;
}
