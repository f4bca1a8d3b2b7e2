// Where each output keeps its channels, for whoever shows it as a picture.
#ifndef KILN_BUILDER_OUTPUT_CHANNELS_H
#define KILN_BUILDER_OUTPUT_CHANNELS_H

#include "builder/build.h"

// One for each output, or NULL on failure.
kiln_channels *find_output_channels(const Graph *graph, Arena *arena);
// The stage that stores them in the plan, before the graph is simplified.
kiln_status build_attach_output_channels(Build *build);

#endif
