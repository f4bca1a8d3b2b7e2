// Finds each node's readers.
#include "lower/uses.h"

kiln_status uses_find(const Graph *graph, Arena *arena, Uses *uses) {
  *uses = (Uses){graph, ARENA_NEW(arena, Readers, graph->nodes.count)};
  if (!uses->readers) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    uses->readers[i].nodes = ARENA_NEW(arena, const Node *, node->uses);
    if (!uses->readers[i].nodes) return error_status();
    for (int j = 0; j < node->input_count; j++) {
      Readers *readers = &uses->readers[node->inputs[j]->index];
      readers->nodes[readers->count++] = node;
    }
  }
  return KILN_OK;
}
