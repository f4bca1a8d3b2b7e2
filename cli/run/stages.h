// Takes numbered batches through three stages on several threads: decoding, running in one of a few contexts, and
// reporting in order. A thread takes whichever stage is ready, so none waits for a slower one while there is work.
#ifndef KILN_CLI_RUN_STAGES_H
#define KILN_CLI_RUN_STAGES_H

#include <stdbool.h>

#include "console.h"

// A batch keeps its slot through all stages, and its context until it has been reported.
typedef struct Stages {
  void *user;
  size_t batch_count, slot_count, thread_count;
  size_t most_contexts;  // no more than the threads. The first exists, and with one the batches run in order
  bool (*add_context)(void *user, size_t context);  // false if it cannot
  void (*decode)(void *user, size_t slot, size_t batch);
  void (*run)(void *user, size_t slot, size_t context);
  bool (*report)(void *user, size_t slot, size_t batch);  // false ends the work
} Stages;

// After an interrupt it starts no more batches.
Exit stages_run(const Stages *stages);

#endif
