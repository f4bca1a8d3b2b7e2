// Figures about a whole graph.
#ifndef KILN_BUILDER_TOTALS_H
#define KILN_BUILDER_TOTALS_H

#include "graph/graph.h"

double graph_flops(const Graph *graph);  // for one sample
// The same, with a few operations for every element and every node: a guide to how long a simulation takes.
double graph_cost(const Graph *graph);
uint64_t graph_weight_bytes(const Graph *graph);
// For a graph with no free batch: what people would call its batch, which is the first input's first axis.
int64_t graph_fixed_batch(const Graph *graph);

#endif
