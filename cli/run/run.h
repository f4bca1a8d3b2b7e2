// What the three kinds of data for `kiln run` share.
#ifndef KILN_CLI_RUN_RUN_H
#define KILN_CLI_RUN_RUN_H

#include "model.h"
#include "run/results.h"

typedef struct Run {
  const Arguments *arguments;
  Settings settings;
  Words sample_shapes;  // of the data, for a model that leaves sizes free
  kiln_engine *engine;
  kiln_context *context;
  kiln_buffer *outputs;
  Results results;
  bool incomplete;  // some data was reported and passed over
} Run;

// Lets a model that leaves the size of its images free take this frame's.
void run_offer_frame(Run *run, const kiln_frame *frame);
// Builds the model or opens the plan, and makes the context.
Exit run_start(Run *run);
// Reports the library's error as one about `path`.
Exit run_failure(const char *path);

Exit run_arrays(Run *run);
Exit run_images(Run *run, const Words *paths);
Exit run_stream(Run *run);

#endif
