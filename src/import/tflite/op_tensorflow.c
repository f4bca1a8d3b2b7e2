// The ops that are TensorFlow's under another name, and so are lowered by its importer. Only their options need
// translating.
#include "formats/flexbuffer.h"
#include "formats/tensorflow_writer.h"
#include "import/tensorflow/single_op.h"
#include "import/tflite/evaluator.h"

static void write_list(Writer *node, const char *name, FlatVector numbers) {
  const size_t entry = proto_begin(node, TF_NODE_ATTRIBUTE);
  proto_write_string(node, PROTO_KEY, name);
  const size_t value = proto_begin(node, PROTO_VALUE), list = proto_begin(node, TF_ATTR_LIST);
  for (size_t i = 0; i < numbers.count; i++)
    if (numbers.type == KILN_FLOAT32)
      proto_write_float(node, TF_ATTR_REAL, flat_float_at(numbers, i));
    else
      proto_write_integer(node, TF_ATTR_INTEGER, flat_integer_at(numbers, i));
  proto_end(node, list);
  proto_end(node, value);
  proto_end(node, entry);
}

static void write_attribute(Writer *node, FlatTable options, const LiteAttribute *attribute) {
  static const Span modes[] = {{(const uint8_t *)"REFLECT", 7}, {(const uint8_t *)"SYMMETRIC", 9}};
  const char *name = attribute->name;
  const int field = attribute->field;
  switch (attribute->kind) {
    case LITE_INTEGER:
      tf_write_integer(node, name, TF_ATTR_INTEGER, flat_integer(options, field, KILN_INT32, 0));
      break;
    case LITE_FLAG: tf_write_integer(node, name, TF_ATTR_BOOL, flat_flag(options, field, false)); break;
    case LITE_TRUE: tf_write_integer(node, name, TF_ATTR_BOOL, true); break;
    case LITE_REAL: tf_write_real(node, name, flat_float(options, field)); break;
    case LITE_INTEGERS: write_list(node, name, flat_numbers(options, field, KILN_INT32)); break;
    case LITE_REALS: write_list(node, name, flat_numbers(options, field, KILN_FLOAT32)); break;
    case LITE_MIRROR_MODE: tf_write_text(node, name, modes[flat_flag(options, field, false)]); break;
  }
}

// An absent input can only be one that the op may go without, and so comes last.
static Node *lower_node_def(LiteCall *call, Span node_def) {
  int count = 0;
  while (count < call->count && call->in[count]) count++;
  TRY_OR_NULL(lite_spend(call->model, (double)node_def.size));
  TRY_OR_NULL(tensorflow_node_def(call->scope->evaluator->importer, node_def, call->in, count, call->out,
                                  call->operation->outputs.count, &count));
  return count > 0 ? call->out[0] : fail_null(KILN_ERROR_FORMAT, "it has no results");
}

Node *lite_lower_as(LiteCall *call, const char *op, const LiteAttribute *attributes) {
  Writer node = {0};
  proto_write_string(&node, TF_NODE_OP, op);
  for (; attributes && attributes->name; attributes++) write_attribute(&node, call->options, attributes);
  Node *result = writer_status(&node) == KILN_OK ? lower_node_def(call, writer_span(&node)) : NULL;
  writer_free(&node);
  return result;
}

static Node *lower_renamed(LiteCall *call) {
  return lite_lower_as(call, call->operation->row->tensorflow, call->operation->row->attributes);
}

// Its options are a FlexBuffer with the op's name and then its NodeDef.
static Node *lower_flex(LiteCall *call) {
  const Span node_def = flex_string(flex_item(flex_root(call->operation->custom_options), 1));
  if (!node_def.size) return fail_null(KILN_ERROR_FORMAT, "its options do not describe a TensorFlow op");
  TRY_OR_NULL(proto_check(node_def, tf_node_schema));
  return lower_node_def(call, node_def);
}

const LiteOp lite_flex_op = {"Flex", 0, lower_flex};

#define AS(op) lower_renamed, .tensorflow = (op)
#define WITH(...)                         \
  .attributes = (const LiteAttribute[]) { \
    __VA_ARGS__, { 0 }                    \
  }
#define KEEP_DIMS WITH({"keep_dims", 0, LITE_FLAG})
#define PADDED WITH({"pad_to_max_output_size", .kind = LITE_TRUE})

// clang-format off
const LiteOp lite_tensorflow_ops[] = {
  // Element-wise
  {"ABS", 1, AS("Abs")},
  {"ADD", 2, AS("AddV2"), LITE_FUSES(0)},
  {"ADD_N", 1, AS("AddN")},
  {"ATAN2", 2, AS("Atan2")},
  {"BITWISE_XOR", 2, AS("BitwiseXor")},
  {"BUCKETIZE", 1, AS("Bucketize"), WITH({"boundaries", 0, LITE_REALS})},
  {"CEIL", 1, AS("Ceil")},
  {"COS", 1, AS("Cos")},
  {"DIV", 2, AS("Div"), LITE_FUSES(0)},
  {"ELU", 1, AS("Elu")},
  {"EQUAL", 2, AS("Equal")},
  {"EXP", 1, AS("Exp")},
  {"FAKE_QUANT", 1, AS("FakeQuantWithMinMaxArgs"), WITH({"min", 0, LITE_REAL}, {"max", 1, LITE_REAL}, {"num_bits", 2},
                                                        {"narrow_range", 3, LITE_FLAG})},
  {"FLOOR", 1, AS("Floor")},
  {"FLOOR_DIV", 2, AS("FloorDiv")},
  {"FLOOR_MOD", 2, AS("FloorMod")},
  {"GREATER", 2, AS("Greater")},
  {"GREATER_EQUAL", 2, AS("GreaterEqual")},
  {"LEAKY_RELU", 1, AS("LeakyRelu"), WITH({"alpha", 0, LITE_REAL})},
  {"LESS", 2, AS("Less")},
  {"LESS_EQUAL", 2, AS("LessEqual")},
  {"LOG", 1, AS("Log")},
  {"LOGICAL_AND", 2, AS("LogicalAnd")},
  {"LOGICAL_NOT", 1, AS("LogicalNot")},
  {"LOGICAL_OR", 2, AS("LogicalOr")},
  {"LOGISTIC", 1, AS("Sigmoid")},
  {"MAXIMUM", 2, AS("Maximum")},
  {"MINIMUM", 2, AS("Minimum")},
  {"MUL", 2, AS("Mul"), LITE_FUSES(0)},
  {"NEG", 1, AS("Neg")},
  {"NOT_EQUAL", 2, AS("NotEqual")},
  {"POW", 2, AS("Pow")},
  {"RELU", 1, AS("Relu")},
  {"RELU6", 1, AS("Relu6")},
  {"RIGHT_SHIFT", 2, AS("RightShift")},
  {"ROUND", 1, AS("Round")},
  {"RSQRT", 1, AS("Rsqrt")},
  {"SELECT", 3, AS("Select")},
  {"SELECT_V2", 3, AS("SelectV2")},
  {"SIGN", 1, AS("Sign")},
  {"SIN", 1, AS("Sin")},
  {"SQRT", 1, AS("Sqrt")},
  {"SQUARE", 1, AS("Square")},
  {"SQUARED_DIFFERENCE", 2, AS("SquaredDifference")},
  {"SUB", 2, AS("Sub"), LITE_FUSES(0)},
  {"TANH", 1, AS("Tanh")},

  // Along axes
  {"ARG_MAX", 2, AS("ArgMax")},
  {"ARG_MIN", 2, AS("ArgMin")},
  {"BATCH_MATMUL", 2, AS("BatchMatMulV2"), WITH({"adj_x", 0, LITE_FLAG}, {"adj_y", 1, LITE_FLAG})},
  {"CUMSUM", 2, AS("Cumsum"), WITH({"exclusive", 0, LITE_FLAG}, {"reverse", 1, LITE_FLAG})},
  {"LOCAL_RESPONSE_NORMALIZATION", 1, AS("LRN"), WITH({"depth_radius", 0}, {"bias", 1, LITE_REAL},
                                                      {"alpha", 2, LITE_REAL}, {"beta", 3, LITE_REAL})},
  {"LOG_SOFTMAX", 1, AS("LogSoftmax")},
  {"MEAN", 2, AS("Mean"), KEEP_DIMS},
  {"REDUCE_ALL", 2, AS("All"), KEEP_DIMS},
  {"REDUCE_ANY", 2, AS("Any"), KEEP_DIMS},
  {"REDUCE_MAX", 2, AS("Max"), KEEP_DIMS},
  {"REDUCE_MIN", 2, AS("Min"), KEEP_DIMS},
  {"REDUCE_PROD", 2, AS("Prod"), KEEP_DIMS},
  {"SUM", 2, AS("Sum"), KEEP_DIMS},
  {"TOPK_V2", 2, AS("TopKV2")},

  // Shapes
  {"BROADCAST_ARGS", 2, AS("BroadcastArgs")},
  {"BROADCAST_TO", 2, AS("BroadcastTo"), LITE_MOVES(0)},
  {"EXPAND_DIMS", 2, AS("ExpandDims"), LITE_MOVES(0)},
  {"FILL", 2, AS("Fill")},
  {"RANGE", 3, AS("Range")},
  {"RANK", 1, AS("Rank")},
  {"SHAPE", 1, AS("Shape")},
  {"SQUEEZE", 1, AS("Squeeze"), LITE_MOVES(0), WITH({"squeeze_dims", 0, LITE_INTEGERS})},
  {"ZEROS_LIKE", 1, AS("ZerosLike")},

  // Data movement
  {"BATCH_TO_SPACE_ND", 3, AS("BatchToSpaceND"), LITE_MOVES(0)},
  {"DEPTH_TO_SPACE", 1, AS("DepthToSpace"), LITE_MOVES(0), WITH({"block_size", 0})},
  {"GATHER_ND", 2, AS("GatherNd"), LITE_MOVES(0)},
  {"MATRIX_DIAG", 1, AS("MatrixDiag")},
  {"MATRIX_SET_DIAG", 2, AS("MatrixSetDiag")},
  {"MIRROR_PAD", 2, AS("MirrorPad"), LITE_MOVES(0), WITH({"mode", 0, LITE_MIRROR_MODE})},
  {"ONE_HOT", 4, AS("OneHot"), WITH({"axis", 0})},
  {"PACK", 1, AS("Pack"), WITH({"axis", 1})},
  {"PAD", 2, AS("Pad"), LITE_MOVES(0)},
  {"PADV2", 2, AS("Pad")},
  {"RESIZE_BILINEAR", 2, AS("ResizeBilinear"), LITE_MOVES(0), WITH({"align_corners", 2, LITE_FLAG},
                                                                   {"half_pixel_centers", 3, LITE_FLAG})},
  {"RESIZE_NEAREST_NEIGHBOR", 2, AS("ResizeNearestNeighbor"), LITE_MOVES(0),
   WITH({"align_corners", 0, LITE_FLAG}, {"half_pixel_centers", 1, LITE_FLAG})},
  {"REVERSE_SEQUENCE", 2, AS("ReverseSequence"), LITE_MOVES(0), WITH({"seq_dim", 0}, {"batch_dim", 1})},
  {"REVERSE_V2", 2, AS("ReverseV2"), LITE_MOVES(0)},
  {"SCATTER_ND", 3, AS("ScatterNd")},
  {"SEGMENT_SUM", 2, AS("SegmentSum")},
  {"SLICE", 3, AS("Slice"), LITE_MOVES(0)},
  {"SPACE_TO_BATCH_ND", 3, AS("SpaceToBatchND"), LITE_MOVES(0)},
  {"SPACE_TO_DEPTH", 1, AS("SpaceToDepth"), LITE_MOVES(0), WITH({"block_size", 0})},
  {"SPARSE_TO_DENSE", 4, AS("SparseToDense")},
  {"SPLIT", 2, AS("Split"), LITE_MOVES(1), WITH({"num_split", 0})},
  {"SPLIT_V", 3, AS("SplitV"), LITE_MOVES(0), WITH({"num_split", 0})},
  {"TILE", 2, AS("Tile"), LITE_MOVES(0)},
  {"TRANSPOSE", 2, AS("Transpose"), LITE_MOVES(0)},
  {"UNPACK", 1, AS("Unpack"), LITE_MOVES(0), WITH({"num", 0}, {"axis", 1})},
  {"UNSORTED_SEGMENT_MAX", 3, AS("UnsortedSegmentMax")},
  {"UNSORTED_SEGMENT_MIN", 3, AS("UnsortedSegmentMin")},
  {"UNSORTED_SEGMENT_PROD", 3, AS("UnsortedSegmentProd")},
  {"UNSORTED_SEGMENT_SUM", 3, AS("UnsortedSegmentSum")},

  // Sizes that depend on the data
  {"NON_MAX_SUPPRESSION_V4", 5, AS("NonMaxSuppressionV4"), PADDED},
  {"NON_MAX_SUPPRESSION_V5", 6, AS("NonMaxSuppressionV5"), PADDED},
  {"UNIQUE", 1, AS("Unique")},
  {"WHERE", 1, AS("Where")},
  {0},
};
// clang-format on
