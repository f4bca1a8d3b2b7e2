// Offers the library's threads to a program that gathers pictures into batches.
#include <kiln/unstable/frames.h>

#include "base/parallel.h"
#include "base/processors.h"

typedef struct Task {
  void (*work)(void *user, int32_t index);
  void *user;
} Task;

static kiln_status run_task(void *user, size_t index) {
  const Task *task = user;
  task->work(task->user, (int32_t)index);
  return KILN_OK;
}

int32_t kiln_default_threads(void) { return processor_count(); }

kiln_status kiln_run_on_threads(int32_t count, void (*work)(void *user, int32_t index), void *user) {
  if (count < 0 || !work) return fail(KILN_ERROR_ARGUMENT, "kiln_run_on_threads needs a count and a function");
  return run_in_parallel(&(ParallelWork){run_task, &(Task){work, user}, (size_t)count, .threads = count});
}
