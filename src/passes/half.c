// Lowers a graph to FP16.
#include <math.h>
#include <stdlib.h>

#include "base/half.h"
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

static kiln_status lower(Graph *graph, const bool *keep_float, bool *wide, Node **halves) {
  const size_t count = graph->nodes.count;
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
