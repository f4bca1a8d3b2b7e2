// Batches take the slots in rotation. One lock guards their states, and no stage runs under it.
#include "run/stages.h"

#include <kiln/unstable/frames.h>
#include <pthread.h>
#include <stdlib.h>

#include "memory.h"

typedef enum SlotState { SLOT_BUSY, SLOT_DECODED, SLOT_RAN } SlotState;

typedef struct Slot {
  SlotState state;
  size_t context;
} Slot;

typedef struct Progress {
  const Stages *stages;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  Slot *slots;
  bool *context_is_free;
  size_t context_count;
  size_t started, reported;
  bool is_interrupted;  // read once for each decision, or a thread could go to sleep with nothing left to wake it
  bool failed;
} Progress;

static void resume(Progress *progress) {
  pthread_mutex_lock(&progress->lock);
  pthread_cond_broadcast(&progress->changed);
}

static bool report_next(Progress *progress) {
  const Stages *stages = progress->stages;
  const size_t batch = progress->reported, index = batch % stages->slot_count;
  Slot *slot = &progress->slots[index];
  if (slot->state != SLOT_RAN) return false;
  slot->state = SLOT_BUSY;
  pthread_mutex_unlock(&progress->lock);
  const bool goes_on = stages->report(stages->user, index, batch);
  resume(progress);
  progress->failed |= !goes_on;
  progress->context_is_free[slot->context] = true;
  progress->reported++;
  return true;
}

// Only as many batches as there are contexts may run ahead, so that one is always left for the next to be reported. A
// thread prefers what it has just decoded, and a context of its own, which are in its cache.
static bool run_next(Progress *progress, size_t thread, size_t own_batch) {
  const Stages *stages = progress->stages;
  size_t index = stages->slot_count, context = thread % stages->most_contexts;
  for (size_t batch = progress->reported;
       batch < progress->started && batch < progress->reported + progress->context_count; batch++)
    if (progress->slots[batch % stages->slot_count].state == SLOT_DECODED &&
        (index == stages->slot_count || batch == own_batch))
      index = batch % stages->slot_count;
  if (index == stages->slot_count) return false;
  while (!progress->context_is_free[context]) context = (context + 1) % stages->most_contexts;
  progress->context_is_free[context] = false;
  progress->slots[index] = (Slot){SLOT_BUSY, context};
  pthread_mutex_unlock(&progress->lock);
  stages->run(stages->user, index, context);
  resume(progress);
  progress->slots[index].state = SLOT_RAN;
  return true;
}

static bool has_more_batches(const Progress *progress) {
  return progress->started < progress->stages->batch_count && !progress->is_interrupted;
}

static bool decode_next(Progress *progress, size_t *batch) {
  const Stages *stages = progress->stages;
  if (!has_more_batches(progress) || progress->started == progress->reported + stages->slot_count) return false;
  *batch = progress->started++;
  pthread_mutex_unlock(&progress->lock);
  stages->decode(stages->user, *batch % stages->slot_count, *batch);
  resume(progress);
  progress->slots[*batch % stages->slot_count].state = SLOT_DECODED;
  return true;
}

static void work(void *user, int32_t index) {
  Progress *progress = user;
  const Stages *stages = progress->stages;
  const size_t thread = (size_t)index;
  const bool adds = thread > 0 && thread < stages->most_contexts && stages->add_context(stages->user, thread);
  resume(progress);
  if (adds) progress->context_is_free[thread] = true;
  progress->context_count += adds;
  for (size_t own_batch = 0; !progress->failed;) {
    progress->is_interrupted |= console_interrupted();
    if (!has_more_batches(progress) && progress->reported == progress->started) break;
    if (!report_next(progress) && !run_next(progress, thread, own_batch) && !decode_next(progress, &own_batch))
      pthread_cond_wait(&progress->changed, &progress->lock);
  }
  pthread_mutex_unlock(&progress->lock);
}

Exit stages_run(const Stages *stages) {
  Progress progress = {stages,
                       PTHREAD_MUTEX_INITIALIZER,
                       PTHREAD_COND_INITIALIZER,
                       allocate(stages->slot_count, sizeof(Slot)),
                       allocate(stages->most_contexts, sizeof(bool)),
                       1};
  progress.context_is_free[0] = true;
  const Exit status = check(kiln_run_on_threads((int32_t)stages->thread_count, work, &progress));
  free(progress.slots);
  free(progress.context_is_free);
  return progress.failed ? EXIT_FAILED : status;
}
