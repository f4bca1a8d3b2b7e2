// The search for the fastest way through a network's layers.
#ifndef KILN_BACKENDS_CUDA_COMPILE_SEARCH_H
#define KILN_BACKENDS_CUDA_COMPILE_SEARCH_H

#include <math.h>

#include "backends/cuda/compile/select.h"
#include "backends/cuda/compile/tactics/tactic.h"

// One kernel: a run of layers, and how to compute it. The cache stores these as they are.
typedef struct Choice {
  int32_t first_layer, layer_count;
  KernelCandidate candidate;
} Choice;
typedef LIST(Choice) ChoiceList;

// Appends choices that partition the layers, in order.
kiln_status search_choices(const SelectRequest *request, const LayerList *layers, ChoiceList *choices);
// The seed in the setting KILN_CUDA_SHUFFLE, or 0. With one, choices are made at random, to test every kernel.
// SEED,TACTIC takes that tactic wherever it applies.
uint64_t shuffle_seed(void);

// ---- What a tuner sees of a search

// A problem, which equal runs of layers share.
typedef struct SearchTask {
  Problem problem;
  uint64_t key;
  CandidateList candidates;
  double *seconds;  // by candidate: 0 until it is tried, and negative while it waits for its trial
  size_t best;
  double cost;  // of the best candidate, measured if any is
  bool measured, wanted;
} SearchTask;

static inline bool task_was_timed(const SearchTask *task, size_t index) {
  return task->seconds[index] > 0 && isfinite(task->seconds[index]);
}

typedef struct SearchEdge {
  int32_t first, end;
  SearchTask *task;
  double cost;
} SearchEdge;

typedef struct KernelSearch {
  const SelectRequest *request;
  const LayerList *layers;
  Arena arena;
  LIST(SearchTask *) tasks;
  LIST(SearchEdge) edges;       // ordered by their first layer
  double *from_start, *to_end;  // the shortest paths, by place
  const SearchEdge **onward;    // the first edge of the shortest path from each place
  double seconds_per_cycle;
} KernelSearch;

// Brings the costs and the paths up to date with the tasks' times. In the `final` search, a kernel that was never timed
// is taken only where there is no other.
void search_find_paths(KernelSearch *search, bool final);

#endif
