// The pictures that one worker has decoded, on their way to the network.
#ifndef KILN_CLI_RUN_BATCH_H
#define KILN_CLI_RUN_BATCH_H

#include <kiln/unstable/frames.h>

#include "arguments.h"

// A zeroed one may be closed.
typedef struct Batch {
  kiln_preprocessor *preprocessor;
  size_t capacity;
  bool is_for_gpu;

  const char **paths;  // of the pictures that it holds
  int32_t count;
  Words problems;  // one for each file that was left out

  // A GPU takes the pictures as they were decoded. Otherwise they are preprocessed as they come.
  bool holds_frames;
  kiln_frame *frames;
  size_t frame_bytes;
  char *samples;
  size_t sample_room;  // the bytes that `samples` has for each picture
} Batch;

// It takes the preprocessor over.
void batch_open(Batch *batch, kiln_preprocessor *preprocessor, size_t capacity, bool is_for_gpu);
void batch_close(Batch *batch);

// Replaces its contents with these files, which are at most as many as its capacity.
void batch_decode(Batch *batch, char *const *paths, size_t count);
// It may leave out more pictures, and does nothing if there are none.
kiln_status batch_run(Batch *batch, kiln_context *context, kiln_buffer *outputs, int32_t output_count);

#endif
