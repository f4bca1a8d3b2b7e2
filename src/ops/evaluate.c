// Adds nodes, and evaluates on the spot those whose inputs are known.
#include <inttypes.h>
#include <stdlib.h>

#include "backends/reference/reference.h"
#include "base/types.h"
#include "graph/key.h"
#include "graph/op_table.h"
#include "ops/budget.h"
#include "ops/shared.h"

enum { FEWEST_REMEMBERED_ELEMENTS = 64 };  // less than this is shape arithmetic, which is quicker done again

kiln_status resolve_axis(int64_t axis, int rank, int *resolved) {
  if (axis < -rank || axis >= rank)
    return fail(KILN_ERROR_SHAPE, "a tensor of rank %d has no axis %" PRId64, rank, axis);
  *resolved = (int)(axis < 0 ? axis + rank : axis);
  return KILN_OK;
}

kiln_status evaluate_elements(const Node *node, void *result) {
  const void **inputs = HEAP_NEW(const void *, node->input_count);
  void *scratch = inputs ? heap_aligned(reference_scratch_bytes(node)) : NULL;
  for (int i = 0; scratch && i < node->input_count; i++) inputs[i] = node->inputs[i]->data;
  if (scratch) reference_node(node, inputs, result, scratch);
  const kiln_status status = scratch ? KILN_OK : error_status();
  free(scratch);
  free(inputs);
  return status;
}

static Node *evaluate(Graph *graph, const Node *node) {
  const bool empty = node_elements(node) == 0;
  if (!empty && budget_charge(graph, node, 1) != KILN_OK) return NULL;
  Node constant = {OP_CONSTANT,          node->type, node->shape, .quantization = node->quantization,
                   .layer = node->layer, .data = ""};
  if (empty && shape_has_free_size(&node->shape)) return graph_add(graph, &constant);
  void *data;
  Node *result = graph_add_constant(graph, node->type, &node->shape, &data);
  if (!result) return NULL;
  result->quantization = node->quantization;
  if (node->layer) result->layer = node->layer;
  return empty || evaluate_elements(node, data) == KILN_OK ? result : NULL;
}

static Node *evaluate_once(Graph *graph, const Node *node) {
  Writer key = {0};
  node_write_key(node, &key);
  for (int i = 0; i < node->input_count; i++) node_write_key(node->inputs[i], &key);
  Node *result = NULL;
  if (writer_status(&key) == KILN_OK && !(result = table_find(&graph->folding.results, key.data, key.size))) {
    result = evaluate(graph, node);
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

static bool has_free_attribute(const Node *node) {
  for (const Field *field = op_info(node->op)->fields; field->name; field++)
    for (int i = 0; field->kind == FIELD_SIZE && i < field->count; i++)
      if (size_is_free(((const int32_t *)((const char *)&node->as + field->offset))[i])) return true;
  return false;
}

Node *op_node(Graph *graph, const Node *description) {
  Node node = *description;
  bool known = node.input_count > 0, takes_sizes = false, takes_batch_size = false;
  int64_t input_elements = 0;
  for (int i = 0; i < node.input_count; i++) {
    if (!node.inputs[i]) return NULL;
    known &= node_is_known(node.inputs[i]);
    takes_sizes |= node.inputs[i]->op == OP_SIZES;
    takes_batch_size |= node_holds_batch_size(graph->sizes, node.inputs[i]);
    input_elements += node_elements(node.inputs[i]);
  }
  if (node_infer(graph->sizes, &node) != KILN_OK) return NULL;
  const int64_t elements = node_elements(&node);
  if (elements == 0) return evaluate(graph, &node);
  known &= !node.shape.batched && !shape_has_free_size(&node.shape) && !has_free_attribute(&node) &&
           (elements <= 4 * input_elements || budget_lets_grow(graph, elements));
  if (known && takes_sizes && takes_size_arithmetic(graph->sizes, &node)) return evaluate_sizes(graph, &node);
  if (takes_batch_size) return (void)fail_needs_fixed_batch("computing with the batch size"), NULL;
  if (!known || takes_sizes) return graph_add(graph, &node);
  if (elements + input_elements < FEWEST_REMEMBERED_ELEMENTS) return evaluate(graph, &node);
  if (node.op == OP_RESHAPE && node.type == node.inputs[0]->type && !node_is_quantized(&node))
    return share_elements(graph, &node);
  return evaluate_once(graph, &node);
}
