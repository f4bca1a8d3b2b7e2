// Turns the roundings of a quantised file into the types of nodes.
#include "passes/quantized_model.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "ops/quantization.h"
#include "passes/exact_kernels.h"
#include "passes/rewrite.h"

// uint8 differs from int8 only in its zero point.
static bool is_stored_as_bytes(const Node *node, float *scale, int32_t *zero_point) {
  const QuantizeAttributes *range = &node->as.quantize;
  double step, zero;
  if (node->op != OP_QUANTIZE || range->form != QUANTIZE_STORED ||
      (int64_t)range->greatest - range->least != UINT8_MAX || !is_uniform(node->inputs[QUANTIZE_SCALE], &step) ||
      !is_uniform(node->inputs[QUANTIZE_ZERO_POINT], &zero) ||
      !shape_equal(&node->inputs[QUANTIZE_X]->shape, &node->shape))
    return false;
  if (!(step >= FLT_MIN && step <= FLT_MAX / UINT8_MAX && zero >= range->least && zero <= range->greatest))
    return false;
  *scale = (float)step;
  *zero_point = (int32_t)zero - range->least + INT8_MIN;
  return zero == rint(zero);
}

static bool has_bytes(const Node *node) { return is_stored_as_bytes(node, &(float){0}, &(int32_t){0}); }

// Its elements are among those of its inputs, or are zeros, which every quantisation holds.
static bool picks_elements(const Node *node) {
  switch (node->op) {
    case OP_PAD: return node->as.pad.value == 0;
    case OP_POOL: return node->as.pool.reduction == REDUCE_MAX;
    case OP_REDUCE: return node->as.reduce.reduction == REDUCE_MAX;
    case OP_RESIZE: return node->as.resize.interpolation == RESIZE_NEAREST;
    default: return node->op == OP_RESHAPE || node->op == OP_TRANSPOSE || node->op == OP_SLICE || node->op == OP_CONCAT;
  }
}

bool model_is_quantized(const Graph *graph) {
  enum { MOST_MOVES = 16 };
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (!node_is_product(graph->nodes.items[i])) continue;
    const Node *x = graph->nodes.items[i]->inputs[0];
    for (int moves = 0; moves < MOST_MOVES && picks_elements(x); moves++) x = x->inputs[0];
    if (has_bytes(x)) return true;
  }
  return false;
}

static Node *decompose_others(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_QUANTIZE || has_bytes(node)) return node;
  return op_quantize_decomposed(graph, node->as.quantize, node->inputs, node->input_count);
}

static bool is_quantized_as(const Node *node, const Quantization *quantization) {
  return node_is_quantized(node) && !node_is_constant(node) && *node->quantization.scales == *quantization->scales &&
         node->quantization.zero_point == quantization->zero_point;
}

static void store_as(Node *node, Quantization quantization) {
  node->type = KILN_INT8;
  node->quantization = quantization;
}

// Gives the node that stands for the rounding from now on. Where nothing else reads the unrounded values, that is the
// node which computes them, so that its kernel requantises its own accumulators.
static Node *absorb_rounding(Graph *graph, Node *rounding) {
  float scale;
  Quantization quantization = {NULL, 1};
  is_stored_as_bytes(rounding, &scale, &quantization.zero_point);
  if (!(quantization.scales = arena_copy(&graph->arena, &scale, sizeof scale))) return NULL;
  Node *x = rounding->inputs[QUANTIZE_X];
  if (is_quantized_as(x, &quantization)) return x;
  const bool is_computed = x->op == OP_MAP || x->op == OP_POOL || x->op == OP_REDUCE || x->op == OP_RESIZE ||
                           x->op == OP_CONCAT || node_is_product(x);
  if (is_computed && x->type == KILN_FLOAT32 && x->uses == 1) {
    x->result_of = rounding->result_of;
    store_as(x, quantization);
    return x;
  }
  rounding->op = OP_MAP;
  rounding->as = (Attributes){.map = {MAP_COPY}};
  rounding->input_count = 1;
  store_as(rounding, quantization);
  return rounding;
}

static void keep_quantization(Node *node) {
  bool keeps = picks_elements(node) && node_is_quantized(node->inputs[0]);
  for (int i = 0; keeps && i < node->input_count; i++)
    keeps = is_quantized_as(node->inputs[i], &node->inputs[0]->quantization);
  if (keeps) store_as(node, node->inputs[0]->quantization);
}

// These are the ops whose operands the calibrated INT8 builds make int8 too, and so every backend has kernels for them.
static bool reads_int8(const Node *node) {
  return node->op == OP_MAP || node->op == OP_QUANTIZE || node->op == OP_REDUCE || node->op == OP_POOL ||
         node->op == OP_RESIZE || node_is_product(node) || picks_elements(node);
}

// A real port is float32, and each output has a node of its own.
static kiln_status widen_outputs(Graph *graph, Node *const *current) {
  for (size_t i = 0; i < graph->outputs.count; i++) {
    Node **output = &graph->outputs.items[i].node, *node = current[(*output)->index];
    if (!(*output = node_is_quantized(node) ? rewrite_add_copy(graph, node) : node)) return error_status();
  }
  return KILN_OK;
}

static kiln_status type_activations(Graph *graph, Node **current) {
  for (size_t i = 0, count = graph->nodes.count; i < count; i++) {
    Node *node = current[i] = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++) {
      Node *operand = current[node->inputs[j]->index];
      if (node_is_quantized(operand) && !reads_int8(node) && !(operand = rewrite_add_copy(graph, operand)))
        return error_status();
      node->inputs[j] = operand;
    }
    if (node->op != OP_QUANTIZE)
      keep_quantization(node);
    else if (!(current[i] = absorb_rounding(graph, node)))
      return error_status();
  }
  TRY(widen_outputs(graph, current));
  return graph_tidy(graph);
}

kiln_status precision_lower_quantized_model(Graph *graph) {
  TRY(rewrite_graph(&(Optimiser){graph}, (const Rule[]){decompose_others, NULL}, NULL));
  Node **current = HEAP_NEW(Node *, graph->nodes.count);
  const kiln_status status = current ? type_activations(graph, current) : error_status();
  free(current);
  TRY(status);
  return kernels_make_exact_int8(graph);
}
