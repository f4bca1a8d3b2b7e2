// Lowers a graph to FP16.
#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "graph/op_table.h"
#include "passes/precision.h"
#include "passes/rewrite.h"

enum { LARGEST_SMALL_CONSTANT = 1 << 14, HALF_EXPONENT = 0x7c00 };

static bool is_bias(const Node *reader, int operand) {
  return node_is_product(reader) ? operand == 2 : reader->op == OP_RECURRENT && operand == RECURRENT_BIAS;
}

static bool is_kernel(const Node *reader, int operand) {
  return node_is_product(reader) ? operand == 1 : reader->op == OP_RECURRENT && operand == RECURRENT_KERNEL;
}

// Gives the constant itself when a finite element would become infinite.
static Node *half_constant(Graph *graph, Node *constant) {
  const size_t count = (size_t)node_elements(constant);
  const float *values = constant->data;
  void *data;
  Node *half = graph_add_constant(graph, KILN_FLOAT16, &constant->shape, &data);
  if (!half) return NULL;
  half->layer = constant->layer;
  halves_from_floats(values, data, count);
  for (size_t i = 0; i < count; i++)
    if ((((const Half *)data)[i] & HALF_EXPONENT) == HALF_EXPONENT && isfinite(values[i])) return constant;
  return half;
}

static kiln_status lower_constants(Graph *graph, Node *reader, Node **halves) {
  for (int i = 0; i < reader->input_count; i++) {
    Node *constant = reader->inputs[i];
    if (constant->op != OP_CONSTANT || constant->type != KILN_FLOAT32 || is_bias(reader, i)) continue;
    if (!is_kernel(reader, i) && node_elements(constant) <= LARGEST_SMALL_CONSTANT) continue;
    if (!halves[constant->index]) halves[constant->index] = half_constant(graph, constant);
    if (!halves[constant->index]) return error_status();
    reader->inputs[i] = halves[constant->index];
  }
  return KILN_OK;
}

// A reshape costs nothing only while it keeps its input's type, so the mark reaches back through reshapes.
static const Node *mark_wide(const Node *node, bool *wide) {
  for (; node->op == OP_RESHAPE && node->inputs[0]->uses == 1; node = node->inputs[0]) wide[node->index] = true;
  wide[node->index] = true;
  return node;
}

// A classifier's logits stay wide too: near 12, a half's last place is nearly 1% of the probability.
static void mark_outputs(const Graph *graph, bool *wide) {
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const Node *node = mark_wide(graph->outputs.items[i].node, wide);
    if (node->op == OP_SOFTMAX || node_is_map(node, MAP_SIGMOID)) mark_wide(node->inputs[0], wide);
  }
}

// ---- Values that leave a half's range only on rare inputs, such as a blank image or an empty text

static bool is_tiny(double magnitude) { return magnitude > 0 && magnitude < HALF_LEAST_NORMAL; }

static bool applies_epsilon(const Node *node) {
  if (node_is_map(node, MAP_CLAMP)) return is_tiny(node->as.map.a);
  const int at = constant_operand(node);
  return at >= 0 && (node_is_map(node, MAP_ADD) || node_is_map(node, MAP_MAXIMUM)) &&
         is_tiny(constant_peak(node->inputs[at]));
}

static bool is_power(const Node *node) {
  return node_is_map(node, MAP_SQRT) || node_is_map(node, MAP_RSQRT) || node_is_map(node, MAP_POWER) ||
         (node_is_map(node, MAP_DIVIDE) && node_is_constant(node->inputs[0])) ||
         (node_is_map(node, MAP_MULTIPLY) && node->inputs[0] == node->inputs[1]);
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
static kiln_status mark_extremes(const Graph *graph, bool *wide) {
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
      const bool is_common = operand->uses > 1 && operand->op != OP_REDUCE;  // its other readers should get halves
      if ((all || has_pole(node, j)) && !is_common) marks[operand->index] |= NEEDS_DIGITS;
    }
    wide[i] |= marks[i] != 0;
  }
  free(marks);
  return KILN_OK;
}

// ---- The pass

static kiln_status lower(Graph *graph, const bool *keep_float, bool *wide, Node **halves) {
  const size_t count = graph->nodes.count;
  TRY(mark_extremes(graph, wide));
  for (size_t i = 0; i < count; i++) {
    Node *node = graph->nodes.items[i];
    wide[i] |= keep_float[i] || node_jumps(node);
    if (node_is_product(node) ? !keep_float[i] : !wide[i]) TRY(lower_constants(graph, node, halves));
  }
  mark_outputs(graph, wide);
  for (size_t i = 0; i < count; i++) {
    Node *node = graph->nodes.items[i];
    if (wide[i] || !node->input_count || !node_is_real(node)) continue;
    node->type = node->op == OP_RESHAPE ? node->inputs[0]->type : KILN_FLOAT16;
  }
  return KILN_OK;
}

kiln_status precision_lower_to_half(Graph *graph, const bool *keep_float) {
  bool *wide = find_brittle_nodes(graph);
  Node **halves = HEAP_NEW(Node *, graph->nodes.count);
  const kiln_status status = wide && halves ? lower(graph, keep_float, wide, halves) : error_status();
  free(wide);
  free(halves);
  return status;
}
