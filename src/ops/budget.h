// What evaluating during a build may cost. The allowance grows with the model's own weights, so no real model meets it.
#ifndef KILN_OPS_BUDGET_H
#define KILN_OPS_BUDGET_H

#include "graph/graph.h"

// Charges the graph for evaluating `node` that many times and keeping one result, or fails with the limit's name.
kiln_status budget_charge(Graph *graph, const Node *node, int evaluations);
// The same for work that is no node's; and graph_add_constant for a table that is worked out, not read from the model.
kiln_status budget_spend(Graph *graph, double steps);
Node *budget_add_constant(Graph *graph, kiln_type type, const Shape *shape, void **data);

// Whether a result of that size, from much smaller inputs, is worth keeping. Otherwise it is left to run time, so that
// a small file stays small.
bool budget_lets_grow(const Graph *graph, int64_t elements);

#endif
