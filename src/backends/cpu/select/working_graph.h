// The graph as the CPU computes it. Float16 results are float32, and a node that has no int8 kernel is computed in
// float32 between conversions, which round as the node itself would.
#ifndef KILN_BACKENDS_CPU_SELECT_WORKING_GRAPH_H
#define KILN_BACKENDS_CPU_SELECT_WORKING_GRAPH_H

#include "graph/graph.h"

// Borrows from `graph`, as graph_copy does. `*origins` lives as long as the result, and holds for each of its nodes the
// index of the node that it computes or serves.
Graph *cpu_working_graph(const Graph *graph, const int32_t **origins);

#endif
