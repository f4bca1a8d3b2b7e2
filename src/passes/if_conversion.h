// If-conversion: a branch with little in it becomes a selection, which costs less than the cut that it saves.
#ifndef KILN_PASSES_IF_CONVERSION_H
#define KILN_PASSES_IF_CONVERSION_H

#include "graph/graph.h"

// Converts only where computing a body that is not taken can make no run fail. The graph is tidy before and after.
kiln_status passes_convert_branches(Graph *graph);

#endif
