// The CPU's row of the backend interface.
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/executor.h"
#include "backends/cpu/host.h"
#include "backends/cpu/tactics/tactic.h"
#include "backends/cpu/tuning.h"
#include "base/clock.h"

enum { MAX_THREADS = 256, CYCLES_PER_PART = 3000, PROFILE_ROUNDS = 5 };
#define PROFILE_SECONDS 0.5

static kiln_status probe(int32_t device_index) {
  const Kernels *kernels;
  (void)device_index;
  return host_choose_kernels(&kernels);
}

static kiln_status compile(const CompileRequest *request, Program **program) {
  CpuSettings settings = {
      .threads = (int32_t)min64(request->threads > 0 ? request->threads : host_thread_count(), MAX_THREADS),
      .cache_bytes = host_cache_bytes(),
      .separate_adders = host_has_separate_adders(),
      .cycles_per_part = CYCLES_PER_PART,
      .chaining = CHAIN_WHEN_FASTER,
  };
  TRY(host_choose_kernels(&settings.kernels));
  uint8_t *variants = HEAP_NEW(uint8_t, request->graph->nodes.count);
  if (!variants) return error_status();
  settings.variants = variants;
  const bool restored = cpu_restore_choices(request, &settings, variants);
  kiln_status status = restored ? KILN_OK : cpu_make_choices(request, &settings, variants);
  CpuProgram *compiled = NULL;
  const int32_t largest = request->batch_count ? request->batches[request->batch_count - 1] : 1;
  if (status == KILN_OK) status = cpu_program_create(request->graph, &settings, largest, request->workspace, &compiled);
  free(variants);
  if (status != KILN_OK) return status;
  compiled->base.restored = restored;
  *program = &compiled->base;
  return KILN_OK;
}

static kiln_status save(const Program *program, Writer *saved) {
  return cpu_save_choices((const CpuProgram *)program, saved);
}

static void release(Program *program) { cpu_program_free((CpuProgram *)program); }

static kiln_status open_executor(const Program *program, Executor **executor) {
  CpuExecutor *opened;
  TRY(cpu_executor_open((const CpuProgram *)program, &opened));
  *executor = &opened->base;
  return KILN_OK;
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
  const double start = clock_seconds();
  for (int32_t i = 0; i < repeats; i++) TRY(run(executor, request));
  *seconds = clock_seconds() - start;
  return KILN_OK;
}

// The step's figures for one run of its schedule. Tensors that stay inside it count for nothing.
static StepProfile describe_step(const Schedule *schedule, const Step *step, double seconds) {
  StepProfile profile = {
      step->name, step->nodes.items, (int32_t)step->nodes.count, seconds, 0, (double)node_bytes(step->output.node)};
  for (size_t i = 0; i < step->nodes.count; i++) {
    const Node *node = schedule->graph->nodes.items[step->nodes.items[i]];
    profile.flops += node_flops(node);
    for (int32_t j = 0; j < node->input_count; j++) {
      bool inside = false;
      for (size_t k = 0; k < step->nodes.count; k++) inside |= step->nodes.items[k] == node->inputs[j]->index;
      if (!inside) profile.bytes += (double)node_bytes(node->inputs[j]);
    }
  }
  return profile;
}

// Steps are timed in their places in a whole run, with the caches as that leaves them. A batch is timed as the largest
// schedule that it fills, and scaled.
static kiln_status profile(Executor *executor, const RunRequest *request, StepProfiles *steps) {
  const CpuProgram *program = (const CpuProgram *)executor->program;
  const Schedule *schedule = &program->schedules[program->schedule_count - 1];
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
    if (schedule->steps.items[i]->phases == 0) continue;
    StepProfile step = describe_step(schedule, schedule->steps.items[i], seconds[i] * scale);
    step.flops *= scale;
    step.bytes *= scale;
    status = LIST_PUSH(steps, step);
  }
  free(seconds);
  return status;
}

const Backend cpu_backend = {"cpu",         probe,          compile, save,      release,
                             open_executor, close_executor, run,     time_runs, profile};
