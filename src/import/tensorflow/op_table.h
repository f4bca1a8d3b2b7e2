// The table of TensorFlow ops: one row for each, kept beside its lowering in the file of its family.
#ifndef KILN_IMPORT_TENSORFLOW_OP_TABLE_H
#define KILN_IMPORT_TENSORFLOW_OP_TABLE_H

#include "import/tensorflow/attributes.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"

// One result of one node, about to be computed.
typedef struct TfCall {
  Graph *graph;
  const TfNode *node;
  int variant;  // from the op's row
  int result;   // which of the node's results is wanted
  Node **in;
  int count;
  Node **shared;  // for an op with named results: room for all of them, which starts empty and lasts between calls

  // For the ops that have a `step`.
  struct TfEvaluator *evaluator;
  struct TfScope *scope;
  const struct TfValue **operands;
  struct TfValue *value;
} TfCall;

enum { TF_MOST_NAMED_RESULTS = 8 };
#define TF_LIST_OF_RESULTS "*"

typedef struct TfOp {
  const char *name;
  int inputs;                    // at least so many
  Node *(*lower)(TfCall *call);  // an op on tensors
  int variant;                   // tells apart the ops that share a function
  const char *results;           // NULL for one; else their names in order, or TF_LIST_OF_RESULTS
  // In place of `lower`, for an op on other kinds of value: sets `call->value`. A lazy one is called before its inputs
  // are evaluated, and asks for those that it needs; see tf_need.
  kiln_status (*step)(TfCall *call);
  bool is_lazy;
} TfOp;

#define TF_LAZY(function) .step = (function), .is_lazy = true

// Each family ends with a row that has no name.
extern const TfOp tf_source_ops[], tf_assertion_ops[], tf_call_ops[], tf_condition_ops[], tf_loop_ops[], tf_list_ops[],
    tf_noise_ops[], tf_math_ops[], tf_special_ops[], tf_quantization_ops[], tf_shape_ops[], tf_movement_ops[],
    tf_slicing_ops[], tf_scatter_ops[], tf_reduction_ops[], tf_matrix_ops[], tf_convolution_ops[], tf_pooling_ops[],
    tf_block_ops[], tf_normalization_ops[], tf_image_ops[], tf_cell_ops[], tf_cudnn_ops[], tf_signal_ops[],
    tf_fused_ops[], tf_selection_ops[], tf_suppression_ops[], tf_table_ops[];
// A function's argument, and a node whose op is the name of a function.
extern const TfOp tf_argument_op, tf_direct_call_op;

const TfOp *tf_find_op(const char *name);
// The ops one by one, and NULL past the last.
const TfOp *tf_op_at(size_t index);
// The place of a named result, or -1. `row` may be NULL.
int tf_op_result_index(const TfOp *row, Span name);
// Checks that a node has a row and fits it, and that it has the wanted result.
kiln_status tf_check_call(const TfCall *call);

// ---- What lowerings share (lowering.c)

// A known operand with one element.
kiln_status tf_known_integer(const Node *node, int64_t *value);
kiln_status tf_known_axis(const Node *node, int rank, int *axis);
// A known operand with exactly `count` elements.
kiln_status tf_known_vector(const Node *node, int count, int64_t *values);
// A known operand of any length, to be released with free(). Accepts NULL.
int64_t *tf_known_list(const Node *node, int *count);
// An operand with exactly `count` elements, which may depend on free sizes or on the data, but not on the batch.
kiln_status tf_known_sizes(Graph *graph, const Node *node, int count, Size *sizes);
// The same for a [rows, 2] operand.
kiln_status tf_known_pairs(Graph *graph, const Node *node, int rows, int64_t *before, int64_t *after);
// op_checked, for the runs in which the op itself runs.
Node *tf_checked(const TfCall *call, Node *x, Node *holds, Checked kind);
// Gives x back, and checks that those amounts are not negative at the sizes of a run.
Node *tf_checked_pairs(const TfCall *call, Node *x, Node *amounts);
// A scalar that must lie from 0 to `most`. If it depends on the data, then one that does not fails the run.
kiln_status tf_length_within(const TfCall *call, Node *length, Size most, Size *size);

// The data_format attribute, and the transposes to and from the graph's layout that it calls for.
kiln_status tf_is_channels_first(const TfNode *node, bool *channels_first);
Node *tf_to_channels_last(Graph *graph, Node *x, bool channels_first);
Node *tf_from_channels_last(Graph *graph, Node *x, bool channels_first);

// Whether TensorFlow would run the op, as ops/checked.h takes it (conditions.c).
kiln_status tf_only_if(const TfCall *call, Node **only_if);
// The functions of ops/checked.h, under that condition. They accept NULL.
Node *tf_look_up(const TfCall *call, Node *x, Node *indices, int64_t axis, int64_t batch_axes);
Node *tf_checked_indices(const TfCall *call, Node *indices, int32_t least, int64_t end);
Node *tf_checked_coordinates(const TfCall *call, const Node *x, Node *coordinates);

// Pads as the node's `mode` attribute says (op_movement.c).
Node *tf_mirror_pad(const TfCall *call, Node *x, Node *amounts);

#endif
