// Seeded graphs of one OP_ATTENTION, for sweeping a backend against the reference.
#ifndef KILN_TESTS_SUPPORT_ATTENTION_GRAPH_H
#define KILN_TESTS_SUPPORT_ATTENTION_GRAPH_H

#include "graph/graph.h"

// It has up to `longest` queries and keys, and a free batch. Its masks leave some queries no key. With `aligned`, heads
// are whole vectors of 16 bytes. Check it with op_graph_check, which gives the inputs their grain.
Graph *attention_graph(uint64_t seed, kiln_type type, int64_t longest, bool aligned);

#endif
