// Times an engine: back to back on the device, call by call from the host, and step by step.
#include <kiln/unstable/bench.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/options.h"
#include "builder/build.h"
#include "builder/sizes.h"
#include "engine/context.h"
#include "graph/bind.h"
#include "graph/convolution.h"
#include "plan/ports.h"

enum { ROUNDS = 9, FEWEST_ROUNDS = 3, FEWEST_CALLS = 5, MOST_CALLS = 20000, MOST_REPEATS = 100000 };
#define COMPUTE_SHARE 0.6     // of the time; latency gets the rest
#define REFERENCE_BUDGET 1e9  // as graph_cost counts: about a second

typedef struct Result {
  kiln_bench_result shown;
  Arena arena;
} Result;

typedef struct Bench {
  kiln_bench_options options;
  kiln_engine *engine;
  Graph *graph;  // the plan's, at the sizes that are timed
  kiln_context *context;
  int32_t samples;
  kiln_buffer *inputs, *outputs;
  RunRequest request;  // as many of the samples as the program takes at once
  Result *result;
  Arena arena;
} Bench;

static int compare_doubles(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double quantile(double *values, size_t count, double share) {
  qsort(values, count, sizeof *values, compare_doubles);
  return values[(size_t)ceil(share * (double)count) - 1];
}

static Binding *bind_all(const kiln_buffer *buffers, size_t count, Arena *arena) {
  Binding *bindings = buffers ? ARENA_NEW(arena, Binding, count) : NULL;
  for (size_t i = 0; bindings && i < count; i++) bindings[i] = (Binding){buffers[i].data, KILN_HOST};
  return bindings;
}

static kiln_status choose_batch(Bench *bench) {
  const Graph *graph = bench->graph;
  const int32_t asked = bench->options.batch;
  const bool is_free = graph_has_free_batch(graph);
  // Any other free size of a first axis, such as the height of a lone image, counts no samples.
  const Graph *own = bench->engine->plan.graph;
  const int64_t batch = is_free ? max64(asked, 1) : graph_fixed_batch(graph_samples_symbol(own) ? graph : own);
  if (asked && asked != batch)
    return fail(KILN_ERROR_SHAPE,
                "the batch is fixed at %lld, so %d cannot be timed; --shape builds the model for another",
                (long long)batch, asked);
  bench->samples = is_free ? (int32_t)batch : 1;
  bench->result->shown.batch = (int32_t)batch;
  return KILN_OK;
}

static kiln_status choose_sizes(Bench *bench) {
  const Plan *plan = &bench->engine->plan;
  SymbolValues sizes;
  TRY(sizes_given_or_typical(plan, bench->options.sizes, &sizes));
  if (bench->options.batch && graph_samples_symbol(plan->graph))
    sizes.of[graph_samples_symbol(plan->graph)] = bench->options.batch;
  if (!(bench->graph = graph_bind_symbols(plan->graph, &sizes, 0))) return error_status();
  if (!graph_has_free_sizes(plan->graph)) return KILN_OK;
  bench->result->shown.sizes = sizes_spell(plan->graph, &sizes, &bench->result->arena);
  return bench->result->shown.sizes ? KILN_OK : error_status();
}

static kiln_status prepare(Bench *bench) {
  const Plan *plan = &bench->engine->plan;
  TRY(choose_sizes(bench));
  TRY(choose_batch(bench));
  const Graph *graph = bench->graph;
  bench->inputs = ports_allocate(&graph->inputs, bench->samples, &bench->arena);
  bench->outputs = ports_allocate(&graph->outputs, bench->samples, &bench->arena);
  if (!bench->inputs || !bench->outputs) return error_status();
  TRY(kiln_internal_create_test_context(bench->engine, &bench->context));
  bench->context->is_unsplit = false;
  TRY(kiln_context_prepare(bench->context, bench->inputs, bench->engine->input_count));
  bench->request = (RunRequest){(int32_t)min64(bench->samples, bench->context->runner.current->program->max_samples),
                                bind_all(bench->inputs, graph->inputs.count, &bench->arena),
                                bind_all(bench->outputs, graph->outputs.count, &bench->arena)};
  if (!bench->request.inputs || !bench->request.outputs) return error_status();
  self_test_fill(&plan->self_test, graph, 0, bench->inputs);
  return KILN_OK;
}

// The median of a few rounds, each long enough for the clock.
static kiln_status time_request(const Bench *bench, const RunRequest *request, double *seconds) {
  const Backend *backend = bench->engine->device.backend;
  const double budget = bench->options.seconds * COMPUTE_SHARE, start = clock_seconds();
  double rounds[ROUNDS], taken;
  int32_t repeats = 1;
  for (;; repeats *= 4) {
    TRY(backend->time(bench->context->runner.executor, request, repeats, &taken));
    if (taken * 4 * ROUNDS >= budget || repeats >= MOST_REPEATS) break;
  }
  repeats = (int32_t)fmax(1, fmin(MOST_REPEATS, repeats * budget / (ROUNDS + 1) / fmax(taken, 1e-9)));
  size_t count = 0;
  while (count < ROUNDS && (count < FEWEST_ROUNDS || clock_seconds() - start < 2 * budget)) {
    TRY(report_progress(bench->options.callbacks, "bench", (int64_t)count, ROUNDS));
    TRY(backend->time(bench->context->runner.executor, request, repeats, &taken));
    rounds[count++] = taken / repeats;
  }
  *seconds = quantile(rounds, count, 0.5);
  return report_progress(bench->options.callbacks, "bench", ROUNDS, ROUNDS);
}

// A batch that the engine would split takes the time of its sub-batches.
static kiln_status measure_compute(Bench *bench) {
  const int32_t sub_batches = bench->samples / bench->request.samples;
  RunRequest rest = bench->request;
  rest.samples = bench->samples % bench->request.samples;
  double each, last = 0;
  TRY(time_request(bench, &bench->request, &each));
  if (rest.samples) TRY(time_request(bench, &rest, &last));
  kiln_bench_result *shown = &bench->result->shown;
  shown->compute_ms = (each * sub_batches + last) * 1e3;
  shown->samples_per_second = shown->batch * 1e3 / fmax(shown->compute_ms, 1e-9);
  return KILN_OK;
}

static void sleep_until(double moment) {
  const double left = moment - clock_seconds();
  if (left > 0) nanosleep(&(struct timespec){(time_t)left, (long)((left - floor(left)) * 1e9)}, NULL);
}

static kiln_status measure_latency(Bench *bench) {
  const kiln_engine *engine = bench->engine;
  const double rate = bench->options.rate, budget = bench->options.seconds * (rate > 0 ? 1 : 1 - COMPUTE_SHARE);
  double *calls = ARENA_NEW(&bench->arena, double, MOST_CALLS);
  if (!calls) return error_status();
  TRY(kiln_context_run(bench->context, bench->inputs, engine->input_count, bench->outputs, engine->output_count));
  const double start = clock_seconds();
  size_t count = 0;
  for (; count < MOST_CALLS && (count < FEWEST_CALLS || clock_seconds() - start < budget); count++) {
    if (rate > 0) sleep_until(start + (double)(count + 1) / rate);
    const double before = clock_seconds();
    TRY(kiln_context_run(bench->context, bench->inputs, engine->input_count, bench->outputs, engine->output_count));
    calls[count] = (clock_seconds() - before) * 1e3;
  }
  kiln_bench_result *shown = &bench->result->shown;
  shown->latency_ms.median = quantile(calls, count, 0.5);
  shown->latency_ms.p90 = quantile(calls, count, 0.9);
  shown->latency_ms.p99 = quantile(calls, count, 0.99);
  return KILN_OK;
}

static kiln_status time_samples(Bench *bench, const kiln_buffer *inputs, kiln_buffer *outputs, int64_t calls,
                                double *seconds) {
  const kiln_engine *engine = bench->engine;
  const double start = clock_seconds(), budget = bench->options.seconds * (1 - COMPUTE_SHARE);
  double *rounds = ARENA_NEW(&bench->arena, double, MOST_CALLS);
  if (!rounds) return error_status();
  size_t count = 0;
  for (; count < MOST_CALLS && (count <= FEWEST_ROUNDS || clock_seconds() - start < budget); count++) {
    TRY(report_progress(bench->options.callbacks, "bench", ROUNDS, ROUNDS));
    const double before = clock_seconds();
    for (int64_t call = 0; call < calls; call++)
      TRY(kiln_context_run(bench->context, inputs, engine->input_count, outputs, engine->output_count));
    rounds[count] = clock_seconds() - before;
  }
  *seconds = quantile(rounds + 1, count - 1, 0.5);  // the first has also set up the memory
  return KILN_OK;
}

// Every sample has memory of its own, as a caller's would, so the caches hold no more of them than they would then.
static kiln_status measure_host_rate(Bench *bench) {
  kiln_bench_result *shown = &bench->result->shown;
  const Graph *graph = bench->graph;
  const bool is_free = graph_has_free_batch(graph);
  const int64_t asked = bench->options.samples ? bench->options.samples : shown->batch;
  const int64_t calls = is_free ? 1 : divide_up(asked, shown->batch);
  kiln_buffer *inputs = bench->inputs, *outputs = bench->outputs;
  shown->samples = (int32_t)min64(is_free ? asked : calls * shown->batch, INT32_MAX);
  if (is_free && asked != shown->batch) {
    inputs = ports_allocate(&graph->inputs, shown->samples, &bench->arena);
    outputs = ports_allocate_outputs(bench->engine->plan.graph, graph, shown->samples, &bench->arena);
    if (!inputs || !outputs) return error_context("%d samples", shown->samples);
    self_test_fill(&bench->engine->plan.self_test, graph, 0, inputs);
  }
  double seconds = shown->latency_ms.median * 1e-3;
  if (bench->options.samples) TRY(time_samples(bench, inputs, outputs, calls, &seconds));
  shown->host_samples_per_second = shown->samples / fmax(seconds, 1e-12);
  return KILN_OK;
}

// A hurried build on the CPU may have taken the self-test's expected values from the engine itself.
static bool may_be_its_own_baseline(const Plan *plan) {
  bool hurried = false;
  for (const kiln_setting *setting = plan->settings.items; setting < plan->settings.items + plan->settings.count;
       setting++)
    hurried |= strcmp(setting->flag, "tune") == 0 && strcmp(setting->value, "none") == 0;
  return hurried && !graph_needs_binding(plan->graph) && plan->precision == KILN_PRECISION_FP32 &&
         strcmp(plan->backend, "cpu") == 0;
}

// Leaves the error at -1 when the reference would take too long.
static kiln_status measure_against_reference(Bench *bench, double *error) {
  const Plan *plan = &bench->engine->plan;
  *error = -1;
  if (graph_cost(plan->graph) > REFERENCE_BUDGET) return KILN_OK;
  TRY(plan_file_restore(plan->file));
  SelfTest test = plan->self_test;
  test.expected = ARENA_NEW(&bench->arena, float, self_test_value_count(plan->graph));
  if (!test.expected) return error_status();
  Simulator reference;
  kiln_status status = simulator_open(plan->graph, SIMULATE_FP32_ON_THE_REFERENCE, &reference);
  if (status == KILN_OK) {
    self_test_fill(&test, plan->graph, 0, reference.inputs);
    status = simulator_run(&reference, NULL);
  }
  if (status == KILN_OK) self_test_pick(plan->graph, reference.outputs, 0, test.expected);
  simulator_close(&reference);
  TRY(status);
  return self_test_measure(&test, plan->graph, bench->engine, bench->samples, error);
}

static kiln_status measure_error(Bench *bench) {
  const Plan *plan = &bench->engine->plan;
  kiln_bench_result *shown = &bench->result->shown;
  const bool is_int8 = plan->precision == KILN_PRECISION_INT8;
  shown->generated_calibration = is_int8 && plan->accuracy_check.generated && !plan->accuracy_check.own_ranges;
  shown->error = plan->accuracy_check.error;
  if (is_int8 && !plan->accuracy_check.generated) return KILN_OK;
  if (may_be_its_own_baseline(plan)) return measure_against_reference(bench, &shown->error);
  return self_test_measure(&plan->self_test, plan->graph, bench->engine, bench->samples, &shown->error);
}

// A product counts by its kernel, since its own result may be kept wide.
static kiln_precision precision_of(const Node *node) {
  if (node_is_product(node)) node = node->inputs[1];
  return node_is_quantized(node)      ? KILN_PRECISION_INT8
         : node->type == KILN_FLOAT16 ? KILN_PRECISION_FP16
                                      : KILN_PRECISION_FP32;
}

static kiln_status describe_step(const Bench *bench, const StepProfile *step, kiln_step_info *info) {
  Arena *arena = &bench->result->arena;
  const double sub_batches = (double)bench->samples / bench->request.samples;
  const char **layers = ARENA_NEW(arena, const char *, step->node_count);
  *info = (kiln_step_info){
      .tactic = arena_string(arena, step->tactic),
      .layers = layers,
      .node_count = step->node_count,
      .nodes = arena_copy(arena, step->nodes, (size_t)step->node_count * sizeof(int32_t)),
      .milliseconds = step->seconds * 1e3 * sub_batches,
      .flops = step->flops * sub_batches,
      .bytes = step->bytes * sub_batches,
  };
  if (!layers || !info->tactic || !info->nodes) return error_status();
  double most_flops = 0;
  for (int i = 0; i < step->node_count; i++) {
    const Node *node = bench->graph->nodes.items[step->nodes[i]];
    if (node_flops(node) > most_flops || most_flops == 0) info->precision = precision_of(node);
    most_flops = fmax(most_flops, node_flops(node));
    bool listed = !node->layer || !*node->layer;
    for (int j = info->layer_count; j-- > 0 && !listed;) listed = strcmp(layers[j], node->layer) == 0;
    if (!listed && !(layers[info->layer_count++] = arena_string(arena, node->layer))) return error_status();
  }
  if (info->precision > bench->result->shown.arithmetic) info->precision = bench->result->shown.arithmetic;
  return KILN_OK;
}

static kiln_status measure_steps(Bench *bench) {
  StepProfiles steps = {0};
  kiln_status status = bench->engine->device.backend->profile(bench->context->runner.executor, &bench->request, &steps);
  kiln_step_info *infos = status == KILN_OK ? ARENA_NEW(&bench->result->arena, kiln_step_info, steps.count) : NULL;
  if (!infos) status = error_status();
  for (size_t i = 0; i < steps.count && status == KILN_OK; i++)
    status = describe_step(bench, &steps.items[i], &infos[i]);
  bench->result->shown.steps = infos;
  bench->result->shown.step_count = (int32_t)steps.count;
  free(steps.items);
  return status;
}

static kiln_status measure(Bench *bench) {
  const kiln_engine *engine = bench->engine;
  const Program *program = engine->program;
  Result *result = bench->result;
  result->shown = (kiln_bench_result){
      .device = arena_string(&result->arena, engine->device.name),
      .description = arena_string(&result->arena, program->description),
      .precision = engine->plan.precision,
      .arithmetic = program->arithmetic < engine->plan.precision ? program->arithmetic : engine->plan.precision,
      .threads = program->threads,
      .weight_bytes = graph_weight_bytes(engine->plan.graph),
  };
  if (!result->shown.device || !result->shown.description) return error_status();
  TRY(prepare(bench));
  TRY(measure_compute(bench));
  TRY(measure_latency(bench));
  TRY(measure_host_rate(bench));
  TRY(measure_error(bench));
  return bench->options.profile ? measure_steps(bench) : KILN_OK;
}

kiln_status kiln_bench(kiln_engine *engine, const kiln_bench_options *options, kiln_bench_result **result) {
  if (!engine || !result) return fail(KILN_ERROR_ARGUMENT, "kiln_bench needs an engine, and a place for the result");
  Bench bench = {.engine = engine};
  TRY(options_complete(options, &bench.options, sizeof bench.options));
  if (bench.options.batch < 0 || bench.options.samples < 0 || !(bench.options.seconds >= 0) ||
      !(bench.options.rate >= 0))
    return fail(KILN_ERROR_ARGUMENT, "a benchmark's batch, samples, seconds and rate cannot be negative");
  if (bench.options.seconds == 0) bench.options.seconds = 1;
  bench.result = HEAP_NEW(Result, 1);
  if (!bench.result) return error_status();
  const kiln_status status = measure(&bench);
  kiln_context_close(bench.context);
  graph_free(bench.graph);
  arena_free(&bench.arena);
  if (status == KILN_OK)
    *result = &bench.result->shown;
  else
    kiln_bench_result_free(&bench.result->shown);
  return status;
}

void kiln_bench_result_free(kiln_bench_result *result) {
  if (!result) return;
  arena_free(&((Result *)result)->arena);
  free(result);
}
