// The ops into which ONNX Runtime's optimiser fuses convolutions, products and norms. Kiln's passes fuse them again.
#include <math.h>
#include <string.h>

#include "import/onnx/ops/lowering.h"
#include "ops/normalization.h"

// Both lists end with a NAN.
static Node *activate(OnnxCall *call, Node *x, const double *alphas, const double *betas) {
  const char *name = attr_text(call, "activation", "");
  OnnxActivation activation;
  if (!*name) return x;
  TRY_OR_NULL(onnx_find_activation((Span){(const uint8_t *)name, strlen(name)}, &alphas, &betas, &activation));
  return onnx_activate(call->graph, activation, x);
}

static Node *lower_conv(OnnxCall *call) {
  Graph *graph = call->graph;
  double parameters[] = {NAN, NAN, NAN};
  attr_reals(call, "activation_params", parameters, 2);
  Node *y =
      onnx_channels_first(graph, onnx_convolve(call, onnx_channels_last(graph, call->in[0]), call->in[1], call->in[2]));
  return activate(call, call->in[3] ? op_add(graph, y, call->in[3]) : y, parameters, parameters + 1);
}

static Node *lower_channels_last_conv(OnnxCall *call) {
  return onnx_convolve(call, call->in[0], onnx_channels_first(call->graph, call->in[1]), call->in[2]);
}

static Node *lower_gemm(OnnxCall *call) {
  return activate(call, onnx_gemm(call, call->in[0], call->in[1], call->in[2]),
                  (const double[]){attr_real(call, "activation_alpha", NAN), NAN},
                  (const double[]){attr_real(call, "activation_beta", NAN), NAN});
}

static Node *add_if_given(Graph *graph, Node *x, Node *addend) { return addend ? op_add(graph, x, addend) : x; }

// The variant says that it is an RMS norm, which has no shift.
static Node *lower_skip_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  const double epsilon = attr_real(call, "epsilon", 1e-12f);
  Node *sum = op_add(graph, add_if_given(graph, call->in[0], call->in[call->variant ? 3 : 4]), call->in[1]);
  TRY_OR_NULL(require_rank(sum, 1, MAX_RANK));
  TRY_OR_NULL(onnx_give(call, 3, sum));
  Node *y = (call->variant ? op_rms_norm : op_normalize)(graph, sum, 1u << (sum->shape.rank - 1), epsilon);
  return add_if_given(graph, op_multiply(graph, y, call->in[2]), call->variant ? NULL : call->in[3]);
}

// Its second result is each sequence's length, which Attention takes as a mask.
static Node *lower_embedding_norm(OnnxCall *call) {
  enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, SHIFT, MASK, POSITIONS };
  Graph *graph = call->graph;
  Node *const *in = call->in, *only_if = call->scope->only_if;
  if (!in[WORD_TABLE] || !in[POSITION_TABLE] || !in[SCALE] || !in[SHIFT] || (in[SEGMENTS] && !in[SEGMENT_TABLE]))
    return fail_null(KILN_ERROR_FORMAT, "one of its tables is missing");
  TRY_OR_NULL(require_rank(in[IDS], 2, 2));
  Node *positions = in[POSITIONS] ? in[POSITIONS] : op_positions(graph, in[IDS], 1);
  Node *sum = op_add(graph, op_look_up(graph, in[WORD_TABLE], in[IDS], 0, 0, only_if),
                     op_look_up(graph, in[POSITION_TABLE], positions, 0, 0, only_if));
  if (in[SEGMENTS]) sum = op_add(graph, sum, op_look_up(graph, in[SEGMENT_TABLE], in[SEGMENTS], 0, 0, only_if));
  Node *counted = in[MASK] ? op_compare(graph, in[MASK], MAP_EQUAL, 1) : op_full(graph, KILN_BOOL, in[IDS]->shape, 0);
  TRY_OR_NULL(onnx_give(call, 1, op_reduce_axis(graph, REDUCE_SUM, counted, 1, false)));
  TRY_OR_NULL(onnx_give(call, 2, sum));
  return op_add(graph,
                op_multiply(graph, op_normalize(graph, sum, 1u << 2, attr_real(call, "epsilon", 1e-12f)), in[SCALE]),
                in[SHIFT]);
}

static Node *lower_group_norm(OnnxCall *call) {
  Graph *graph = call->graph;
  const bool is_planar = !attr_int(call, "channels_last", 1);
  Node *x = is_planar ? onnx_channels_last(graph, call->in[0]) : call->in[0];
  x = op_group_norm(graph, x, -1, attr_required_int(call, "groups"), attr_real(call, "epsilon", 1e-5f));
  x = op_add(graph, op_multiply(graph, x, call->in[1]), call->in[2]);
  if (attr_int(call, "activation", 0)) x = op_unary(graph, MAP_SWISH, x);
  return is_planar ? onnx_channels_first(graph, x) : x;
}

static Node *lower_bias_add(OnnxCall *call) {
  return op_add(call->graph, op_add(call->graph, call->in[0], call->in[1]), call->in[2]);
}

static Node *lower_split_gelu(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *halves = op_split_axis(graph, op_add(graph, call->in[0], call->in[1]), call->in[0]->shape.rank - 1, 2, true);
  return op_multiply(graph, op_index(graph, halves, -2, 0), op_unary(graph, MAP_GELU, op_index(graph, halves, -2, 1)));
}

const OnnxOp onnx_fused_ops[] = {
    {"com.microsoft.FusedConv", 1, 2, 4, lower_conv, ONNX_CONV_ATTRIBUTES " activation activation_params"},
    {"com.microsoft.NhwcConv", 1, 2, 3, lower_channels_last_conv, ONNX_CONV_ATTRIBUTES},
    {"com.microsoft.FusedGemm", 1, 2, 3, lower_gemm,
     ONNX_GEMM_ATTRIBUTES " activation activation_alpha activation_beta"},
    {"com.microsoft.SkipLayerNormalization", 1, 3, 5, lower_skip_norm, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 3, 4, lower_skip_norm, "epsilon", true},
    {"com.microsoft.EmbedLayerNormalization", 1, 1, 9, lower_embedding_norm, "epsilon mask_index_type"},
    {"com.microsoft.GroupNorm", 1, 3, 3, lower_group_norm, "activation channels_last epsilon groups"},
    {"com.microsoft.BiasAdd", 1, 3, 3, lower_bias_add},
    {"com.microsoft.BiasSplitGelu", 1, 2, 2, lower_split_gelu},
    {0}};
