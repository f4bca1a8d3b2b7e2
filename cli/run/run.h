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
// A model is not given kernels for large batches unless there are enough `samples` to repay their compilation.
Exit run_start(Run *run, int64_t samples);
// Reports the library's error as one about `path`.
Exit run_failure(const char *path);

// TensorFlow's "x" and "x:0" are the same tensor.
bool input_names_match(const char *a, const char *b);

Exit run_arrays(Run *run);
// `input` is the name that --feed gave, or NULL.
Exit run_images(Run *run, const Words *paths, const char *input);
Exit run_stream(Run *run);

#endif
