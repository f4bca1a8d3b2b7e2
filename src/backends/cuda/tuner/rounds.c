// Tunes a search in rounds. Each times a few candidates of the edges on or near the best path, and what it learns
// corrects the estimates of the candidates that are like them.
#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/search.h"
#include "backends/cuda/tuner/chain.h"
#include "backends/cuda/tuner/trial.h"
#include "base/hash.h"

enum { MOST_ROUNDS = 4 };

// An edge is tried when the best path through it is longer than the very best by at most `slack` times its own time.
typedef struct Round {
  int trials;
  double slack;
} Round;

static const Round rounds[][MOST_ROUNDS] = {
    [KILN_TUNE_QUICK] = {{2, 0.15}, {2, 0.03}},
    [KILN_TUNE_FULL] = {{2, 0.6}, {3, 0.2}, {4, 0.08}, {3, 0.01}},
};

// 1 for equal candidates, falling with each setting that differs, and 0 across tactics.
static double likeness(const KernelCandidate *a, const KernelCandidate *b) {
  double distance = 0;
  for (int i = 0; i < SETTING_COUNT; i++)
    distance += fabs(log((a->settings.fields[i] + 1.0) / (b->settings.fields[i] + 1.0)));
  return a->tactic == b->tactic ? exp(-distance) : 0;
}

// The estimate, corrected by the trials of similar candidates, and lowered for a candidate that is like none of them.
static double promise(const SearchTask *task, size_t index, double seconds_per_cycle) {
  const KernelCandidate *candidate = &task->candidates.items[index];
  double log_sum = 0.003 * log(seconds_per_cycle), weight = 0.003, nearest = 0;
  for (size_t i = 0; i < task->candidates.count; i++) {
    if (task->seconds[i] == 0) continue;
    const double alike = likeness(candidate, &task->candidates.items[i]);
    nearest = fmax(nearest, alike);
    if (!task_was_timed(task, i)) continue;
    log_sum += alike * alike * log(task->seconds[i] / task->candidates.items[i].cycles);
    weight += alike * alike;
  }
  return candidate->cycles * exp(log_sum / weight) * (nearest == 0 ? 0.75 : 0.85 + 0.25 * nearest);
}

typedef struct Pending {
  LIST(KernelTrial) trials;
  LIST(double *) results;
  bool are_cold;  // which changes the results, and so their keys
} Pending;

// Takes the task's most promising candidate. Its time comes from the store, or else it is listed for a trial.
static kiln_status pick_candidate(const KernelSearch *search, SearchTask *task, Pending *pending) {
  size_t pick = SIZE_MAX;
  double least = task->measured ? task->cost * 1.05 : INFINITY;
  for (size_t i = 0; i < task->candidates.count; i++) {
    const double seconds = task->seconds[i] == 0 ? promise(task, i, search->seconds_per_cycle) : INFINITY;
    if (seconds >= least) continue;
    least = seconds;
    pick = i;
  }
  if (pick == SIZE_MAX) return KILN_OK;
  const KernelCandidate *candidate = &task->candidates.items[pick];
  task->seconds[pick] = -1;
  TRY(LIST_PUSH(&pending->trials, (KernelTrial){task->problem, *candidate,
                                                hash_bytes(candidate, offsetof(KernelCandidate, cycles),
                                                           task->key + pending->are_cold)}));
  return LIST_PUSH(&pending->results, &task->seconds[pick]);
}

// Fills in the results that the store has, and drops those trials.
static void recall(const KernelSearch *search, Pending *pending) {
  size_t kept = 0;
  for (size_t i = 0; i < pending->trials.count; i++) {
    Span value;
    if (store_find(search->request->store, pending->trials.items[i].key, &value) && value.size == sizeof(double)) {
      memcpy(pending->results.items[i], value.data, sizeof(double));
    } else {
      pending->trials.items[kept] = pending->trials.items[i];
      pending->results.items[kept++] = pending->results.items[i];
    }
  }
  pending->trials.count = pending->results.count = kept;
}

static kiln_status run_round(const DeviceTuner *tuner, KernelSearch *search, const Round *round, Pending *pending) {
  const uint64_t workspace = tuner->workspace;
  search_find_paths(search, false);
  for (const SearchEdge *edge = search->edges.items; edge < search->edges.items + search->edges.count; edge++) {
    const double detour = search->from_start[edge->first] + edge->cost + search->to_end[edge->end] - search->to_end[0];
    edge->task->wanted |= isfinite(edge->cost) && detour <= round->slack * edge->cost;
  }
  pending->trials.count = pending->results.count = 0;
  for (size_t t = 0; t < search->tasks.count; t++) {
    SearchTask *task = search->tasks.items[t];
    if (task->wanted && (!workspace || trial_bytes(&task->problem) <= workspace))
      for (int i = 0; i < round->trials; i++) TRY(pick_candidate(search, task, pending));
    task->wanted = false;
  }
  recall(search, pending);
  TRY(run_trials(tuner, pending->trials.items, pending->trials.count));
  for (size_t i = 0; i < pending->trials.count; i++)
    *pending->results.items[i] = fmax(pending->trials.items[i].seconds, 1e-9);
  return KILN_OK;
}

static kiln_status run_rounds(const Tuner *base, KernelSearch *search) {
  const DeviceTuner *tuner = (const DeviceTuner *)base;
  const Round *plan = rounds[tuner->effort];
  Pending pending = {.are_cold = weights_are_cold(tuner, search->request->network)};
  kiln_status status = KILN_OK;
  for (int i = 0; i < MOST_ROUNDS && plan[i].trials && status == KILN_OK; i++)
    status = run_round(tuner, search, &plan[i], &pending);
  free(pending.trials.items);
  free(pending.results.items);
  return status;
}

DeviceTuner tuner_for(const Device *device, const Compiler *compiler, const CompileRequest *request) {
  const uint64_t limits[] = {request->tune, request->workspace};
  const Tuner base = {run_rounds, hash_bytes(limits, sizeof limits, 0)};
  return (DeviceTuner){base, device, compiler, request->tune, request->workspace, request->callbacks};
}
