// Values whose magnitude depends on the free sizes: positions, lengths, and sums over a free axis.
#ifndef KILN_PASSES_GROWTH_H
#define KILN_PASSES_GROWTH_H

#include "graph/graph.h"

// Sets `keep_float` for the real nodes that hold such values, and for the GEMMs that would round them. Samples of a few
// sizes cannot show that reduced precision holds them at every size.
kiln_status keep_what_grows_with_sizes(const Graph *graph, bool *keep_float);

#endif
