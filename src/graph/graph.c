// Growing, tidying and copying graphs.
#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/types.h"
#include "graph/counts.h"
#include "graph/op_table.h"

// The elements of a constant. They are not in the arena, because folding leaves many behind for graph_tidy to free.
typedef struct Block {
  struct Block *next;
  bool in_use;
  _Alignas(16) unsigned char bytes[];
} Block;

Graph *graph_create(void) {
  Graph *graph = HEAP_NEW(Graph, 1);
  if (graph && (graph->sizes = ARENA_NEW(&graph->arena, SizeTable, 1))) return graph;
  free(graph);
  return NULL;
}

static void free_unused_blocks(Graph *graph) {
  table_free(&graph->folding.results);
  table_free(&graph->folding.counts);
  for (Block **link = &graph->blocks; *link;) {
    Block *block = *link;
    if (block->in_use) {
      block->in_use = false;
      link = &block->next;
    } else {
      *link = block->next;
      free(block);
    }
  }
}

void graph_free(Graph *graph) {
  if (!graph) return;
  free_unused_blocks(graph);
  sizes_free(graph->sizes);
  free(graph->nodes.items);
  free(graph->inputs.items);
  free(graph->outputs.items);
  arena_free(&graph->arena);
  free(graph);
}

static Node *append(Graph *graph, const Node *description) {
  if (graph->nodes.count >= LIMIT_NODES)
    return fail_null(KILN_ERROR_LIMIT, "the graph is over the limit of %d nodes", LIMIT_NODES);
  Node *node = ARENA_NEW(&graph->arena, Node, 1);
  if (!node) return NULL;
  *node = *description;
  node->inputs = arena_copy(&graph->arena, description->inputs, (size_t)node->input_count * sizeof(Node *));
  node->index = (int32_t)graph->nodes.count;
  return node->inputs && LIST_PUSH(&graph->nodes, node) == KILN_OK ? node : NULL;
}

Node *graph_add(Graph *graph, const Node *description) {
  Node node = *description;
  for (int i = 0; i < node.input_count; i++)
    if (!node.inputs[i]) return NULL;
  if (!node.layer) node.layer = graph->layer;
  node.uses = 0;
  return node_infer(graph->sizes, &node) == KILN_OK ? append(graph, &node) : NULL;
}

Node *graph_add_constant(Graph *graph, kiln_type type, const Shape *shape, void **data) {
  if (shape_check(shape) != KILN_OK) return NULL;
  const size_t bytes = (size_t)shape_elements(shape) * type_size(type);
  Block *block = heap_array(1, sizeof *block + bytes);
  if (!block) return NULL;
  graph->constant_bytes += (double)bytes;
  block->next = graph->blocks;
  graph->blocks = block;
  *data = block->bytes;
  return graph_add(graph, &(Node){OP_CONSTANT, type, *shape, .data = block->bytes, .block = block});
}

static kiln_status add_port(Graph *graph, PortList *ports, const char *name, Node *node) {
  const char *copy = node ? arena_string(&graph->arena, name) : NULL;
  return copy ? LIST_PUSH(ports, (Port){copy, node, node->type}) : error_status();
}

Node *graph_add_input(Graph *graph, const char *name, kiln_type type, const Shape *shape) {
  Node *node = graph_add(graph, &(Node){OP_INPUT, type, *shape});
  if (!node || add_port(graph, &graph->inputs, name, node) != KILN_OK) return NULL;
  node->layer = node->result_of = graph->inputs.items[graph->inputs.count - 1].name;
  return node;
}

kiln_status graph_add_output(Graph *graph, const char *name, Node *node) {
  return add_port(graph, &graph->outputs, name, node);
}

kiln_status graph_begin_layer(Graph *graph, const char *name) {
  graph->layer = arena_string(&graph->arena, name);
  return graph->layer ? KILN_OK : error_status();
}

// A depth-first walk with a stack of its own, since a graph may be a million nodes deep.
enum { UNSEEN = -1, OPEN = -2 };
typedef struct Visit {
  Node *node;
  int32_t next_input, last_count;
} Visit;

// The node's inputs, and then the nodes that bind its counts. NULL when there are no more.
static Node *next_needed(const SizeTable *sizes, Node *const *binders, Visit *visit) {
  if (visit->next_input < visit->node->input_count) return visit->node->inputs[visit->next_input++];
  while ((visit->last_count = node_next_count(sizes, visit->node, visit->last_count)) != NO_COUNT)
    if (binders[visit->last_count]) return binders[visit->last_count];
  return NULL;
}

static kiln_status list_after_inputs(Graph *graph, Node *const *binders, Node *root, Visit *stack, size_t *count) {
  size_t depth = 0;
  root->uses++;
  if (root->index == UNSEEN) stack[depth++] = (Visit){root, 0, NO_COUNT};
  while (depth) {
    Visit *visit = &stack[depth - 1];
    visit->node->index = OPEN;
    Node *input = next_needed(graph->sizes, binders, visit);
    if (!input) {
      visit->node->index = (int32_t)*count;
      graph->nodes.items[(*count)++] = visit->node;
      depth--;
      continue;
    }
    input->uses++;
    if (input->index == OPEN) return fail(KILN_ERROR_INTERNAL, "the graph has a cycle");
    if (input->index == UNSEEN) stack[depth++] = (Visit){input, 0, NO_COUNT};
  }
  return KILN_OK;
}

kiln_status graph_tidy(Graph *graph) {
  Node **binders = graph_find_binders(graph);
  Visit *stack = binders ? HEAP_NEW(Visit, graph->nodes.count) : NULL;
  if (!stack) return free(binders), error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    graph->nodes.items[i]->index = UNSEEN;
    graph->nodes.items[i]->uses = 0;
  }
  size_t count = 0;
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    graph->inputs.items[i].node->index = (int32_t)count;
    graph->nodes.items[count++] = graph->inputs.items[i].node;
  }
  for (size_t i = 0; i < graph->outputs.count && status == KILN_OK; i++)
    status = list_after_inputs(graph, binders, graph->outputs.items[i].node, stack, &count);
  free(binders);
  free(stack);
  graph->nodes.count = count;
  TRY(status);
  for (size_t i = 0; i < count; i++)
    if (graph->nodes.items[i]->block) graph->nodes.items[i]->block->in_use = true;
  free_unused_blocks(graph);
  return KILN_OK;
}

static kiln_status copy_ports(const Graph *copy, const PortList *from, PortList *to) {
  for (size_t i = 0; i < from->count; i++) {
    Port port = from->items[i];
    port.node = copy->nodes.items[port.node->index];
    TRY(LIST_PUSH(to, port));
  }
  return KILN_OK;
}

static kiln_status copy_into(Graph *copy, const Graph *graph, const double *values, int64_t batch) {
  if (!values) TRY(sizes_copy(graph->sizes, copy->sizes));
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = append(copy, graph->nodes.items[i]);
    if (!node) return error_status();
    node->block = NULL;
    for (int j = 0; j < node->input_count; j++) node->inputs[j] = copy->nodes.items[node->inputs[j]->index];
    for (int axis = 0; axis < node->shape.rank; axis++) {
      Dim dim = shape_dim(&node->shape, axis);
      if (values) dim.size = size_value(values, dim.size);
      if (dim.batched && batch > 0) dim = (Dim){size_multiply(copy->sizes, dim.size, batch), false};
      shape_set(&node->shape, axis, dim);
    }
    if (shape_check_free(copy->sizes, &node->shape) != KILN_OK)
      return batch > 0 ? error_context("at batch size %lld", (long long)batch) : error_status();
  }
  copy->state_count = graph->state_count;
  copy->needs_fp32_accumulators = graph->needs_fp32_accumulators;
  TRY(copy_ports(copy, &graph->inputs, &copy->inputs));
  return copy_ports(copy, &graph->outputs, &copy->outputs);
}

Graph *graph_copy_at(const Graph *graph, const double *values, int64_t batch) {
  Graph *copy = graph_create();
  if (copy && copy_into(copy, graph, values, batch) == KILN_OK) return copy;
  graph_free(copy);
  return NULL;
}

Graph *graph_copy(const Graph *graph, int64_t batch) { return graph_copy_at(graph, NULL, batch); }

bool graph_has_free_batch(const Graph *graph) {
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.items[i].node->shape.batched) return true;
  return false;
}

int32_t graph_samples_symbol(const Graph *graph) {
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const Shape *shape = &graph->inputs.items[i].node->shape;
    const int32_t symbol = size_symbol_number(graph->sizes, shape->dims[0]);
    const char *name = symbol > 0 ? graph->sizes->names[symbol] : NULL;
    if (name && (strcmp(name, "n") == 0 || strstr(name, "batch") || shape->rank == 4)) return symbol;
  }
  return 0;
}
