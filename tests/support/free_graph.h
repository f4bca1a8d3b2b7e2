// Seeded graphs that chain ops over free sizes, for sweeping kernels that take their sizes as they run.
#ifndef KILN_TESTS_SUPPORT_FREE_GRAPH_H
#define KILN_TESTS_SUPPORT_FREE_GRAPH_H

#include "graph/graph.h"

// Each graph starts with the step that its seed picks in turn, so this many seeds in a row cover them all.
enum { FREE_GRAPH_STEPS = 19 };
enum { FREE_GRAPH_IMAGES = 5 };  // that a graph with a count has room for

// Its input is [N, H, W, C]. With `counted` it is [FREE_GRAPH_IMAGES, H, W, C], and a second input, an int32 scalar,
// says how much of the first axis or of the second is kept. NULL only when the generator is at fault.
Graph *free_graph(uint64_t seed, bool counted);

#endif
