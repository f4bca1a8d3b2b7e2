// What a graph's sizes wait for. A partition of a graph may have sizes that its own inputs do not tell.
#ifndef KILN_GRAPH_UNKNOWNS_H
#define KILN_GRAPH_UNKNOWNS_H

#include "graph/graph.h"

typedef struct Unknowns {
  uint32_t symbols;   // bit s is set when some node, or the bound of a count that one binds, depends on symbol s
  bool given_counts;  // that the graph depends on and does not bind
  bool bound_counts;
} Unknowns;
Unknowns graph_unknowns(const Graph *graph);
static inline bool graph_is_bound(const Graph *graph) {
  const Unknowns unknowns = graph_unknowns(graph);
  return !unknowns.symbols && !unknowns.given_counts && !unknowns.bound_counts;
}

#endif
