// The CPU's row of the backend interface.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/host.h"
#include "backends/cpu/select/select.h"
#include "backends/cpu/select/tuning.h"
#include "backends/cpu/select/working_graph.h"
#include "backends/host_timing.h"
#include "base/callbacks.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/processors.h"

enum { MAX_THREADS = 256, CYCLES_PER_PART = 700, PROFILE_ROUNDS = 5 };
#define PROFILE_SECONDS 0.5

static kiln_status probe(int32_t device_index) {
  const Kernels *kernels;
  (void)device_index;
  return host_choose_kernels(&kernels);
}

// Packed weights and variants go by the index in the working graph, which is almost always the same at every size.
static const CpuProgram *usable_donor(const CompileRequest *request, const int32_t *origins) {
  const CpuProgram *donor = (const CpuProgram *)request->donor;
  const size_t count = request->graph->nodes.count;
  if (!donor || donor->graph->nodes.count != count) return NULL;
  return memcmp(donor->origins, origins, count * sizeof *origins) == 0 ? donor : NULL;
}

static kiln_status choose_variants(const CompileRequest *request, const CpuSettings *settings, uint8_t *variants) {
  if (request->direct_convolutions) return KILN_OK;
  if (!settings->donor || request->is_built_for) return cpu_make_choices(request, settings, variants);
  memcpy(variants, settings->donor->settings.variants, request->graph->nodes.count);
  return KILN_OK;
}

static kiln_status compile_working_graph(const CompileRequest *request, const int32_t *origins, CpuProgram **program) {
  CpuSettings settings = {
      .threads = (int32_t)min64(request->threads > 0 ? request->threads : processor_count(), MAX_THREADS),
      .cache_bytes = host_cache_bytes(),
      .weight_bytes = cpu_weight_bytes(request->graph),
      .separate_adders = host_has_separate_adders(),
      .one_multiplier = host_has_one_integer_multiplier(),
      .cycles_per_part = CYCLES_PER_PART,
      .chaining = CHAIN_WHEN_FASTER,
      .donor = usable_donor(request, origins),
  };
  TRY(host_choose_kernels(&settings.kernels));
  if (settings.donor) settings.kernels = settings.donor->settings.kernels;
  uint8_t *variants = HEAP_NEW(uint8_t, request->graph->nodes.count);
  if (!variants) return error_status();
  settings.variants = variants;
  const bool restored = !request->direct_convolutions && cpu_restore_choices(request, &settings, variants);
  kiln_status status = restored ? KILN_OK : choose_variants(request, &settings, variants);
  const int32_t largest = request->batch_count ? request->batches[request->batch_count - 1] : 1;
  settings.chooses_batches =
      request->chooses_batches && !request->direct_convolutions && cpu_gains_from_batches(request->graph);
  if (restored && !settings.chooses_batches && !cpu_has_batched_schedules(request->graph, largest))
    settings.weight_owner = request->weight_owner;
  if (status == KILN_OK) status = cpu_program_create(request->graph, &settings, largest, request->workspace, program);
  free(variants);
  TRY(status);
  (*program)->settings.weight_owner = (WeightOwner){0};
  (*program)->base.restored = restored;
  return KILN_OK;
}

// Counts the step's work, in which tensors that stay inside it have no part, and renumbers its nodes for the caller.
static void summarise_step(const Graph *graph, const int32_t *origins, Step *step) {
  int32_t *nodes = step->nodes.items;
  step->bytes = (double)node_bytes(step->output.node);
  for (size_t i = 0; i < step->nodes.count; i++) {
    const Node *node = graph->nodes.items[nodes[i]];
    step->flops += node_flops(node);
    for (int32_t j = 0; j < node->input_count; j++) {
      bool inside = false;
      for (size_t k = 0; k < i; k++) inside |= nodes[k] == node->inputs[j]->index;
      if (!inside) step->bytes += (double)node_bytes(node->inputs[j]);
    }
  }
  size_t kept = 0;
  for (size_t i = 0; i < step->nodes.count; i++)
    if (kept == 0 || nodes[kept - 1] != origins[nodes[i]]) nodes[kept++] = origins[nodes[i]];
  step->nodes.count = kept;
}

static void note_borrowed(const Operand *operands, size_t count, const int32_t *origins, bool *borrowed) {
  for (size_t i = 0; borrowed && i < count; i++)
    if (operands[i].constant && operands[i].constant == operands[i].node->data)
      borrowed[origins[operands[i].node->index]] = true;
}

typedef struct Originals {
  const CompileRequest *request;
  const int32_t *origins;
} Originals;

// The constants that were made for the working graph are not the caller's to free.
static void drop_original(void *context, const Node *constant) {
  const Originals *originals = context;
  const CompileRequest *request = originals->request;
  const Node *original = request->graph->nodes.items[originals->origins[constant->index]];
  if (original->op == OP_CONSTANT) request->weight_owner.drop(request->weight_owner.context, original);
}

static kiln_status compile(const CompileRequest *request, Program **program) {
  const int32_t *origins;
  Graph *graph = cpu_working_graph(request->graph, &origins);
  if (!graph) return error_status();
  CompileRequest working = *request;
  working.graph = graph;
  Originals originals = {request, origins};
  if (request->weight_owner.drop) working.weight_owner = (WeightOwner){drop_original, &originals};
  CpuProgram *compiled;
  const kiln_status status = compile_working_graph(&working, origins, &compiled);
  if (status != KILN_OK) {
    graph_free(graph);
    return status;
  }
  compiled->owned_graph = graph;
  compiled->origins = origins;
  for (const CpuSchedule *s = compiled->schedules; s < compiled->schedules + compiled->schedule_count; s++) {
    note_borrowed(s->outputs, graph->outputs.count, origins, request->borrowed);
    for (size_t i = 0; i < s->steps.count; i++) {
      Step *step = s->steps.items[i];
      note_borrowed(step->inputs.items, step->inputs.count, origins, request->borrowed);
      summarise_step(s->graph, origins, step);
    }
  }
  if (compiled->base.arithmetic == KILN_PRECISION_INT8 && compiled->settings.one_multiplier)
    report(request->callbacks, KILN_LOG_NOTICE, "this processor multiplies int8 little faster than fp32, so time both");
  *program = &compiled->base;
  return KILN_OK;
}

static kiln_status save(const Program *program, Writer *saved) {
  return cpu_save_choices((const CpuProgram *)program, saved);
}

static void release(Program *program) { cpu_program_free((CpuProgram *)program); }

static kiln_status open_beside(const Program *program, const Executor *sibling, Executor **executor) {
  CpuExecutor *opened;
  TRY(cpu_executor_open_beside((const CpuProgram *)program, (const CpuExecutor *)sibling, &opened));
  *executor = &opened->base;
  return KILN_OK;
}

static kiln_status open_executor(const Program *program, Executor **executor) {
  return open_beside(program, NULL, executor);
}

static kiln_status rebind(Executor *executor, const Program *program) {
  return cpu_executor_rebind((CpuExecutor *)executor, (const CpuProgram *)program);
}

static kiln_status reserve(Executor *executor, int32_t samples) {
  return cpu_executor_reserve((CpuExecutor *)executor, samples);
}

static void close_executor(Executor *executor) { cpu_executor_close((CpuExecutor *)executor); }

static kiln_status check_places(const Binding *bindings, const PortList *ports) {
  for (size_t i = 0; i < ports->count; i++) {
    if (bindings[i].place == KILN_HOST) continue;
    return fail(KILN_ERROR_ARGUMENT, "'%s' is in device memory, but the engine runs on the CPU; pass a host buffer",
                ports->items[i].name);
  }
  return KILN_OK;
}

static kiln_status run(Executor *executor, const RunRequest *request) {
  const Graph *graph = ((const CpuProgram *)executor->program)->graph;
  TRY(check_places(request->inputs, &graph->inputs));
  TRY(check_places(request->outputs, &graph->outputs));
  cpu_executor_run((CpuExecutor *)executor, request);
  return KILN_OK;
}

static kiln_status time_runs(Executor *executor, const RunRequest *request, int32_t repeats, double *seconds) {
  return time_on_host(run, executor, request, repeats, seconds);
}

// Steps are timed in their places in a whole run, with the caches as that leaves them. A batch is timed as the largest
// schedule that it fills, and scaled.
static kiln_status profile(Executor *executor, const RunRequest *request, StepProfiles *steps) {
  const CpuProgram *program = (const CpuProgram *)executor->program;
  const CpuSchedule *schedule = &program->schedules[program->schedule_count - 1];
  while (schedule > program->schedules && schedule->samples > request->samples) schedule--;
  double *seconds = HEAP_NEW(double, schedule->steps.count);
  if (!seconds) return error_status();
  for (size_t i = 0; i < schedule->steps.count; i++) seconds[i] = INFINITY;
  const double deadline = clock_seconds() + PROFILE_SECONDS;
  do cpu_executor_time_steps((CpuExecutor *)executor, schedule, request, PROFILE_ROUNDS, seconds);
  while (clock_seconds() < deadline);

  kiln_status status = KILN_OK;
  const double scale = (double)request->samples / schedule->samples;
  for (size_t i = 0; i < schedule->steps.count && status == KILN_OK; i++) {
    const Step *step = schedule->steps.items[i];
    if (step->phases == 0) continue;
    status = LIST_PUSH(steps, (StepProfile){step->name, step->nodes.items, (int32_t)step->nodes.count,
                                            seconds[i] * scale, step->flops * scale, step->bytes * scale});
  }
  free(seconds);
  return status;
}

const Backend cpu_backend = {
    .name = "cpu",
    .probe = probe,
    .compile = compile,
    .save = save,
    .release = release,
    .open = open_executor,
    .open_beside = open_beside,
    .close = close_executor,
    .rebind = rebind,
    .reserve = reserve,
    .run = run,
    .time = time_runs,
    .profile = profile,
};
