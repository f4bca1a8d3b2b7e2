// Generated pictures with the statistics of photographs, for checking a network when there is no data.
#ifndef KILN_BUILDER_PICTURES_H
#define KILN_BUILDER_PICTURES_H

#include "plan/plan.h"

// Replaces each buffer of an input that has the shape of an image by a picture within the self-test's range for it.
// The other buffers stay as they are. `graph` is the plan's, with any free sizes bound.
void pictures_draw(const Plan *plan, const Graph *graph, uint64_t seed, const kiln_buffer *inputs);
// Whether that would replace any.
bool pictures_fit_an_input(const Plan *plan, const Graph *graph);

#endif
