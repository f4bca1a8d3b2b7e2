// Sorts a graph's nodes so that each comes after those that it reads. Files are meant to be sorted, and some are not.
#include <stdlib.h>

#include "import/onnx/model.h"

enum { UNSEEN, OPEN, LISTED };

typedef struct Visit {
  OnnxNode *node;
  size_t next_read;
} Visit;

// A depth-first walk with a stack of its own, since a graph may be a million nodes deep.
static kiln_status list_all(OnnxGraph *graph, OnnxNode *nodes, Visit *stack, uint8_t *states) {
  size_t listed = 0;
  for (size_t root = 0; root < graph->node_count; root++) {
    size_t depth = 0;
    if (states[root] == UNSEEN) stack[depth++] = (Visit){&nodes[root], 0};
    while (depth) {
      Visit *visit = &stack[depth - 1];
      states[visit->node - nodes] = OPEN;
      if (visit->next_read == onnx_read_count(visit->node)) {
        states[visit->node - nodes] = LISTED;
        graph->nodes[listed++] = visit->node;
        depth--;
        continue;
      }
      const OnnxName *name = onnx_read_at(visit->node, visit->next_read++);
      if (!name || name->graph != graph || !name->producer) continue;
      if (states[name->producer - nodes] == OPEN)
        return fail(KILN_ERROR_FORMAT, "the tensor %s depends on itself", name->text);
      if (states[name->producer - nodes] == UNSEEN) stack[depth++] = (Visit){name->producer, 0};
    }
  }
  return KILN_OK;
}

kiln_status onnx_sort_nodes(OnnxGraph *graph, OnnxNode *nodes) {
  Visit *stack = HEAP_NEW(Visit, graph->node_count);
  uint8_t *states = HEAP_NEW(uint8_t, graph->node_count);
  const kiln_status status = stack && states ? list_all(graph, nodes, stack, states) : error_status();
  free(stack);
  free(states);
  return status;
}
