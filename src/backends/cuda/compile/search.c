// Every run of layers that one kernel could compute is an edge between two places in the list of layers, and the
// fastest engine is the shortest path. Edges start with the cost model's estimates, which a tuner may replace by times.
#include "backends/cuda/compile/search.h"

#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/layer_keys.h"
#include "base/hash.h"
#include "base/library.h"
#include "base/parallel.h"
#include "base/random.h"

enum { CANDIDATES_PER_TACTIC = 200 };
#define SECONDS_PER_CYCLE (1 / 1.75e9)  // a first guess, which the first round corrects

uint64_t shuffle_seed(void) {
  const char *setting = environment_setting("KILN_CUDA_SHUFFLE");
  return setting ? strtoull(setting, NULL, 10) : 0;
}

static bool is_favoured(const KernelCandidate *candidate) {
  const char *setting = environment_setting("KILN_CUDA_SHUFFLE"), *comma = strchr(setting, ',');
  return comma && strcmp(comma + 1, tactic_name((size_t)candidate->tactic)) == 0;
}

// ---- The edges

static kiln_status add_edge(KernelSearch *search, Table *tasks, const uint64_t *layer_keys, int32_t first,
                            int32_t count) {
  const Problem problem = {search->request->network, &search->layers->items[first], count};
  if (!problem_can_fuse(&problem)) return KILN_OK;
  uint64_t key = hash_bytes(layer_keys + first, (size_t)count * sizeof key, problem_exposed_value(&problem) != NULL);
  TRY(add_wiring_to_key(problem.layers, (size_t)count, &key));
  SearchTask *task = table_find(tasks, &key, sizeof key);
  if (!task) {
    if (!(task = ARENA_NEW(&search->arena, SearchTask, 1))) return error_status();
    *task = (SearchTask){problem, key};
    TRY(LIST_PUSH(&search->tasks, task));
    TRY(table_store(tasks, &key, sizeof key, task));
  }
  return LIST_PUSH(&search->edges, (SearchEdge){first, first + count, task});
}

static kiln_status list_task_candidates(void *user, size_t index) {
  SearchTask *task = ((KernelSearch *)user)->tasks.items[index];
  TRY(list_candidates(&task->problem, CANDIDATES_PER_TACTIC, &task->candidates));
  task->seconds = HEAP_NEW(double, task->candidates.count);
  return task->seconds ? KILN_OK : error_status();
}

static kiln_status list_edges(KernelSearch *search, Table *tasks) {
  const int32_t count = (int32_t)search->layers->count;
  uint64_t *keys = ARENA_NEW(&search->arena, uint64_t, count);
  search->from_start = ARENA_NEW(&search->arena, double, count + 1);
  search->to_end = ARENA_NEW(&search->arena, double, count + 1);
  search->onward = ARENA_NEW(&search->arena, const SearchEdge *, count + 1);
  if (!keys || !search->from_start || !search->to_end || !search->onward) return error_status();
  for (int32_t i = 0; i < count; i++) TRY(layer_key(search->request->network, &search->layers->items[i], &keys[i]));
  for (int32_t first = 0; first < count; first++)
    for (int32_t length = 1; length <= MAX_FUSED_LAYERS && first + length <= count; length++)
      TRY(add_edge(search, tasks, keys, first, length));
  return run_in_parallel(
      &(ParallelWork){list_task_candidates, search, search->tasks.count, search->request->callbacks, "estimating"});
}

// ---- The shortest path

static void settle_costs(KernelSearch *search) {
  double log_sum = log(SECONDS_PER_CYCLE) / 100, weight = 1.0 / 100;
  for (size_t t = 0; t < search->tasks.count; t++) {
    SearchTask *task = search->tasks.items[t];
    task->measured = false;
    for (size_t i = 0; i < task->candidates.count; i++) task->measured |= task_was_timed(task, i);
    task->cost = INFINITY;
    for (size_t i = 0; i < task->candidates.count; i++) {
      if (task->measured ? !task_was_timed(task, i) : task->seconds[i] != 0) continue;
      const double cost = task->measured ? task->seconds[i] : task->candidates.items[i].cycles;
      if (cost >= task->cost) continue;
      task->cost = cost;
      task->best = i;
    }
    if (task->measured) log_sum += log(task->cost / task->candidates.items[task->best].cycles);
    weight += task->measured;
  }
  search->seconds_per_cycle = exp(log_sum / weight);
}

void search_find_paths(KernelSearch *search, bool final) {
  const size_t count = search->layers->count;
  settle_costs(search);
  for (size_t i = 0; i <= count; i++) {
    search->from_start[i] = i == 0 ? 0 : INFINITY;
    search->to_end[i] = i == count ? 0 : INFINITY;
    search->onward[i] = NULL;
  }
  for (SearchEdge *edge = search->edges.items; edge < search->edges.items + search->edges.count; edge++) {
    const SearchTask *task = edge->task;
    edge->cost = task->measured ? task->cost : task->cost * search->seconds_per_cycle * (final ? 100 : 1);
    search->from_start[edge->end] = fmin(search->from_start[edge->end], search->from_start[edge->first] + edge->cost);
  }
  for (size_t i = search->edges.count; i-- > 0;) {
    const SearchEdge *edge = &search->edges.items[i];
    if (edge->cost + search->to_end[edge->end] >= search->to_end[edge->first]) continue;
    search->to_end[edge->first] = edge->cost + search->to_end[edge->end];
    search->onward[edge->first] = edge;
  }
}

// Gives one candidate of each task a made-up time. Tactics have equal chances, however many candidates they propose.
// A favoured one takes as many layers at once as it can.
static void shuffle(KernelSearch *search, uint64_t seed) {
  Random random = {seed};
  for (size_t t = 0; t < search->tasks.count; t++) {
    SearchTask *task = search->tasks.items[t];
    const KernelCandidate *candidates = task->candidates.items;
    size_t pick = 0, tactics = 0;
    bool favoured = false;
    for (size_t first = 0, end = 0; first < task->candidates.count && !favoured; first = end) {
      while (end < task->candidates.count && candidates[end].tactic == candidates[first].tactic) end++;
      favoured = is_favoured(&candidates[first]);
      if (random_bits(&random) % ++tactics == 0 || favoured)
        pick = (size_t)random_between(&random, (int64_t)first, (int64_t)end - 1);
    }
    if (tactics)
      task->seconds[pick] = random_uniform(&random, 0.5f, 1) * (favoured ? 0.1f : (float)task->problem.layer_count);
  }
}

static kiln_status search_path(KernelSearch *search, Table *tasks, ChoiceList *choices) {
  const Tuner *tuner = search->request->tuner;
  TRY(list_edges(search, tasks));
  if (shuffle_seed())
    shuffle(search, shuffle_seed());
  else if (tuner)
    TRY(tuner->measure(tuner, search));
  search_find_paths(search, true);
  if (!isfinite(search->to_end[0]))
    return fail(KILN_ERROR_DEVICE, "no kernel for one of the layers works on this device");
  for (const SearchEdge *edge = search->onward[0]; edge; edge = search->onward[edge->end])
    TRY(LIST_PUSH(choices,
                  (Choice){edge->first, edge->end - edge->first, edge->task->candidates.items[edge->task->best]}));
  return KILN_OK;
}

kiln_status search_choices(const SelectRequest *request, const LayerList *layers, ChoiceList *choices) {
  KernelSearch search = {request, layers};
  Table tasks = {0};
  const kiln_status status = search_path(&search, &tasks, choices);
  for (size_t i = 0; i < search.tasks.count; i++) {
    free(search.tasks.items[i]->candidates.items);
    free(search.tasks.items[i]->seconds);
  }
  free(search.tasks.items);
  free(search.edges.items);
  table_free(&tasks);
  arena_free(&search.arena);
  return status;
}
