// The thread pool. Each CPU executor has one, and so has each call of run_in_parallel.
//
// Each part of a task is offered to its own thread, so that data stays in that core's cache from step to step. The
// caller takes any part that is still on offer when its own is done. So it never waits for a thread that is asleep or
// has lost its processor, and in a forked child, which has no other threads, it does all the work itself.
#ifndef KILN_BASE_POOL_H
#define KILN_BASE_POOL_H

#include "base/error.h"

typedef struct Pool Pool;

// `thread` is 0 for the caller, and below the pool's size for the others.
typedef void (*PoolTask)(void *context, int32_t part, int32_t thread);

// The caller counts as one of the threads. Each of the others starts by calling `prepare_thread`, unless that is NULL.
Pool *pool_create(int32_t threads, void (*prepare_thread)(void));
// Gives the pool one more owner. Its owners take turns, and the last to free it ends its threads.
Pool *pool_share(Pool *pool);
void pool_free(Pool *pool);
// Runs `parts` parts, at most one for each thread, and returns when all are done. A single part is a plain call,
// which any thread may make.
void pool_run(Pool *pool, PoolTask task, void *context, int32_t parts);
// One turn of a loop that waits for another thread.
void pool_relax(void);

#endif
