// The values of a graph's free sizes at which the builder and its tools run it.
#ifndef KILN_BUILDER_SIZES_H
#define KILN_BUILDER_SIZES_H

#include "plan/plan.h"

// Fails with the rule that the sizes break, if there is one. The caller frees the graph.
Graph *sizes_bind(const Graph *graph, const SymbolValues *symbols);

// Reads "H=480,W=640", which must give every free size a value that the graph can take.
kiln_status sizes_parse(const Graph *graph, const char *text, SymbolValues *symbols);
// The reverse. It gives NULL on failure.
const char *sizes_spell(const Graph *graph, const SymbolValues *symbols, Arena *arena);

// Gives the plan the sizes that the options list to tune for.
kiln_status sizes_add_tuned(Plan *plan, const kiln_build_options *options);

// For generated data: the first sizes that the plan is tuned for, or else moderate ones.
kiln_status sizes_typical(const Plan *plan, SymbolValues *symbols);
// Moves typical sizes apart: to the least that the rules allow, and to some times as much.
kiln_status sizes_widen(const Plan *plan, SymbolValues *least, SymbolValues *greatest);
// Those in `text`, or with NULL the typical ones.
kiln_status sizes_given_or_typical(const Plan *plan, const char *text, SymbolValues *symbols);
// Sizes that show mistakes in size arithmetic: odd, unequal and not the least, as far as the rules allow. They are
// small, and `tiny` ones are as small as that leaves them.
kiln_status sizes_awkward(const Plan *plan, bool tiny, SymbolValues *symbols);

#endif
