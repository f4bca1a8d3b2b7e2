// The writers hold every integer in an int32 or an int64, whose arithmetic wraps round at that width.
#ifndef KILN_EXPORT_INTEGERS_H
#define KILN_EXPORT_INTEGERS_H

#include "graph/graph.h"

// Writes out the wrapping and the saturation of the other types, so that each node's value lies in its type's range
// without them. Refuses what an int64 cannot do for a uint64.
kiln_status export_decompose_integers(Graph *graph);

#endif
