// Which nodes bind the counts (sizes.h) of a graph, and which depend on them.
//
// A node depends on a count when that is in its shape, its attributes or its `sizes`, or in the shape of an input. This
// is an edge of the graph that `inputs` does not show, so whatever orders nodes or cuts a graph must follow it too.
#ifndef KILN_GRAPH_COUNTS_H
#define KILN_GRAPH_COUNTS_H

#include "graph/graph.h"

enum { NO_COUNT = -1 };

bool graph_has_counts(const Graph *graph);
// The OP_BIND_COUNT of each count, by its number, or NULL for one that the graph no longer has. Free the array.
Node **graph_find_binders(const Graph *graph);
// The number of the count that an OP_BIND_COUNT binds.
int32_t node_bound_count(const SizeTable *sizes, const Node *binder);

// The least number above `after` of a count that the node depends on, or NO_COUNT. An OP_BIND_COUNT depends on the
// counts in its count's bound.
int32_t node_next_count(const SizeTable *sizes, const Node *node, int32_t after);
#define FOR_EACH_COUNT(number, sizes, node) \
  for (int32_t number = NO_COUNT; ((number) = node_next_count(sizes, node, number)) != NO_COUNT;)
static inline bool node_depends_on_counts(const SizeTable *sizes, const Node *node) {
  return node_next_count(sizes, node, NO_COUNT) != NO_COUNT;
}

bool shape_depends_on_data(const SizeTable *sizes, const Shape *shape);

#endif
