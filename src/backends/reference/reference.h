// The reference: a plain loop for each op, in double precision or 64-bit integers, with each result rounded or
// wrapped to its node's type. It folds constants, simulates FP16 and INT8, and is the oracle for every other kernel.
// Shapes are taken for N = 1, so give it graph_copy(graph, batch) for more.
#ifndef KILN_BACKENDS_REFERENCE_H
#define KILN_BACKENDS_REFERENCE_H

#include "graph/graph.h"

// Computes one node from its inputs' elements, each in its own type, with no allocation.
size_t reference_scratch_bytes(const Node *node);
void reference_node(const Node *node, const void *const *inputs, void *result, void *scratch);

// Sees each node's elements as soon as they are computed; a failure stops the run.
typedef struct Observer {
  kiln_status (*see)(void *user, const Node *node, const void *data);
  void *user;
  void (*disturb)(void *user, const Node *node, void *data);  // if set, may change them first; not those of inputs
} Observer;

// Runs a tidy graph, with one pointer for each port. `outputs` and `observer` may be NULL.
kiln_status reference_run(const Graph *graph, const void *const *inputs, void *const *outputs,
                          const Observer *observer);

// An element-wise function of reals.
double reference_map(Map map, double x, double y, double z);

#endif
