// Adds nodes, and evaluates on the spot those whose inputs are known, the batch size aside.
#include <inttypes.h>
#include <stdlib.h>

#include "backends/reference/reference.h"
#include "base/types.h"
#include "graph/key.h"
#include "graph/op_table.h"
#include "ops/budget.h"
#include "ops/ops.h"

enum { FEWEST_REMEMBERED_ELEMENTS = 64 };  // less than this is shape arithmetic, which is quicker done again

static const int64_t probes[] = {2, 3, 1021};  // batch sizes

kiln_status resolve_axis(int64_t axis, int rank, int *resolved) {
  if (axis < -rank || axis >= rank)
    return fail(KILN_ERROR_SHAPE, "a tensor of rank %d has no axis %" PRId64, rank, axis);
  *resolved = (int)(axis < 0 ? axis + rank : axis);
  return KILN_OK;
}

static double slope_at(const Node *constant, int64_t index) {
  double slope = 0;
  if (constant->slope) node_load(constant, constant->slope, (size_t)index, 1, &slope);
  return slope;
}

static const void *elements_at_batch(const Node *constant, int64_t batch, Arena *arena) {
  if (!constant->slope) return constant->data;
  void *data = arena_copy(arena, constant->data, node_bytes(constant));
  for (int64_t i = 0; data && i < node_elements(constant); i++) {
    if (slope_at(constant, i) == 0) continue;
    const double value = constant_at(constant, i) + (double)(batch - 1) * slope_at(constant, i);
    node_store(constant, &value, (size_t)i, 1, data);
  }
  return data;
}

static kiln_status evaluate_at_batch(const Node *node, int64_t batch, void *result) {
  Arena arena = {0};
  const void **inputs = ARENA_NEW(&arena, const void *, node->input_count);
  void *scratch = inputs ? heap_aligned(reference_scratch_bytes(node)) : NULL;
  bool ready = scratch != NULL;
  for (int i = 0; ready && i < node->input_count; i++) {
    inputs[i] = elements_at_batch(node->inputs[i], batch, &arena);
    ready = inputs[i] || !node->inputs[i]->slope;
  }
  if (ready) reference_node(node, inputs, result, scratch);
  free(scratch);
  arena_free(&arena);
  return ready ? KILN_OK : error_status();
}

// Trying a few batch sizes would miss N == 64, so a comparison is known only if its sides never cross as N grows.
static kiln_status check_sides_never_cross(Graph *graph, const Node *node) {
  if (node->op != OP_MAP) return KILN_OK;
  const MapFunction function = node->as.map.function;
  if (!function_info(function)->gives_bool && function != MAP_MINIMUM && function != MAP_MAXIMUM) return KILN_OK;
  const Node *gap =
      op_subtract(graph, op_cast(graph, node->inputs[0], KILN_FLOAT64), op_cast(graph, node->inputs[1], KILN_FLOAT64));
  if (!gap) return error_status();
  bool crosses = gap->op != OP_CONSTANT;
  for (int64_t i = 0; !crosses && i < node_elements(gap); i++) crosses = constant_at(gap, i) * slope_at(gap, i) < 0;
  return crosses ? fail_needs_fixed_batch("a comparison with the batch size") : KILN_OK;
}

// Finds how `result`, the node's value at N = 1, grows with N, and makes sure that it does so in a straight line.
static kiln_status find_slope(Graph *graph, const Node *node, Node *result) {
  TRY(check_sides_never_cross(graph, node));
  void *probed = arena_array(&graph->arena, 1, node_bytes(node)),
       *slopes = arena_array(&graph->arena, 1, node_bytes(node));
  if (!probed || !slopes) return error_status();
  for (size_t p = 0; p < COUNT_OF(probes); p++) {
    TRY(evaluate_at_batch(node, probes[p], probed));
    for (int64_t i = 0; i < node_elements(node); i++) {
      double value;
      node_load(node, probed, (size_t)i, 1, &value);
      const double growth = value == constant_at(result, i) ? 0 : value - constant_at(result, i);
      if (p == 0 && growth != 0 && type_traits(node->type)->bits >= 32) {
        node_store(node, &growth, (size_t)i, 1, slopes);
        result->slope = slopes;
      }
      if (growth != (double)(probes[p] - 1) * slope_at(result, i))
        return fail_needs_fixed_batch("arithmetic on the batch size");
    }
  }
  return KILN_OK;
}

static Node *evaluate(Graph *graph, const Node *node, bool varies) {
  const bool empty = node_elements(node) == 0;
  if (!empty && budget_charge(graph, node, varies ? 1 + COUNT_OF(probes) : 1) != KILN_OK) return NULL;
  void *data;
  Node *result = graph_add_constant(graph, node->type, &node->shape, &data);
  if (!result) return NULL;
  result->quantization = node->quantization;
  if (node->layer) result->layer = node->layer;
  if (empty) return result;
  if (evaluate_at_batch(node, 1, data) != KILN_OK) return NULL;
  return !varies || find_slope(graph, node, result) == KILN_OK ? result : NULL;
}

static Node *evaluate_once(Graph *graph, const Node *node) {
  Writer key = {0};
  node_write_key(node, &key);
  for (int i = 0; i < node->input_count; i++) node_write_key(node->inputs[i], &key);
  Node *result = NULL;
  if (writer_status(&key) == KILN_OK && !(result = table_find(&graph->folding.results, key.data, key.size))) {
    result = evaluate(graph, node, false);
    if (result && table_store(&graph->folding.results, key.data, key.size, result) != KILN_OK) result = NULL;
  }
  writer_free(&key);
  return result;
}

static Node *share_elements(Graph *graph, const Node *reshape) {
  Node view = *reshape->inputs[0];
  view.shape = reshape->shape;
  view.layer = reshape->layer;
  view.result_of = NULL;
  return graph_add(graph, &view);
}

Node *op_node(Graph *graph, const Node *description) {
  Node node = *description;
  bool known = node.input_count > 0, varies = false;
  int64_t input_elements = 0;
  for (int i = 0; i < node.input_count; i++) {
    if (!node.inputs[i]) return NULL;
    known &= node.inputs[i]->op == OP_CONSTANT;
    varies |= node.inputs[i]->slope != NULL;
    input_elements += node_elements(node.inputs[i]);
  }
  if (node_infer(&node) != KILN_OK) return NULL;
  const int64_t elements = node_elements(&node);
  known &= !node.shape.batched && (elements <= 4 * input_elements || budget_lets_grow(graph, elements));
  if (!known && elements > 0) {
    if (!varies) return graph_add(graph, &node);
    fail_needs_fixed_batch("computing with the batch size");
    return NULL;
  }
  if (varies || elements == 0 || elements + input_elements < FEWEST_REMEMBERED_ELEMENTS)
    return evaluate(graph, &node, varies);
  if (node.op == OP_RESHAPE && node.type == node.inputs[0]->type && !node_is_quantized(&node))
    return share_elements(graph, &node);
  return evaluate_once(graph, &node);
}
