// Every thread of a pool takes jobs from one list until it is empty.
#include "base/parallel.h"

#include <pthread.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "base/processors.h"

enum { MAX_THREADS = 64 };

typedef struct Queue {
  const ParallelWork *work;
  pthread_mutex_t lock;  // over all that follows
  pthread_cond_t job_ended;
  size_t started, done;
  ErrorState error;  // the first
} Queue;

// Takes the lock back after a call that was made without it.
static void resume(Queue *queue, kiln_status status) {
  pthread_mutex_lock(&queue->lock);
  if (status == KILN_OK || queue->error.status != KILN_OK) return;
  queue->error = *kiln_internal_error();
  queue->error.status = status;
}

static bool run_next_job(Queue *queue) {
  if (queue->started == queue->work->count || queue->error.status != KILN_OK) return false;
  const size_t index = queue->started++;
  pthread_mutex_unlock(&queue->lock);
  resume(queue, queue->work->work(queue->work->user, index));
  queue->done++;
  pthread_cond_signal(&queue->job_ended);
  return true;
}

static void report_done(Queue *queue) {
  const ParallelWork *work = queue->work;
  const size_t done = queue->done;
  if (queue->error.status != KILN_OK) return;
  pthread_mutex_unlock(&queue->lock);
  resume(queue, report_progress(work->callbacks, work->stage, (int64_t)done, (int64_t)work->count));
}

// A job may take seconds, so the caller sleeps through the last ones here, where the pool would have it spin.
static void take_jobs(void *context, int32_t part, int32_t thread) {
  (void)thread;
  Queue *queue = context;
  const bool is_caller = part == 0;
  pthread_mutex_lock(&queue->lock);
  do {
    if (is_caller) report_done(queue);
  } while (run_next_job(queue));
  if (is_caller && queue->work->count > 1) {
    while (queue->done < queue->started) pthread_cond_wait(&queue->job_ended, &queue->lock);
    report_done(queue);
  }
  pthread_mutex_unlock(&queue->lock);
}

kiln_status run_in_parallel(const ParallelWork *work) {
  if (!work->count) return KILN_OK;
  const int64_t allowed = min64(work->threads ? work->threads : processor_count(), MAX_THREADS);
  const int32_t threads = (int32_t)min64(allowed, (int64_t)work->count);
  Pool *pool = pool_create(threads, NULL);
  if (!pool) return error_status();
  Queue queue = {work, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
  pool_run(pool, take_jobs, &queue, threads);
  pool_free(pool);
  if (queue.error.status == KILN_OK) return KILN_OK;
  *kiln_internal_error() = queue.error;
  return error_status();
}
