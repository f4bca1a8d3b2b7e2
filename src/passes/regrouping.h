// Rules for a reshape of a transpose, which let transposes meet and cancel across the reshapes between them.
#ifndef KILN_PASSES_REGROUPING_H
#define KILN_PASSES_REGROUPING_H

#include "passes/rewrite.h"

// Moves a transpose below a reshape of it. Where the reshape merges shuffled channels, it moves only the part that puts
// the channels first, and leaves the shuffle.
Node *sink_past_reshape(Graph *graph, Node *node, void *context);
// Turns a transpose, a reshape and another transpose into one transpose and a reshape.
Node *merge_across_reshape(Graph *graph, Node *node, void *context);

#endif
