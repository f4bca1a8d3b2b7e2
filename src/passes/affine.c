// Recognises affine maps, and merges a chain of them, such as a batch norm, into one multiplication and one addition.
#include "passes/affine.h"

#include <math.h>

#include "passes/rewrite.h"

enum { LONGEST_CHAIN = 4 };
// (x - m) * s is exact where x is near m, but x * s - m * s is not. Up to this m * s, the loss is below 1e-5.
#define LARGEST_DISTRIBUTED_SHIFT 64

static bool has_finite_reciprocal(const Node *constant) {
  const float *values = constant->data;
  for (int64_t i = 0, count = node_elements(constant); i < count; i++)
    if (!isnormal(1 / values[i])) return false;
  return true;
}

Node *affine_operand(const Node *node, const Node **constant) {
  *constant = NULL;
  if (node->op != OP_MAP || !node_is_narrow_real(node) || node_jumps(node)) return NULL;
  const MapFunction function = node->as.map.function;
  if (function == MAP_NEGATE) return node->inputs[0];
  const int at = constant_operand(node);
  if (at < 0) return NULL;
  *constant = node->inputs[at];
  const bool affine = function == MAP_ADD || function == MAP_SUBTRACT || function == MAP_MULTIPLY ||
                      (function == MAP_DIVIDE && at == 1 && has_finite_reciprocal(*constant));
  return affine && constant_is_finite(*constant) ? node->inputs[1 - at] : NULL;
}

kiln_status affine_of(Graph *graph, const Node *node, Affine *affine) {
  const int at = constant_operand(node);
  Node *constant = at < 0 ? NULL : node->inputs[at];
  *affine = (Affine){.shift = constant};
  const MapFunction function = node->as.map.function;
  if (function == MAP_ADD) return KILN_OK;
  if (function == MAP_SUBTRACT && at == 1) {
    affine->shift = op_unary(graph, MAP_NEGATE, constant);
    return affine->shift ? KILN_OK : error_status();
  }
  if (function == MAP_MULTIPLY || function == MAP_DIVIDE)
    *affine = (Affine){function == MAP_MULTIPLY ? constant : op_divide(graph, op_real(graph, 1), constant)};
  else
    affine->scale = op_real(graph, -1);
  return affine->scale ? KILN_OK : error_status();
}

Node *kernel_scaled(Graph *graph, const Convolution *c, const float *by_channel, const float *by_filter) {
  void *data;
  Node *kernel = graph_add_constant(graph, KILN_FLOAT32, &c->kernel->shape, &data);
  if (!kernel) return NULL;
  kernel->layer = c->kernel->layer;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++) {
    const float *from = (const float *)c->kernel->data + row * c->filters;
    float *to = (float *)data + row * c->filters;
    for (int32_t f = 0; f < c->filters; f++) to[f] = by_filter ? from[f] * by_filter[f] : from[f];
    for (int32_t f = 0; by_channel && f < c->filters; f++) to[f] *= by_channel[kernel_channel(c, row, f)];
  }
  return kernel;
}

typedef struct Chain {
  const Node *links[LONGEST_CHAIN];  // the last first
  int count;
  Node *x;
} Chain;

// Constants of different shapes would multiply out into a larger one.
static bool merges_in_place(const Node *constant, const Node **widest) {
  if (!constant || node_elements(constant) == 1) return true;
  if (!*widest) *widest = constant;
  return shape_equal(&constant->shape, &(*widest)->shape);
}

static Chain chain_ending_at(Node *node) {
  Chain chain = {.x = node};
  const Node *widest = NULL, *constant;
  while (chain.count < LONGEST_CHAIN && (chain.x == node || chain.x->uses == 1)) {
    Node *operand = affine_operand(chain.x, &constant);
    if (!operand || !merges_in_place(constant, &widest)) break;
    chain.links[chain.count++] = chain.x;
    chain.x = operand;
  }
  return chain;
}

static bool is_small(const Node *constant) {
  for (int64_t i = 0, count = node_elements(constant); i < count; i++)
    if (!(fabsf(((const float *)constant->data)[i]) <= LARGEST_DISTRIBUTED_SHIFT)) return false;
  return true;
}

// Two scales whose product underflows to zero would turn an infinity into NaN. Each has one element, or the same shape.
static bool product_vanishes(const Node *a, const Node *b) {
  const int64_t a_count = node_elements(a), b_count = node_elements(b);
  for (int64_t i = 0; a_count && b_count && (i < a_count || i < b_count); i++) {
    const double product = constant_at(a, i % a_count) * constant_at(b, i % b_count);
    if (product != 0 && (float)product == 0) return true;
  }
  return false;
}

static kiln_status combine(Graph *graph, MapFunction function, Node **total, Node *operand) {
  *total = *total ? op_binary(graph, function, *total, operand) : operand;
  return *total ? KILN_OK : error_status();
}

static kiln_status compose(Graph *graph, const Chain *chain, Affine *total, bool *safe) {
  *total = (Affine){0};
  *safe = true;
  for (int i = chain->count; i-- > 0;) {
    Affine link;
    TRY(affine_of(graph, chain->links[i], &link));
    if (link.scale && total->scale) *safe &= !product_vanishes(total->scale, link.scale);
    if (link.scale) TRY(combine(graph, MAP_MULTIPLY, &total->scale, link.scale));
    if (link.scale && total->shift) {
      TRY(combine(graph, MAP_MULTIPLY, &total->shift, link.scale));
      *safe &= is_small(total->shift);
    }
    if (link.shift) TRY(combine(graph, MAP_ADD, &total->shift, link.shift));
  }
  *safe &= (!total->scale || constant_is_finite(total->scale)) && (!total->shift || constant_is_finite(total->shift));
  return KILN_OK;
}

static Node *merge_chain(Graph *graph, Node *node, void *context) {
  const Care *care = context;
  if ((size_t)node->index >= care->count || is_brittle(care, node)) return node;
  const Chain chain = chain_ending_at(node);
  Affine total;
  bool safe;
  if (chain.count < 2) return node;
  if (compose(graph, &chain, &total, &safe) != KILN_OK) return NULL;
  if (!safe || (chain.count == 2 && total.scale && total.shift)) return node;
  Node *result = total.scale ? op_multiply(graph, chain.x, total.scale) : chain.x;
  return total.shift ? op_add(graph, result, total.shift) : result;
}

kiln_status pass_merge_affine_chains(Optimiser *optimiser) {
  return rewrite_with_care(optimiser, (const Rule[]){merge_chain, NULL});
}

void kernel_peaks(const Convolution *c, float *peaks) {
  const float *weight = c->kernel->data;
  for (int32_t f = 0; f < c->filters; f++) peaks[f] = 0;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++)
    for (int32_t f = 0; f < c->filters; f++, weight++) peaks[f] = fabsf(*weight) > peaks[f] ? fabsf(*weight) : peaks[f];
}
