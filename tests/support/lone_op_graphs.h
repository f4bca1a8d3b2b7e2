// Seeded graphs around one op that has kernels of its own, for sweeping a backend against the reference. Each has a
// free batch, and computes in `type`. Check them with op_graph_check, which gives the inputs their grain.
#ifndef KILN_TESTS_SUPPORT_LONE_OP_GRAPHS_H
#define KILN_TESTS_SUPPORT_LONE_OP_GRAPHS_H

#include "graph/graph.h"

typedef enum LoneOp {
  LONE_ATTENTION,          // of up to `longest` queries and keys. Its masks leave some queries no key
  LONE_ALIGNED_ATTENTION,  // the same, with heads that are whole vectors of 16 bytes
  LONE_MOMENTS,            // of up to `longest` pixels, which are sometimes far from zero
  LONE_RECURRENCE,         // of up to `longest` units, in one direction or in both
  LONE_MATMUL,             // of two computed tensors, with sides of up to `longest`
  LONE_OPS
} LoneOp;

// With `free_lengths` the queries and keys, the pixels, the steps or the rows are free sizes.
Graph *lone_op_graph(LoneOp op, uint64_t seed, kiln_type type, int64_t longest, bool free_lengths);

#endif
