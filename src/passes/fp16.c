// Lowers a graph to FP16.
#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "graph/op_table.h"
#include "passes/affine.h"
#include "passes/fp16_weights.h"
#include "passes/precision.h"
#include "passes/rewrite.h"

enum { LARGEST_SMALL_CONSTANT = 1 << 14 };

static bool is_bias(const Node *reader, int operand) {
  return node_is_product(reader) ? operand == 2 : reader->op == OP_RECURRENT && operand == RECURRENT_BIAS;
}

static bool is_kernel(const Node *reader, int operand) {
  return node_is_product(reader) ? operand == 1 : reader->op == OP_RECURRENT && operand == RECURRENT_KERNEL;
}

// Gives the constant itself when a finite element would become infinite.
static Node *fp16_constant(Graph *graph, const Node *reader, Node *constant) {
  // Error diffusion moves a weight by a few spacings, and cannot carry an error that is not finite.
  const float most_diffused = HALF_MAX / 2;
  const size_t count = (size_t)node_elements(constant);
  const float *values = constant->data;
  bool can_diffuse = true;
  for (size_t i = 0; i < count; i++) {
    if (fabsf(values[i]) < most_diffused) continue;
    if (isfinite(values[i]) && !isfinite(round_to_fp16(values[i]))) return constant;
    can_diffuse = false;
  }
  void *data;
  Node *rounded = graph_add_constant(graph, KILN_FLOAT16, &constant->shape, &data);
  if (!rounded) return NULL;
  rounded->layer = constant->layer;
  Convolution c;
  if (can_diffuse && convolution_of(reader, &c) && c.kernel == constant)
    return round_weights_to_fp16(&c, data) == KILN_OK ? rounded : NULL;
  fp16_from_floats(values, data, count);
  return rounded;
}

static kiln_status lower_constants(Graph *graph, Node *reader, Node **fp16_copies) {
  for (int i = 0; i < reader->input_count; i++) {
    Node *constant = reader->inputs[i];
    if (constant->op != OP_CONSTANT || constant->type != KILN_FLOAT32 || is_bias(reader, i)) continue;
    if (!is_kernel(reader, i) && node_elements(constant) <= LARGEST_SMALL_CONSTANT) continue;
    if (!fp16_copies[constant->index]) fp16_copies[constant->index] = fp16_constant(graph, reader, constant);
    if (!fp16_copies[constant->index]) return error_status();
    reader->inputs[i] = fp16_copies[constant->index];
  }
  return KILN_OK;
}

// Lowers the operands of a convolution or a dense layer. An input's own means are left out, since its range may be a
// guess.
static kiln_status lower_gemm(Graph *graph, Node *gemm, const Calibration *calibration, Node **fp16_copies) {
  Convolution c;
  const bool has_bias = convolution_of(gemm, &c) && c.bias && c.kernel->type == KILN_FLOAT32;
  TRY(lower_constants(graph, gemm, fp16_copies));
  if (!has_bias || !calibration || gemm->inputs[1]->type != KILN_FLOAT16 || c.input->op == OP_INPUT) return KILN_OK;
  const float *means = calibration->nodes[c.input->index].means;
  if (means) gemm->inputs[2] = bias_corrected_for_fp16(graph, &c, gemm->inputs[1]->data, means);
  return gemm->inputs[2] ? KILN_OK : error_status();
}

// A reshape costs nothing only while it keeps its input's type, so the mark reaches back through reshapes.
static const Node *mark_fp32(const Node *node, bool *in_fp32) {
  for (; node->op == OP_RESHAPE && node->inputs[0]->uses == 1; node = node->inputs[0]) in_fp32[node->index] = true;
  in_fp32[node->index] = true;
  return node;
}

// A classifier's logits stay FP32 too: near 12, FP16's spacing is nearly 1% of the probability.
static void mark_outputs(const Graph *graph, bool *in_fp32) {
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const Node *node = mark_fp32(graph->outputs.items[i].node, in_fp32);
    if (node->op == OP_SOFTMAX || node_is_map(node, MAP_SIGMOID)) mark_fp32(node->inputs[0], in_fp32);
  }
}

// What passes in and out of a body is FP32, as a port is. So a loop's state gathers no roundings to FP16.
static void mark_body_ports(const Graph *graph, bool *in_fp32) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (!op_is_control_flow(node->op)) continue;
    in_fp32[i] = true;
    for (int j = 0; j < node->input_count; j++) mark_fp32(node->inputs[j], in_fp32);
  }
}

// ---- Values that leave FP16's range only on rare inputs, such as a blank image or an empty text

static bool is_tiny(double magnitude) { return magnitude > 0 && magnitude < HALF_LEAST_NORMAL; }

static bool applies_epsilon(const Node *node) {
  if (node_is_map(node, MAP_CLAMP)) return is_tiny(node->as.map.a);
  const int at = constant_operand(node);
  return at >= 0 && (node_is_map(node, MAP_ADD) || node_is_map(node, MAP_MAXIMUM)) &&
         is_tiny(constant_peak(node->inputs[at]));
}

static bool is_square(const Node *node) {
  return node_is_map(node, MAP_POWER) || (node_is_map(node, MAP_MULTIPLY) && node->inputs[0] == node->inputs[1]);
}

static bool is_power(const Node *node) {
  return is_square(node) || node_is_map(node, MAP_SQRT) || node_is_map(node, MAP_RSQRT) ||
         (node_is_map(node, MAP_DIVIDE) && node_is_constant(node->inputs[0]));
}

static bool has_huge_constant(const Node *node) {
  for (int i = 0; node->op == OP_MAP && !node_is_map(node, MAP_DIVIDE) && i < node->input_count; i++)
    if (node_is_constant(node->inputs[i]) && constant_peak(node->inputs[i]) > HALF_MAX) return true;
  return false;
}

static bool is_sum(const Node *node) {
  return node_is_map(node, MAP_ADD) || node_is_map(node, MAP_SUBTRACT) || node_is_map(node, MAP_SELECT);
}

// Its result is infinite where this operand is zero.
static bool has_pole(const Node *node, int operand) {
  return node_is_map(node, MAP_LOG) || node_is_map(node, MAP_RSQRT) || (node_is_map(node, MAP_DIVIDE) && operand == 1);
}

enum { HAS_EPSILON = 1, IS_HUGE = 2, NEEDS_DIGITS = 4 };

// An epsilon must reach its root, logarithm or division, and a masked score of -1e9 its softmax. What is compared with
// an epsilon, or meets a pole, must not have vanished before, as a sum of squares would.
static kiln_status mark_extremes(const Graph *graph, bool *in_fp32) {
  uint8_t *marks = HEAP_NEW(uint8_t, graph->nodes.count);
  if (!marks) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    const int passed = op_info(node->op)->only_moves ? HAS_EPSILON | IS_HUGE
                       : is_power(node)              ? HAS_EPSILON
                       : is_sum(node)                ? IS_HUGE
                                                     : 0;
    marks[i] = (applies_epsilon(node) ? HAS_EPSILON : 0) | (has_huge_constant(node) ? IS_HUGE : 0);
    for (int j = 0; j < node->input_count; j++) marks[i] |= marks[node->inputs[j]->index] & passed;
  }
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    const bool hands_back = node->op == OP_REDUCE || node->op == OP_RESHAPE || is_power(node);
    const bool all = applies_epsilon(node) || (marks[i] & NEEDS_DIGITS && hands_back);
    for (int j = 0; j < node->input_count; j++) {
      const Node *operand = node->inputs[j];
      const bool is_common = operand->uses > 1 && operand->op != OP_REDUCE;  // its other readers should get FP16
      if ((all || has_pole(node, j)) && !is_common) marks[operand->index] |= NEEDS_DIGITS;
    }
    in_fp32[i] |= marks[i] != 0;
  }
  free(marks);
  return KILN_OK;
}

// The squares in a variance or a norm overflow once their operand passes 256, and a root would then turn that into a
// plausible zero. They stay FP32 along with their sum, which may come after reshapes and a pool.
static void mark_sums_of_squares(const Graph *graph, bool *in_fp32) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *sum = graph->nodes.items[i], *source = sum;
    if (sum->op != OP_REDUCE) continue;
    do source = source->inputs[0];
    while (source->op == OP_RESHAPE || source->op == OP_POOL || source->op == OP_REDUCE);
    if (!is_square(source)) continue;
    for (const Node *node = sum; node != source; node = node->inputs[0]) in_fp32[node->index] = true;
    in_fp32[source->index] = true;
  }
}

// An input that is scaled and then centred, as in x / 127.5 - 1, would lose its last digits before the subtraction.
static void mark_input_scaling(const Graph *graph, bool *in_fp32) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *constant, *scaled = affine_operand(graph->nodes.items[i], &constant);
    const Node *source = scaled ? affine_operand(scaled, &constant) : NULL;
    if (source && source->op == OP_INPUT) in_fp32[scaled->index] = true;
  }
}

// ---- The pass

static kiln_status lower(Graph *graph, const bool *keep_float, const Calibration *calibration, bool *in_fp32,
                         Node **fp16_copies) {
  const size_t count = graph->nodes.count;
  TRY(mark_extremes(graph, in_fp32));
  mark_sums_of_squares(graph, in_fp32);
  mark_input_scaling(graph, in_fp32);
  mark_body_ports(graph, in_fp32);
  for (size_t i = 0; i < count; i++) {
    Node *node = graph->nodes.items[i];
    in_fp32[i] |= keep_float[i] || node_jumps(node) || holds_moments(node);
    if (node_is_product(node) && !keep_float[i]) TRY(lower_gemm(graph, node, calibration, fp16_copies));
    if (!node_is_product(node) && !in_fp32[i]) TRY(lower_constants(graph, node, fp16_copies));
  }
  mark_outputs(graph, in_fp32);
  for (size_t i = 0; i < count; i++) {
    Node *node = graph->nodes.items[i];
    if (in_fp32[i] || !node->input_count || !node_is_narrow_real(node)) continue;
    node->type = node->op == OP_RESHAPE ? node->inputs[0]->type : KILN_FLOAT16;
  }
  return KILN_OK;
}

kiln_status precision_lower_to_fp16_calibrated(Graph *graph, const bool *keep_float, const Calibration *calibration) {
  bool *in_fp32 = find_brittle_nodes(graph);
  Node **fp16_copies = HEAP_NEW(Node *, graph->nodes.count);
  const kiln_status status =
      in_fp32 && fp16_copies ? lower(graph, keep_float, calibration, in_fp32, fp16_copies) : error_status();
  free(in_fp32);
  free(fp16_copies);
  return status;
}

kiln_status precision_lower_to_fp16(Graph *graph, const bool *keep_float) {
  return precision_lower_to_fp16_calibrated(graph, keep_float, NULL);
}
