// The verifier: a graph that passes is safe for every backend to run.
#include <stdlib.h>

#include "graph/bodies.h"
#include "graph/counts.h"
#include "graph/op_table.h"

static bool is_listed_before(const Graph *graph, const Node *node, size_t end) {
  return node && node->index >= 0 && (size_t)node->index < end && graph->nodes.items[node->index] == node;
}

static kiln_status verify_node(const Graph *graph, size_t index) {
  const Node *node = graph->nodes.items[index];
  if ((size_t)node->index != index) return fail(KILN_ERROR_FORMAT, "its index is stale");
  for (int i = 0; i < node->input_count; i++)
    if (!is_listed_before(graph, node->inputs[i], index))
      return fail(KILN_ERROR_FORMAT, "input %d does not come before it", i);
  if ((node->op == OP_INPUT) != (index < graph->inputs.count) ||
      (node->op == OP_INPUT && graph->inputs.items[index].node != node))
    return fail(KILN_ERROR_FORMAT, "the graph's inputs must be its first nodes");
  if (node->op == OP_INPUT && node->shape.batched && node->shape.dims[0] == 0)
    return fail(KILN_ERROR_SHAPE, "an input has no rows, so its samples cannot be counted");
  Node inferred = *node;
  TRY(node_infer(graph->sizes, &inferred));
  if (node_holds_batch_size(graph->sizes, node)) return fail_needs_fixed_batch("a result that holds the batch size");
  if (inferred.type != node->type || !shape_equal(&inferred.shape, &node->shape))
    return fail(KILN_ERROR_FORMAT, "its type or shape is not what its inputs give");
  return KILN_OK;
}

// A run reads the symbols off its inputs' shapes.
static kiln_status verify_symbols(const Graph *graph) {
  uint32_t given = 0, needed = 0;
  bool needs_binding = false;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    needed |= node_symbols(graph->sizes, node);
    needs_binding |= op_is_made_by_binding(node->op) && !node_depends_on_counts(graph->sizes, node);
    if (node->op == OP_BIND_COUNT)
      needed |= size_symbols(graph->sizes, size_count_bound(graph->sizes, node_bound_count(graph->sizes, node)));
    for (int axis = 0; axis < node->shape.rank; axis++) {
      const Size size = node->shape.dims[axis];
      if (!size_is_free(size)) continue;
      if (node->op == OP_INPUT && (size_symbol_number(graph->sizes, size) < 0 || shape_is_batched(&node->shape, axis)))
        return fail(KILN_ERROR_FORMAT, "a free size of an input must be a symbol alone");
      *(node->op == OP_INPUT ? &given : &needed) |= size_symbols(graph->sizes, size);
    }
  }
  if (needs_binding && !given) return fail(KILN_ERROR_FORMAT, "an op waits for free sizes, but no input has any");
  return needed & ~given ? fail(KILN_ERROR_FORMAT, "a size depends on a symbol that no input has") : KILN_OK;
}

static kiln_status verify_counts(const Graph *graph, Node *const *binders) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->op == OP_BIND_COUNT && binders[node_bound_count(graph->sizes, node)] != node)
      return fail(KILN_ERROR_FORMAT, "two nodes bind one count");
    FOR_EACH_COUNT (count, graph->sizes, node)
      if (!is_listed_before(graph, binders[count], i))
        return fail(KILN_ERROR_FORMAT, "a size depends on a count that no earlier node binds");
  }
  return KILN_OK;
}

static kiln_status verify_nesting(const Graph *graph) {
  if (!graph_has_bodies(graph)) return KILN_OK;
  Nesting *nesting = graph_find_nesting(graph);
  const kiln_status status = nesting ? KILN_OK : error_status();
  free(nesting);
  return status;
}

static kiln_status verify_ports(const Graph *graph, const PortList *ports) {
  for (size_t i = 0; i < ports->count; i++) {
    const Port *port = &ports->items[i];
    if (!port->name || !is_listed_before(graph, port->node, graph->nodes.count))
      return fail(KILN_ERROR_FORMAT, "an input or output has no name or no node");
    if (node_is_narrow_real(port->node) && port->node->type != KILN_FLOAT32)
      return fail(KILN_ERROR_FORMAT, "%s: inputs and outputs keep full precision", port->name);
    if (port->node->shape.batched > 1) {
      fail_needs_fixed_batch("a batch that is not the first axis");
      return error_context("%s", port->name);
    }
  }
  return KILN_OK;
}

static kiln_status verify_state(const Graph *graph) {
  const size_t count = (size_t)graph->state_count;
  if (count > graph->inputs.count || count > graph->outputs.count)
    return fail(KILN_ERROR_FORMAT, "there is too much state");
  for (size_t i = 1; i <= count; i++) {
    const Node *before = graph->inputs.items[graph->inputs.count - i].node;
    const Node *after = graph->outputs.items[graph->outputs.count - i].node;
    if (before->type != after->type || !shape_equal(&before->shape, &after->shape))
      return fail(KILN_ERROR_FORMAT, "a state changes its type or shape from run to run");
    if (before->shape.batched) return fail_needs_fixed_batch("recurrent state");
    if (shape_has_free_size(&before->shape)) return fail_needs_fixed_size("recurrent state");
  }
  return KILN_OK;
}

kiln_status graph_verify(const Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const char *layer = graph->nodes.items[i]->layer;
    if (verify_node(graph, i) != KILN_OK)
      return layer ? error_context("layer %s", layer) : error_context("node %zu", i);
  }
  TRY(verify_symbols(graph));
  Node **binders = graph_find_binders(graph);
  const kiln_status counted = binders ? verify_counts(graph, binders) : error_status();
  free(binders);
  TRY(counted);
  TRY(verify_nesting(graph));
  TRY(verify_ports(graph, &graph->inputs));
  TRY(verify_ports(graph, &graph->outputs));
  return verify_state(graph);
}
