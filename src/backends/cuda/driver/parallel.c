// Shares a list of slow jobs, such as compilations, among short-lived threads.
#include <pthread.h>
#include <stdatomic.h>

#include "backends/cpu/runtime/host.h"
#include "backends/cuda/driver/compiler.h"
#include "base/callbacks.h"
#include "base/numbers.h"

enum { MAX_HELPERS = 63 };

typedef struct Team {
  const ParallelWork *work;
  atomic_size_t next, done;
  atomic_bool failed;
  ErrorState error;  // written by the thread that sets `failed`
} Team;

static void note(Team *team, kiln_status status) {
  if (status == KILN_OK || atomic_exchange(&team->failed, true)) return;
  team->error = *kiln_internal_error();
  team->error.status = status;
}

static bool do_one_job(Team *team) {
  const size_t index = atomic_fetch_add(&team->next, 1);
  if (index >= team->work->count || atomic_load(&team->failed)) return false;
  note(team, team->work->work(team->work->user, index));
  atomic_fetch_add(&team->done, 1);
  return true;
}

static void *help(void *team) {
  while (do_one_job(team)) continue;
  return NULL;
}

static void report_to_caller(Team *team) {
  const ParallelWork *work = team->work;
  if (!atomic_load(&team->failed))
    note(team, report_progress(work->callbacks, work->stage, (int64_t)atomic_load(&team->done), (int64_t)work->count));
}

kiln_status run_in_parallel(const ParallelWork *work) {
  if (!work->count) return KILN_OK;
  Team team = {work};
  pthread_t helpers[MAX_HELPERS];
  const int64_t wanted = min64(MAX_HELPERS, min64(host_thread_count(), (int64_t)work->count) - 1);
  int started = 0;
  while (started < wanted && pthread_create(&helpers[started], NULL, help, &team) == 0) started++;
  do report_to_caller(&team);
  while (do_one_job(&team));
  for (int i = 0; i < started; i++) pthread_join(helpers[i], NULL);
  if (started) report_to_caller(&team);
  if (!atomic_load(&team.failed)) return KILN_OK;
  *kiln_internal_error() = team.error;
  return error_status();
}
