// Who reads each node: the graph's edges, reversed. The other analyses in this folder start from it.
#ifndef KILN_LOWER_USES_H
#define KILN_LOWER_USES_H

#include "graph/graph.h"

typedef struct Readers {
  const Node **nodes;  // in the graph's order, once for each input that they read the node through
  int32_t count;
} Readers;

typedef struct Uses {
  const Graph *graph;
  Readers *readers;  // by node index
} Uses;

// The graph is tidy. The result lives in `arena`.
kiln_status uses_find(const Graph *graph, Arena *arena, Uses *uses);

static inline const Readers *uses_readers(const Uses *uses, const Node *node) { return &uses->readers[node->index]; }
static inline bool uses_is_output(const Uses *uses, const Node *node) {
  return uses_readers(uses, node)->count < node->uses;
}
// The reader of a node that is read once and is no output, or else NULL.
static inline const Node *uses_sole_reader(const Uses *uses, const Node *node) {
  const Readers *readers = uses_readers(uses, node);
  return node->uses == 1 && readers->count == 1 ? readers->nodes[0] : NULL;
}

#endif
