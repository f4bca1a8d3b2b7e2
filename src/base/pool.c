// A thread pool with no locks: workers spin briefly after a task, and then sleep on a semaphore.
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"

// Long enough to span a step that runs on one thread, and the caller's own work between two runs.
#define SPIN_SECONDS 300e-6
#define MOVE_SECONDS 20e-3  // the least time between two moves of a worker
enum { SPINS_PER_CHECK = 256, CACHE_LINE = 64 };

typedef enum State { IDLE, ASLEEP, OFFERED, TAKEN, STOPPING } State;

// Everything that passes between the caller and a worker lies in one cache line.
typedef struct Worker {
  _Alignas(CACHE_LINE) atomic_int state;
  PoolTask task;
  void *context;
  int callers_processor;
  _Alignas(CACHE_LINE) sem_t alarm;
  pthread_t thread;
  int32_t index;
  void (*prepare_thread)(void);
} Worker;

struct Pool {
  Worker *workers;  // the first is unused: it stands for the caller
  int32_t started;
  pid_t process;
  int32_t other_owners;
};

void pool_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static bool change_state(Worker *worker, int from, State to) {
  return atomic_load_explicit(&worker->state, memory_order_relaxed) == from &&
         atomic_compare_exchange_strong(&worker->state, &from, to);
}

// False when the pool is closing.
static bool take_part(Worker *worker) {
  double deadline = 0;
  for (unsigned spins = 1; !change_state(worker, OFFERED, TAKEN); spins++) {
    pool_relax();
    if (spins % SPINS_PER_CHECK) continue;
    if (atomic_load(&worker->state) == STOPPING) return false;
    if (deadline == 0) deadline = clock_seconds() + SPIN_SECONDS;
    if (clock_seconds() > deadline && change_state(worker, IDLE, ASLEEP)) {
      while (sem_wait(&worker->alarm) != 0) continue;
      deadline = 0;
    }
  }
  return true;
}

// Linux may wake a worker on the caller's processor and be slow to move it, and the two would only take turns there.
static void leave_processor(int processor, double *next_time) {
  cpu_set_t allowed, others;
  if (processor < 0 || sched_getcpu() != processor || clock_seconds() < *next_time) return;
  *next_time = clock_seconds() + MOVE_SECONDS;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  others = allowed;
  CPU_CLR((size_t)processor, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *work(void *argument) {
  Worker *worker = argument;
  if (worker->prepare_thread) worker->prepare_thread();
  for (double next_move = 0; take_part(worker);) {
    leave_processor(worker->callers_processor, &next_move);
    worker->task(worker->context, worker->index, worker->index);
    atomic_store_explicit(&worker->state, IDLE, memory_order_release);
  }
  return NULL;
}

static void tell(Worker *worker, State state) {
  if (atomic_exchange(&worker->state, state) == ASLEEP) sem_post(&worker->alarm);
}

Pool *pool_create(int32_t threads, void (*prepare_thread)(void)) {
  Pool *pool = HEAP_NEW(Pool, 1);
  if (!pool) return NULL;
  *pool = (Pool){heap_aligned((size_t)threads * sizeof(Worker)), 1, getpid()};
  if (!pool->workers) {
    free(pool);
    return NULL;
  }
  memset(pool->workers, 0, (size_t)threads * sizeof(Worker));
  // Workers inherit a mask that leaves signals to the application's own threads. If the system refuses a thread, the
  // caller takes its parts.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  for (; pool->started < threads; pool->started++) {
    Worker *worker = &pool->workers[pool->started];
    worker->index = pool->started;
    worker->prepare_thread = prepare_thread;
    sem_init(&worker->alarm, 0, 0);
    if (pthread_create(&worker->thread, NULL, work, worker) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return pool;
}

Pool *pool_share(Pool *pool) {
  pool->other_owners++;
  return pool;
}

void pool_free(Pool *pool) {
  if (!pool || pool->other_owners-- > 0) return;
  if (pool->process == getpid()) {
    for (int32_t i = 1; i < pool->started; i++) tell(&pool->workers[i], STOPPING);
    for (int32_t i = 1; i < pool->started; i++) {
      pthread_join(pool->workers[i].thread, NULL);
      sem_destroy(&pool->workers[i].alarm);
    }
  }
  free(pool->workers);
  free(pool);
}

void pool_run(Pool *pool, PoolTask task, void *context, int32_t parts) {
  for (int32_t i = 1; i < parts; i++) {
    pool->workers[i].task = task;
    pool->workers[i].context = context;
    pool->workers[i].callers_processor = sched_getcpu();
    tell(&pool->workers[i], OFFERED);
  }
  task(context, 0, 0);
  for (int32_t i = 1; i < parts; i++)
    if (change_state(&pool->workers[i], OFFERED, IDLE)) task(context, i, 0);
  for (int32_t i = 1; i < parts; i++) {
    for (unsigned spins = 1; atomic_load_explicit(&pool->workers[i].state, memory_order_acquire) == TAKEN; spins++) {
      pool_relax();
      if (spins % SPINS_PER_CHECK == 0) sched_yield();
    }
  }
}
