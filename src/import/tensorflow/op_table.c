// Finds an op's row among the families, and says why there is none.
#include "import/tensorflow/op_table.h"

#include <string.h>

static const TfOp *const families[] = {
    tf_source_ops,  tf_assertion_ops,     tf_call_ops,        tf_condition_ops,    tf_loop_ops,        tf_list_ops,
    tf_noise_ops,   tf_math_ops,          tf_special_ops,     tf_quantization_ops, tf_shape_ops,       tf_movement_ops,
    tf_slicing_ops, tf_scatter_ops,       tf_reduction_ops,   tf_matrix_ops,       tf_convolution_ops, tf_pooling_ops,
    tf_block_ops,   tf_normalization_ops, tf_image_ops,       tf_cell_ops,         tf_cudnn_ops,       tf_signal_ops,
    tf_fused_ops,   tf_selection_ops,     tf_suppression_ops, tf_table_ops,
};

const TfOp *tf_find_op(const char *name) {
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const TfOp *row = families[i]; row->name; row++)
      if (row->name[0] == name[0] && strcmp(row->name, name) == 0) return row;
  return NULL;
}

const TfOp *tf_op_at(size_t index) {
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const TfOp *row = families[i]; row->name; row++)
      if (index-- == 0) return row;
  return NULL;
}

static bool has_named_results(const TfOp *row) { return row->results && strcmp(row->results, TF_LIST_OF_RESULTS) != 0; }

int tf_op_result_index(const TfOp *row, Span name) {
  return row && has_named_results(row) ? tf_word_index(name, row->results) : 0;
}

static kiln_status refuse(const char *op) {
  static const struct {
    const char *parts, *reason;
  } reasons[] = {
      {"SparseFill Ragged", "Kiln has no sparse or ragged tensors"},
      {"CTCBeamSearch", "Kiln decodes greedily, and has no beam search"},
      {"Iterator Queue Dataset Reader ReadFile Parse Decode",
       "it reads or decodes data, which comes before the network"},
      {"Random TruncatedNormal Multinomial", "its result is random"},
      {"CudnnRNN",
       "it packs weights on a GPU; freeze the graph with the packed weights, or load them into plain LSTM or GRU cells "
       "and save that model"},
      {"PyFunc", "it calls Python code that is not in the file"},
      {"String", "Kiln has no strings"},
      {"Table", "Kiln has no lookup tables but static ones of integers, and only looks keys up in those"},
  };
  for (size_t i = 0; i < COUNT_OF(reasons); i++) {
    for (const char *part = reasons[i].parts; *part; part += strspn(part, " ")) {
      const size_t length = strcspn(part, " ");
      if (memmem(op, strlen(op), part, length)) return fail(KILN_ERROR_UNSUPPORTED, "%s", reasons[i].reason);
      part += length;
    }
  }
  return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not have this op");
}

static bool has_result(const TfOp *row, int result) {
  if (!has_named_results(row)) return row->results || result == 0;
  for (const char *letter = row->results; *letter; letter++) result -= *letter == ' ';
  return result <= 0;
}

kiln_status tf_check_call(const TfCall *call) {
  const TfOp *row = call->node->row;
  if (!row) return refuse(call->node->op);
  if (call->count < row->inputs)
    return fail(KILN_ERROR_FORMAT, "it has %d inputs, and needs %d", call->count, row->inputs);
  if (!has_result(row, call->result)) return fail(KILN_ERROR_FORMAT, "it has no result number %d", call->result);
  return row == &tf_direct_call_op ? KILN_OK : tf_check_attributes(call->node);
}
