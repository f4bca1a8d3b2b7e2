// Seeded chains of image layers with awkward sizes, for sweeping kernels that fuse across layers.
#ifndef KILN_TESTS_SUPPORT_LAYER_GRAPH_H
#define KILN_TESTS_SUPPORT_LAYER_GRAPH_H

#include "graph/graph.h"

// Optimised, lowered to the precision and tidy, with a free batch. The image is at most `side` pixels each way,
// or has the free sizes H and W if that is 0.
// NULL, with the error recorded, only when the generator is at fault.
Graph *layer_graph(uint64_t seed, kiln_precision precision, int32_t side);

#endif
