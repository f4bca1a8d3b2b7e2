// What a model's leading ops show of the levels that it takes.
#ifndef KILN_BUILDER_OWN_SCALING_H
#define KILN_BUILDER_OWN_SCALING_H

#include "graph/graph.h"

typedef enum OwnScaling {
  OWN_SCALING_UNCLEAR,
  OWN_SCALING_8_BIT,  // they are for levels from 0 to 255
  OWN_SCALING_DEEP    // they are for levels that go well beyond 255
} OwnScaling;

// Of the first input of a tidy graph. It fails only for want of memory.
kiln_status own_scaling_of(const Graph *graph, OwnScaling *scaling);

#endif
