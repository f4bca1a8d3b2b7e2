// Common subexpressions: nodes that do the same to the same inputs become one. Outputs are then told apart again.
#include <stdlib.h>

#include "base/hash.h"
#include "graph/op_table.h"
#include "passes/rewrite.h"

// Larger constants are weights, which are the same only when they are the same memory.
enum { LARGEST_COMPARED_BYTES = 256 };

typedef struct Seen {
  Table nodes;
  Writer key;
} Seen;

static void write_key(const Node *node, Writer *key) {
  write_u32(key, node->op);
  write_u32(key, node->type);
  write_u32(key, (uint32_t)node->shape.rank);
  write_u32(key, node->shape.batched);
  write_bytes(key, node->shape.dims, (size_t)node->shape.rank * sizeof(int64_t));
  for (const Field *field = op_info(node->op)->fields; field->name; field++)
    write_bytes(key, (const char *)&node->as + field->offset, (size_t)field->count * sizeof(int32_t));
  for (int i = 0; i < node->input_count; i++) write_u32(key, (uint32_t)node->inputs[i]->index);
  if (node->op != OP_CONSTANT) return;
  if (node_bytes(node) <= LARGEST_COMPARED_BYTES)
    write_bytes(key, node->data, node_bytes(node));
  else
    write_u64(key, (uintptr_t)node->data);
}

static Node *first_of_its_kind(Graph *graph, Node *node, void *context) {
  (void)graph;
  Seen *seen = context;
  if (node->op == OP_INPUT) return node;
  seen->key.size = 0;
  write_key(node, &seen->key);
  if (writer_status(&seen->key) != KILN_OK) return NULL;
  Node *first = table_find(&seen->nodes, seen->key.data, seen->key.size);
  if (first) return first;
  return table_store(&seen->nodes, seen->key.data, seen->key.size, node) == KILN_OK ? node : NULL;
}

kiln_status pass_merge_duplicates(Optimiser *optimiser) {
  Seen seen = {0};
  const kiln_status status = rewrite_graph(optimiser, (const Rule[]){first_of_its_kind, NULL}, &seen);
  table_free(&seen.nodes);
  writer_free(&seen.key);
  return status;
}

kiln_status pass_separate_outputs(Optimiser *optimiser) {
  Graph *graph = optimiser->graph;
  bool *taken = HEAP_NEW(bool, graph->nodes.count);
  bool sound = taken != NULL;
  for (size_t i = 0; sound && i < graph->outputs.count; i++) {
    Node *node = graph->outputs.items[i].node;
    if (taken[node->index] || !node->input_count) {
      sound = (graph->outputs.items[i].node = rewrite_add_copy(graph, node)) != NULL;
      optimiser->changed = true;
    }
    taken[node->index] = true;
  }
  free(taken);
  return sound ? graph_tidy(graph) : error_status();
}
