// The table of TFLite ops: one row for each, kept beside its lowering in the file of its family.
//
// A lowering works on values, whatever the types in the file. The evaluator dequantises its operands, applies its fused
// activation, and rounds each result to what its tensor can hold. So one lowering serves floats, uint8 and int8.
#ifndef KILN_IMPORT_TFLITE_OP_TABLE_H
#define KILN_IMPORT_TFLITE_OP_TABLE_H

#include "formats/flexbuffer.h"
#include "import/tflite/model.h"
#include "ops/arithmetic.h"

// One operator, about to be computed.
typedef struct LiteCall {
  Graph *graph;
  LiteModel *model;
  struct LiteScope *scope;
  const LiteOperator *operation;
  FlatTable options;
  int variant;  // from the op's row
  Node **in;    // NULL for an input that is absent, up to LITE_MOST_NAMED_INPUTS
  int count;
  Node **out;  // for the results after the first, which the lowering returns
} LiteCall;

enum { LITE_MOST_NAMED_INPUTS = 48, LITE_MOST_NAMED_RESULTS = 4 };

// How an option becomes an attribute of a TensorFlow op.
typedef struct LiteAttribute {
  const char *name;
  int field;
  enum { LITE_INTEGER, LITE_FLAG, LITE_REAL, LITE_INTEGERS, LITE_REALS, LITE_MIRROR_MODE, LITE_TRUE } kind;
} LiteAttribute;

typedef struct LiteOp {
  const char *name;
  int inputs;                       // at least so many, none of them absent
  Node *(*lower)(LiteCall *call);   // an op on tensors
  int variant;                      // tells apart the ops that share a function
  int activation;                   // see LITE_FUSES
  int moves;                        // see LITE_MOVES
  const char *tensorflow;           // for an op that is one of TensorFlow's: its name there,
  const LiteAttribute *attributes;  // and its attributes, ending with one that has no name
  // In place of `lower`, for an op on other kinds of value. It finds its operands and gives its results by itself.
  kiln_status (*step)(LiteCall *call);
} LiteOp;

// The field of its options that holds an activation to apply to its result.
#define LITE_FUSES(field) .activation = (field) + 1
// It copies or picks elements of that input, and LiteRT does so without a look at their scales.
#define LITE_MOVES(input) .moves = (input) + 1

// Each family ends with a row that has no name.
extern const LiteOp lite_tensorflow_ops[], lite_math_ops[], lite_movement_ops[], lite_layer_ops[], lite_recurrent_ops[],
    lite_variable_ops[], lite_control_ops[], lite_signal_ops[], lite_detection_ops[], lite_mediapipe_ops[],
    lite_warp_ops[];
// Any TensorFlow op, which the converter has embedded as a custom op named Flex and then its own name.
extern const LiteOp lite_flex_op;

// Custom ops have names of their own, which may be those of built-in ones.
const LiteOp *lite_find_op(const char *name, bool is_custom);
// Fails with the reason why an op has no row.
kiln_status lite_refuse_op(const char *name);

// ---- What lowerings share

Node *lite_activate(Graph *graph, int64_t activation, Node *x);  // op_math.c, by the schema's number
kiln_status lite_activation_map(int64_t activation, Map *map);
// Lowers the call as that op of TensorFlow's (op_tensorflow.c).
Node *lite_lower_as(LiteCall *call, const char *op, const LiteAttribute *attributes);
// op_table.c
kiln_status lite_check_rank(const Node *x, int rank);
// Reads the schema's padding, and a stride for each spatial axis. Neither has a default that works.
kiln_status lite_read_sliding(int64_t padding, const int64_t *strides, int axes, Sliding *sliding);
// The options of a custom op, where they are a FlexBuffer. The last two fail if there is no such number.
FlexValue lite_custom_option(const LiteCall *call, const char *key);
kiln_status lite_custom_number(const LiteCall *call, const char *key, double *number);
kiln_status lite_custom_integer(const LiteCall *call, const char *key, int64_t *number);  // which is not negative

#endif
