// Seeded graphs that chain any ops in any types, for sweeping a backend that fuses freely. Their batch is fixed.
#ifndef KILN_TESTS_SUPPORT_OP_GRAPH_H
#define KILN_TESTS_SUPPORT_OP_GRAPH_H

#include "base/random.h"
#include "graph/graph.h"

// Each graph holds the op that its seed picks in turn, so this many seeds in a row cover them all.
enum { OP_GRAPH_OPS = 20 };

// Its first tensor has up to `elements` elements. NULL, with the error recorded, only when the generator is at fault.
Graph *op_graph(uint64_t seed, int64_t elements);

#endif
