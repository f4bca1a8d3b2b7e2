// When a Cast to float16 or bfloat16 rounds.
//
// Arithmetic in those types is computed in float32, and its results are not rounded. An FP16 file has a Cast before
// much of that arithmetic, where rounding would cost time and change less than the arithmetic's own precision does. So
// a cast value is rounded only when it reaches something that shows the rounding: an output, another Cast, or an op
// that compares values or takes their whole part.
#include <string.h>

#include "import/onnx/evaluator.h"
#include "ops/quantization.h"

static bool is_among(const OnnxNode *node, const char *const *kinds) {
  while (*kinds && strcmp(*kinds, node->kind) != 0) kinds++;
  return *kinds;
}

bool onnx_shows_rounding(const OnnxNode *node) {
  static const char *const kinds[] = {"Cast",
                                      "CastLike",
                                      "Equal",
                                      "Less",
                                      "LessOrEqual",
                                      "Greater",
                                      "GreaterOrEqual",
                                      "IsInf",
                                      "Sign",
                                      "Floor",
                                      "Ceil",
                                      "Round",
                                      "Mod",
                                      "ArgMax",
                                      "ArgMin",
                                      "TopK",
                                      "Hardmax",
                                      "NonZero",
                                      "Unique",
                                      "Loop",
                                      "Scan",
                                      "SequenceConstruct",
                                      "SequenceInsert",
                                      "SplitToSequence",
                                      NULL};
  return is_among(node, kinds);
}

// Taking a maximum, a minimum or a magnitude commutes with rounding, so those count too.
bool onnx_only_moves(const OnnxNode *node) {
  static const char *const kinds[] = {
      "Identity", "Dropout", "Reshape",      "Flatten",        "Squeeze",  "Unsqueeze", "Transpose", "Slice",
      "Split",    "Concat",  "Gather",       "GatherElements", "GatherND", "Compress",  "Expand",    "Tile",
      "Pad",      "Where",   "DepthToSpace", "SpaceToDepth",   "Neg",      "Abs",       "Relu",      "Clip",
      "Min",      "Max",     "ReduceMin",    "ReduceMax",      "MaxPool",  NULL};
  return is_among(node, kinds);
}

kiln_status onnx_round(Graph *graph, OnnxValue *value) {
  if (!value->awaits_rounding || !value->tensor || (value->type != ONNX_FLOAT16 && value->type != ONNX_BFLOAT16))
    return KILN_OK;
  value->awaits_rounding = false;
  value->tensor = op_round_to_16_bits(graph, value->tensor, value->type == ONNX_BFLOAT16);
  return value->tensor ? KILN_OK : error_status();
}
