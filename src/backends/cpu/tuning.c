// Tuning. A variant's speed depends on where its weights come from, so candidates are timed in their places in runs of
// the whole network and not on their own.
#include "backends/cpu/tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/executor.h"
#include "backends/cpu/tactics/variants.h"
#include "base/callbacks.h"
#include "base/clock.h"

enum { CHOICES_VERSION = 2 };

// Winograd's weights are larger than the plain ones. They may grow by this share of all the weights, and this much
// more, which keeps a process that also maps the plan below three times its weights.
#define GROWTH_SHARE 0.85
#define GROWTH_BYTES 2e6

// The cost model's guess at how fast a core fetches weights, from the shared cache and from memory.
#define SHARED_CACHE_BYTES 8e6
#define NEAR_BYTES_PER_CYCLE 20.0
#define FAR_BYTES_PER_CYCLE 8.0

// A timing overrules the cost model only when it is this much better, since timings are noisy.
#define CONVINCING 0.97

typedef struct Effort {
  int rivals;      // how many of each layer's variants are timed
  double seconds;  // for each trial
} Effort;
static const Effort efforts[] = {[KILN_TUNE_NONE] = {0, 0}, [KILN_TUNE_QUICK] = {3, 0.02}, [KILN_TUNE_FULL] = {4, 0.5}};

// A convolution that has more than one variant.
typedef struct Candidate {
  int32_t node;
  double costs[VARIANT_COUNT];  // infinite for those that are ruled out
  double growth[VARIANT_COUNT];
} Candidate;
typedef LIST(Candidate) Candidates;

static kiln_status estimate(const Graph *graph, const CpuSettings *settings, Candidates *candidates) {
  const double speed =
      (double)cpu_weight_bytes(graph) > SHARED_CACHE_BYTES ? FAR_BYTES_PER_CYCLE : NEAR_BYTES_PER_CYCLE;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    Convolution shape;
    if (node->op != OP_CONV || node_elements(node) == 0 || !layer_convolution_of(node, &shape)) continue;
    Candidate candidate = {(int32_t)i};
    int count = 0;
    for (int v = 0; v < VARIANT_COUNT; v++) {
      candidate.costs[v] = INFINITY;
      if (!variant_fits(settings->kernels, &shape, v)) continue;
      const double bytes = (double)variant_weight_bytes(&shape, v);
      // Prefetching hides much of the shorter of the two behind the longer.
      candidate.costs[v] = hypot(variant_cycles(settings, &shape, v), bytes / speed);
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

// Sets `seconds` by node index.
static kiln_status time_trial(const Graph *graph, const CpuSettings *settings, double duration, double *seconds) {
  CpuProgram *program;
  TRY(cpu_program_create(graph, settings, 1, 0, &program));
  const Schedule *schedule = &program->schedules[0];
  double *times = HEAP_NEW(double, schedule->steps.count);
  CpuExecutor *executor = NULL;
  const kiln_status status = times ? cpu_executor_open(program, &executor) : error_status();
  if (status == KILN_OK) {
    for (size_t i = 0; i < schedule->steps.count; i++) times[i] = INFINITY;
    const double deadline = clock_seconds() + duration;
    do cpu_executor_time_steps(executor, schedule, NULL, 4, times);
    while (clock_seconds() < deadline);
    for (size_t i = 0; i < schedule->steps.count; i++) seconds[schedule->steps.items[i]->node->index] = times[i];
  }
  cpu_executor_close(executor);
  cpu_program_free(program);
  free(times);
  return status;
}

// Trial t gives every layer the variant that the cost model ranks t-th, if it has one that comes close.
static kiln_status run_trials(const CompileRequest *request, const CpuSettings *settings, Candidates *estimates,
                              Candidates *timed, uint8_t *variants, double *seconds) {
  const Effort *effort = &efforts[request->tune];
  CpuSettings unchained = *settings;
  unchained.chaining = CHAIN_NEVER;
  for (int trial = 0; trial < effort->rivals; trial++) {
    TRY(report_progress(request->callbacks, "tuning", trial, effort->rivals));
    for (Candidate *c = estimates->items; c < estimates->items + estimates->count; c++) {
      variants[c->node] = (uint8_t)cheapest(c, 0);
      c->costs[variants[c->node]] = INFINITY;
    }
    TRY(time_trial(request->graph, &unchained, effort->seconds, seconds));
    for (Candidate *c = timed->items; c < timed->items + timed->count; c++) {
      double *cost = &c->costs[variants[c->node]];
      *cost = fmin(*cost, seconds[c->node] * 1e9 * (trial == 0 ? CONVINCING : 1));
    }
  }
  return report_progress(request->callbacks, "tuning", effort->rivals, effort->rivals);
}

// Replaces the estimates with timings, in nanoseconds.
static kiln_status measure(const CompileRequest *request, const CpuSettings *settings, Candidates *candidates,
                           uint8_t *variants) {
  Candidates estimates = {HEAP_NEW(Candidate, candidates->count), candidates->count};
  double *seconds = HEAP_NEW(double, request->graph->nodes.count);
  kiln_status status = estimates.items && seconds ? KILN_OK : error_status();
  if (status == KILN_OK) {
    memcpy(estimates.items, candidates->items, candidates->count * sizeof(Candidate));
    // The direct variant stays as a dear way out when it is not timed, since it alone needs no more memory.
    for (Candidate *c = candidates->items; c < candidates->items + candidates->count; c++)
      for (int v = 0; v < VARIANT_COUNT; v++) c->costs[v] = v == VARIANT_DIRECT ? c->costs[v] * 100 : INFINITY;
    status = run_trials(request, settings, &estimates, candidates, variants, seconds);
  }
  free(estimates.items);
  free(seconds);
  return status;
}

kiln_status cpu_make_choices(const CompileRequest *request, const CpuSettings *settings, uint8_t *variants) {
  Candidates candidates = {0};
  kiln_status status = estimate(request->graph, settings, &candidates);
  if (status == KILN_OK && candidates.count && efforts[request->tune].rivals)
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
