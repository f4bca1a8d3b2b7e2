// Shares a list of slow jobs, such as compilations, among the threads of a pool.
#ifndef KILN_BASE_PARALLEL_H
#define KILN_BASE_PARALLEL_H

#include "base/error.h"

typedef struct ParallelWork {
  kiln_status (*work)(void *user, size_t index);
  void *user;
  size_t count;
  const kiln_callbacks *callbacks;
  const char *stage;
  int32_t threads;  // 0 for one on each processor
} ParallelWork;

// Calls `work` for every index, and stops at the first failure, which it hands on. Progress is reported as `stage`, on
// the calling thread.
kiln_status run_in_parallel(const ParallelWork *work);

#endif
