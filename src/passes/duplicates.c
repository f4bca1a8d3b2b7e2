// Common subexpressions: nodes that do the same to the same inputs become one. Outputs are then told apart again.
#include <stdlib.h>

#include "base/hash.h"
#include "graph/key.h"
#include "passes/rewrite.h"

typedef struct Seen {
  Table nodes;
  Writer key;
} Seen;

static Node *first_of_its_kind(Graph *graph, Node *node, void *context) {
  (void)graph;
  Seen *seen = context;
  if (node->op == OP_INPUT) return node;
  seen->key.size = 0;
  node_write_key(node, &seen->key);
  for (int i = 0; i < node->input_count; i++) write_u32(&seen->key, (uint32_t)node->inputs[i]->index);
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
