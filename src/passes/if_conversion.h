// If-conversion: a branch with little in it becomes a selection, which costs less than the cut that it saves.
#ifndef KILN_PASSES_IF_CONVERSION_H
#define KILN_PASSES_IF_CONVERSION_H

#include "graph/graph.h"

// For one sample of a body. This is some tens of microseconds on a CPU core, and far less than a cut costs on a GPU.
#define CHEAP_BODY_FLOPS 4e6

// Converts only where computing a body that is not taken can make no run fail. The graph is tidy before and after.
kiln_status passes_convert_branches(Graph *graph, double most_flops);

#endif
