// Every run of layers that one kernel could compute is an edge between two places in the list of layers, and the
// fastest engine is the shortest path. Edges start with estimates. Each round times a few candidates of the edges on or
// near the best path, and what it learns corrects the estimates of the candidates that are like them.
#include "backends/cuda/tuner/search.h"

#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/library.h"
#include "backends/cuda/tuner/trial.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "base/random.h"

enum { CANDIDATES_PER_TACTIC = 200, MOST_ROUNDS = 4 };
#define SECONDS_PER_CYCLE (1 / 1.75e9)  // a first guess, which the first round corrects

// An edge is tried when the best path through it is longer than the very best by at most `slack` times its own time.
typedef struct Round {
  int trials;
  double slack;
} Round;

static const Round rounds[][MOST_ROUNDS] = {
    [KILN_TUNE_NONE] = {{0}},
    [KILN_TUNE_QUICK] = {{2, 0.15}, {2, 0.03}},
    [KILN_TUNE_FULL] = {{2, 0.6}, {3, 0.2}, {4, 0.08}, {3, 0.01}},
};

// A problem, which equal runs of layers share.
typedef struct Task {
  Problem problem;
  uint64_t key;
  CandidateList candidates;
  double *seconds;  // by candidate: 0 until it is tried, and negative while it waits for its trial
  size_t best;
  double cost;  // of the best candidate, measured if any is
  bool measured, wanted;
} Task;

typedef struct Edge {
  int32_t first, end;
  Task *task;
  double cost;
} Edge;

typedef struct Search {
  const Tuning *tuning;
  const LayerList *layers;
  Arena arena;
  LIST(Task *) tasks;
  LIST(Edge) edges;             // ordered by their first layer
  double *from_start, *to_end;  // the shortest paths, by place
  const Edge **onward;          // the first edge of the shortest path from each place
  double seconds_per_cycle;
} Search;

uint64_t shuffle_seed(void) {
  const char *setting = cuda_setting("KILN_CUDA_SHUFFLE");
  return setting ? strtoull(setting, NULL, 10) : 0;
}

static bool is_favoured(const Candidate *candidate) {
  const char *setting = cuda_setting("KILN_CUDA_SHUFFLE"), *comma = strchr(setting, ',');
  return comma && strcmp(comma + 1, tactic_name((size_t)candidate->tactic)) == 0;
}

// Layers that differ only in such numbers as their int8 scales are equally fast.
static uint64_t hash_without_floats(const char *source, uint64_t hash) {
  const size_t length = strlen(float_text(0).text);
  for (const char *next; (next = strstr(source, FLOAT_TEXT_START)); source = next + length)
    hash = hash_bytes(source, (size_t)(next - source), hash);
  return hash_bytes(source, strlen(source), hash);
}

kiln_status layer_key(const Network *network, const Layer *layer, uint64_t *key) {
  Kernel kernel = {0};
  emit(&kernel, "%d %d %d %d\n", layer->kind, layer->reduction, layer->in_halves, layer->in_bytes);
  for (const Term *term = layer->terms; term < layer->terms + layer->term_count; term++)
    emit(&kernel, "%d %d\n", term->window.after[0], term->window.after[1]);
  for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++)
    for (int i = 0; i < part->operand_count; i++) emit(&kernel, "%d\n", part->operands[i].kind);
  emit_layer(&kernel, network, layer, "Layer", NULL);
  const kiln_status status = kernel_finish(&kernel);
  *key = network->target->kind ^ generator_version();
  if (status == KILN_OK) *key = hash_without_floats(writer_text(&kernel.source), *key);
  kernel_free(&kernel);
  return status;
}

typedef struct Wiring {
  Table numbers;  // of tensors, from 1 in the order of their first mention
  uintptr_t count;
  uint64_t key;
} Wiring;

static kiln_status mention(Wiring *wiring, const Node *node) {
  uintptr_t number = (uintptr_t)table_find(&wiring->numbers, &node->index, sizeof node->index);
  if (!number) TRY(table_store(&wiring->numbers, &node->index, sizeof node->index, (void *)(number = ++wiring->count)));
  wiring->key = hash_bytes(&number, sizeof number, wiring->key);
  return KILN_OK;
}

static kiln_status mention_tensors(Wiring *wiring, const Layer *layer) {
  for (int i = 0; i < layer->term_count; i++) TRY(mention(wiring, layer->terms[i].input));
  for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (int i = 0; i < part->operand_count; i++)
      if (part->operands[i].kind != OPERAND_SCALAR) TRY(mention(wiring, part->operands[i].source));
    for (int i = 0; i < part->value_count; i++) TRY(mention(wiring, part->values[i]));
  }
  return KILN_OK;
}

kiln_status add_wiring_to_key(const Layer *layers, size_t count, uint64_t *key) {
  Wiring wiring = {.key = *key};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < count && status == KILN_OK; i++) status = mention_tensors(&wiring, &layers[i]);
  table_free(&wiring.numbers);
  *key = wiring.key;
  return status;
}

// ---- The edges

static kiln_status add_edge(Search *search, Table *tasks, const uint64_t *layer_keys, int32_t first, int32_t count) {
  const Problem problem = {search->tuning->network, &search->layers->items[first], count};
  if (!problem_can_fuse(&problem)) return KILN_OK;
  uint64_t key = hash_bytes(layer_keys + first, (size_t)count * sizeof key, problem_exposed_value(&problem) != NULL);
  TRY(add_wiring_to_key(problem.layers, (size_t)count, &key));
  Task *task = table_find(tasks, &key, sizeof key);
  if (!task) {
    if (!(task = ARENA_NEW(&search->arena, Task, 1))) return error_status();
    *task = (Task){problem, key};
    TRY(LIST_PUSH(&search->tasks, task));
    TRY(table_store(tasks, &key, sizeof key, task));
  }
  return LIST_PUSH(&search->edges, (Edge){first, first + count, task});
}

static kiln_status list_task_candidates(void *user, size_t index) {
  Task *task = ((Search *)user)->tasks.items[index];
  TRY(list_candidates(&task->problem, CANDIDATES_PER_TACTIC, &task->candidates));
  task->seconds = HEAP_NEW(double, task->candidates.count);
  return task->seconds ? KILN_OK : error_status();
}

static kiln_status list_edges(Search *search, Table *tasks) {
  const int32_t count = (int32_t)search->layers->count;
  uint64_t *keys = ARENA_NEW(&search->arena, uint64_t, count);
  search->from_start = ARENA_NEW(&search->arena, double, count + 1);
  search->to_end = ARENA_NEW(&search->arena, double, count + 1);
  search->onward = ARENA_NEW(&search->arena, const Edge *, count + 1);
  if (!keys || !search->from_start || !search->to_end || !search->onward) return error_status();
  for (int32_t i = 0; i < count; i++) TRY(layer_key(search->tuning->network, &search->layers->items[i], &keys[i]));
  for (int32_t first = 0; first < count; first++)
    for (int32_t length = 1; length <= MAX_FUSED_LAYERS && first + length <= count; length++)
      TRY(add_edge(search, tasks, keys, first, length));
  return run_in_parallel(
      &(ParallelWork){list_task_candidates, search, search->tasks.count, search->tuning->callbacks, "estimating"});
}

// ---- The shortest path

static bool was_timed(const Task *task, size_t index) {
  return task->seconds[index] > 0 && isfinite(task->seconds[index]);
}

static void settle_costs(Search *search) {
  double log_sum = log(SECONDS_PER_CYCLE) / 100, weight = 1.0 / 100;
  for (size_t t = 0; t < search->tasks.count; t++) {
    Task *task = search->tasks.items[t];
    task->measured = false;
    for (size_t i = 0; i < task->candidates.count; i++) task->measured |= was_timed(task, i);
    task->cost = INFINITY;
    for (size_t i = 0; i < task->candidates.count; i++) {
      if (task->measured ? !was_timed(task, i) : task->seconds[i] != 0) continue;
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

// In the end a kernel that was never timed is taken only where there is no other.
static void find_paths(Search *search, bool final) {
  const size_t count = search->layers->count;
  settle_costs(search);
  for (size_t i = 0; i <= count; i++) {
    search->from_start[i] = i == 0 ? 0 : INFINITY;
    search->to_end[i] = i == count ? 0 : INFINITY;
    search->onward[i] = NULL;
  }
  for (Edge *edge = search->edges.items; edge < search->edges.items + search->edges.count; edge++) {
    const Task *task = edge->task;
    edge->cost = task->measured ? task->cost : task->cost * search->seconds_per_cycle * (final ? 100 : 1);
    search->from_start[edge->end] = fmin(search->from_start[edge->end], search->from_start[edge->first] + edge->cost);
  }
  for (size_t i = search->edges.count; i-- > 0;) {
    const Edge *edge = &search->edges.items[i];
    if (edge->cost + search->to_end[edge->end] >= search->to_end[edge->first]) continue;
    search->to_end[edge->first] = edge->cost + search->to_end[edge->end];
    search->onward[edge->first] = edge;
  }
}

// ---- Rounds of trials

// 1 for equal candidates, falling with each setting that differs, and 0 across tactics.
static double likeness(const Candidate *a, const Candidate *b) {
  double distance = 0;
  for (int i = 0; i < SETTING_COUNT; i++)
    distance += fabs(log((a->settings.fields[i] + 1.0) / (b->settings.fields[i] + 1.0)));
  return a->tactic == b->tactic ? exp(-distance) : 0;
}

// The estimate, corrected by the trials of similar candidates, and lowered for a candidate that is like none of them.
static double promise(const Task *task, size_t index, double seconds_per_cycle) {
  const Candidate *candidate = &task->candidates.items[index];
  double log_sum = 0.003 * log(seconds_per_cycle), weight = 0.003, nearest = 0;
  for (size_t i = 0; i < task->candidates.count; i++) {
    if (task->seconds[i] == 0) continue;
    const double alike = likeness(candidate, &task->candidates.items[i]);
    nearest = fmax(nearest, alike);
    if (!was_timed(task, i)) continue;
    log_sum += alike * alike * log(task->seconds[i] / task->candidates.items[i].cycles);
    weight += alike * alike;
  }
  return candidate->cycles * exp(log_sum / weight) * (nearest == 0 ? 0.75 : 0.85 + 0.25 * nearest);
}

typedef struct Pending {
  LIST(Trial) trials;
  LIST(double *) results;
} Pending;

// Takes the task's most promising candidate. Its time comes from the store, or else it is listed for a trial.
static kiln_status pick_candidate(const Search *search, Task *task, Pending *pending) {
  size_t pick = SIZE_MAX;
  double least = task->measured ? task->cost * 1.05 : INFINITY;
  for (size_t i = 0; i < task->candidates.count; i++) {
    const double seconds = task->seconds[i] == 0 ? promise(task, i, search->seconds_per_cycle) : INFINITY;
    if (seconds >= least) continue;
    least = seconds;
    pick = i;
  }
  if (pick == SIZE_MAX) return KILN_OK;
  const Candidate *candidate = &task->candidates.items[pick];
  task->seconds[pick] = -1;
  TRY(LIST_PUSH(&pending->trials,
                (Trial){task->problem, *candidate, hash_bytes(candidate, offsetof(Candidate, cycles), task->key)}));
  return LIST_PUSH(&pending->results, &task->seconds[pick]);
}

// Fills in the results that the store has, and drops those trials.
static void recall(const Search *search, Pending *pending) {
  size_t kept = 0;
  for (size_t i = 0; i < pending->trials.count; i++) {
    Span value;
    if (store_find(search->tuning->store, pending->trials.items[i].key, &value) && value.size == sizeof(double)) {
      memcpy(pending->results.items[i], value.data, sizeof(double));
    } else {
      pending->trials.items[kept] = pending->trials.items[i];
      pending->results.items[kept++] = pending->results.items[i];
    }
  }
  pending->trials.count = pending->results.count = kept;
}

static kiln_status run_round(Search *search, const Round *round, Pending *pending) {
  const uint64_t workspace = search->tuning->workspace;
  find_paths(search, false);
  for (const Edge *edge = search->edges.items; edge < search->edges.items + search->edges.count; edge++) {
    const double detour = search->from_start[edge->first] + edge->cost + search->to_end[edge->end] - search->to_end[0];
    edge->task->wanted |= isfinite(edge->cost) && detour <= round->slack * edge->cost;
  }
  pending->trials.count = pending->results.count = 0;
  for (size_t t = 0; t < search->tasks.count; t++) {
    Task *task = search->tasks.items[t];
    if (task->wanted && (!workspace || trial_bytes(&task->problem) <= workspace))
      for (int i = 0; i < round->trials; i++) TRY(pick_candidate(search, task, pending));
    task->wanted = false;
  }
  recall(search, pending);
  TRY(run_trials(search->tuning, pending->trials.items, pending->trials.count));
  for (size_t i = 0; i < pending->trials.count; i++)
    *pending->results.items[i] = fmax(pending->trials.items[i].seconds, 1e-9);
  return KILN_OK;
}

// Gives one candidate of each task a made-up time. Tactics have equal chances, however many candidates they propose.
// A favoured one takes as many layers at once as it can.
static void shuffle(Search *search, uint64_t seed) {
  Random random = {seed};
  for (size_t t = 0; t < search->tasks.count; t++) {
    Task *task = search->tasks.items[t];
    const Candidate *candidates = task->candidates.items;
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

static kiln_status search_path(Search *search, Table *tasks, Pending *pending, ChoiceList *choices) {
  TRY(list_edges(search, tasks));
  const Round *plan = rounds[search->tuning->effort];
  if (shuffle_seed()) shuffle(search, shuffle_seed());
  for (int i = 0; i < MOST_ROUNDS && plan[i].trials && !shuffle_seed(); i++) TRY(run_round(search, &plan[i], pending));
  find_paths(search, true);
  if (!isfinite(search->to_end[0]))
    return fail(KILN_ERROR_DEVICE, "no kernel for one of the layers works on this device");
  for (const Edge *edge = search->onward[0]; edge; edge = search->onward[edge->end])
    TRY(LIST_PUSH(choices,
                  (Choice){edge->first, edge->end - edge->first, edge->task->candidates.items[edge->task->best]}));
  return KILN_OK;
}

kiln_status search_choices(const Tuning *tuning, const LayerList *layers, ChoiceList *choices) {
  Search search = {tuning, layers};
  Table tasks = {0};
  Pending pending = {0};
  const kiln_status status = search_path(&search, &tasks, &pending, choices);
  for (size_t i = 0; i < search.tasks.count; i++) {
    free(search.tasks.items[i]->candidates.items);
    free(search.tasks.items[i]->seconds);
  }
  free(search.tasks.items);
  free(search.edges.items);
  free(pending.trials.items);
  free(pending.results.items);
  table_free(&tasks);
  arena_free(&search.arena);
  return status;
}
