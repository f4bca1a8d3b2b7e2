// Tuning. A variant's speed depends on where its weights come from, so candidates are timed in their places in runs of
// the whole network and not on their own.
#include "backends/cpu/select/tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/select/select.h"
#include "backends/cpu/select/tactics/variants.h"
#include "base/callbacks.h"
#include "base/clock.h"

enum { CHOICES_VERSION = 3 };

// Winograd's and Strassen's weights are larger than the plain ones. They may grow by this share of all the weights, and
// this much more, which keeps a process that also holds the plan below three times its weights.
#define GROWTH_SHARE 0.75
#define GROWTH_BYTES 2e6

// A timing overrules the cost model only when it is this much better, since timings are noisy.
#define CONVINCING 0.96

enum { MAX_TRIALS = 4, RUNS_PER_TURN = 2 };
typedef struct Effort {
  int trials;      // how many of each layer's variants are timed,
  double reach;    // if the cost model puts them within this factor of the best
  int turns;       // at least
  double seconds;  // at least
} Effort;
static const Effort efforts[] = {
    [KILN_TUNE_NONE] = {0}, [KILN_TUNE_QUICK] = {2, 1.3, 3, 0.05}, [KILN_TUNE_FULL] = {MAX_TRIALS, 2.5, 8, 2}};

// A convolution that has more than one variant.
typedef struct Candidate {
  int32_t node;
  double costs[VARIANT_COUNT];  // infinite for those that are ruled out
  double growth[VARIANT_COUNT];
} Candidate;
typedef LIST(Candidate) Candidates;

static kiln_status estimate(const Graph *graph, const CpuSettings *settings, Candidates *candidates) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    Convolution shape;
    if (node->op != OP_CONV || node_elements(node) == 0 || !layer_convolution_of(node, &shape)) continue;
    Candidate candidate = {(int32_t)i};
    int count = 0;
    for (int v = 0; v < VARIANT_COUNT; v++) {
      candidate.costs[v] = INFINITY;
      if (!variant_competes(settings, v) || !variant_fits(settings->kernels, &shape, v)) continue;
      const double bytes = (double)variant_weight_bytes(&shape, v);
      candidate.costs[v] = cycles_with_weights(settings, variant_cycles(settings, &shape, v), bytes);
      candidate.growth[v] = bytes - (double)variant_weight_bytes(&shape, VARIANT_DIRECT);
      count++;
    }
    if (count > 1) TRY(LIST_PUSH(candidates, candidate));
  }
  return KILN_OK;
}

static int cheapest(const Candidate *candidate, double price) {
  int best = VARIANT_DIRECT;
  for (int v = 1; v < VARIANT_COUNT; v++)
    if (candidate->costs[v] + price * candidate->growth[v] < candidate->costs[best] + price * candidate->growth[best])
      best = v;
  return best;
}

// Puts a price on memory, and raises it until the cheapest variants fit.
static void choose(const Graph *graph, const Candidates *candidates, uint8_t *variants) {
  const double room = (double)cpu_weight_bytes(graph) * GROWTH_SHARE + GROWTH_BYTES;
  double price = 0, growth;
  do {
    growth = 0;
    for (const Candidate *c = candidates->items; c < candidates->items + candidates->count; c++) {
      variants[c->node] = (uint8_t)cheapest(c, price);
      growth += c->growth[variants[c->node]];
    }
    price = price == 0 ? 1e-3 : price * 1.1;
  } while (growth > room);
}

// The whole network with one choice of variants.
typedef struct Trial {
  CpuProgram *program;
  CpuExecutor *executor;
  double *seconds;  // by step
} Trial;

// The variant that the cost model ranks so, or its best if that one is out of reach.
static int ranked(Candidate candidate, int rank, double reach) {
  const int best = cheapest(&candidate, 0);
  const double most = candidate.costs[best] * reach;
  for (; rank > 0; rank--) candidate.costs[cheapest(&candidate, 0)] = INFINITY;
  return candidate.costs[cheapest(&candidate, 0)] <= most ? cheapest(&candidate, 0) : best;
}

// Unchained, so that each layer has a time of its own.
static kiln_status open_trial(const Graph *graph, CpuSettings settings, Trial *trial) {
  settings.chaining = CHAIN_NEVER;
  TRY(cpu_program_create(graph, &settings, 1, 0, &trial->program));
  const size_t steps = trial->program->schedules[0].steps.count;
  trial->seconds = HEAP_NEW(double, steps);
  if (!trial->seconds) return error_status();
  for (size_t i = 0; i < steps; i++) trial->seconds[i] = INFINITY;
  return cpu_executor_open(trial->program, &trial->executor);
}

// The trials take turns, so that a change in the machine's speed falls on all alike.
static kiln_status run_trials(const CompileRequest *request, const Trial *trials) {
  const Effort *effort = &efforts[request->tune];
  const double deadline = clock_seconds() + effort->seconds;
  for (int turn = 0; turn < effort->turns || clock_seconds() < deadline; turn++) {
    TRY(report_progress(request->callbacks, "tuning", min64(turn, effort->turns - 1), effort->turns));
    for (const Trial *trial = trials; trial < trials + effort->trials; trial++)
      cpu_executor_time_steps(trial->executor, trial->program->schedules, NULL, RUNS_PER_TURN, trial->seconds);
  }
  return report_progress(request->callbacks, "tuning", effort->turns, effort->turns);
}

// Every trial has the same steps. The first trial's time turns the others' into the cost model's units.
static void correct_costs(const Trial *trials, int count, Candidate *candidate) {
  size_t step = 0;
  while (trials[0].program->schedules[0].steps.items[step]->node->index != candidate->node) step++;
  const int first = trials[0].program->settings.variants[candidate->node];
  for (const Trial *trial = trials + 1; trial < trials + count; trial++) {
    const int variant = trial->program->settings.variants[candidate->node];
    if (variant != first && trials[0].seconds[step] > 0)
      candidate->costs[variant] = candidate->costs[first] * trial->seconds[step] / trials[0].seconds[step] / CONVINCING;
  }
}

static kiln_status measure(const CompileRequest *request, const CpuSettings *settings, const Candidates *candidates,
                           uint8_t *variants) {
  const Effort *effort = &efforts[request->tune];
  Trial trials[MAX_TRIALS] = {{0}};
  kiln_status status = KILN_OK;
  for (int t = 0; t < effort->trials && status == KILN_OK; t++) {
    for (const Candidate *c = candidates->items; c < candidates->items + candidates->count; c++)
      variants[c->node] = (uint8_t)ranked(*c, t, effort->reach);
    status = open_trial(request->graph, *settings, &trials[t]);
  }
  if (status == KILN_OK) status = run_trials(request, trials);
  for (size_t i = 0; status == KILN_OK && i < candidates->count; i++)
    correct_costs(trials, effort->trials, &candidates->items[i]);
  for (int t = 0; t < effort->trials; t++) {
    cpu_executor_close(trials[t].executor);
    cpu_program_free(trials[t].program);
    free(trials[t].seconds);
  }
  return status;
}

kiln_status cpu_make_choices(const CompileRequest *request, const CpuSettings *settings, uint8_t *variants) {
  Candidates candidates = {0};
  kiln_status status = estimate(request->graph, settings, &candidates);
  if (status == KILN_OK && candidates.count && efforts[request->tune].trials)
    status = measure(request, settings, &candidates, variants);
  if (status == KILN_OK && candidates.count) choose(request->graph, &candidates, variants);
  free(candidates.items);
  return status;
}

// ---- The plan's section: a version, the kind of core, the kernels' name, and a byte for each node.

kiln_status cpu_save_choices(const CpuProgram *program, Writer *saved) {
  const char *name = program->settings.kernels->name;
  write_u32(saved, CHOICES_VERSION);
  write_u32(saved, program->settings.separate_adders);
  write_u32(saved, (uint32_t)strlen(name));
  write_string(saved, name);
  write_bytes(saved, program->settings.variants, program->graph->nodes.count);
  return writer_status(saved);
}

bool cpu_restore_choices(const CompileRequest *request, const CpuSettings *settings, uint8_t *variants) {
  Reader reader = {request->saved};
  const size_t count = request->graph->nodes.count;
  if (read_u32(&reader) != CHOICES_VERSION || read_u32(&reader) != settings->separate_adders) return false;
  const Span name = read_span(&reader, read_u32(&reader));
  if (reader.failed || !span_equals(name, settings->kernels->name) || reader.rest.size != count) return false;
  for (size_t i = 0; i < count; i++)
    if (reader.rest.data[i] >= VARIANT_COUNT) return false;
  memcpy(variants, reader.rest.data, count);
  return true;
}
