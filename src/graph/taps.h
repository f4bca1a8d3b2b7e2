// The elements of OP_TAPS: which pixels a resize by a filter reads, and how it weighs them.
#ifndef KILN_GRAPH_TAPS_H
#define KILN_GRAPH_TAPS_H

#include "graph/node.h"

// The most pixels that any of `to` results reads. Where a size is free it is a bound on that.
Size taps_room(SizeTable *sizes, const TapsAttributes *how, Size to);
// The node's sizes must be fixed.
kiln_status taps_fill(const Node *node, void *elements);

#endif
