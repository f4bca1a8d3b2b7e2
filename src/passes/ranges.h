// Value-range analysis: bounds that hold for a node's elements, whatever the graph's inputs.
#ifndef KILN_PASSES_RANGES_H
#define KILN_PASSES_RANGES_H

#include <math.h>

#include "graph/graph.h"

// A real may also be NaN. The bounds are exact up to 2^53, which is far past any that a decision rests on.
typedef struct Bounds {
  double low, high;
} Bounds;

static inline bool bounds_within(Bounds inner, Bounds outer) {
  return inner.low >= outer.low && inner.high <= outer.high;
}
static inline Bounds bounds_hull(Bounds a, Bounds b) { return (Bounds){fmin(a.low, b.low), fmax(a.high, b.high)}; }
Bounds type_bounds(kiln_type type);
// Of the node's exact result, before it wraps round or saturates to its type. `known` has its operands', by their
// index.
Bounds node_bounds(const SizeTable *sizes, const Node *node, const Bounds *known);

#endif
