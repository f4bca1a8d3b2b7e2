// Times whole runs and single kernels on the device's clock.
#include <math.h>

#include "backends/cuda/runtime/executor.h"

// Runs the request once, in the sub-batches that are timed, which leaves its inputs in the ports. It enters the device.
static kiln_status prime(CudaExecutor *executor, const RunRequest *request) {
  RunRequest unsplit = *request;
  unsplit.is_unsplit = true;
  TRY(cuda_executor_run(&executor->base, &unsplit));
  return device_enter(&executor->program->device);
}

// The variant that takes the next of so many samples. Priming has made it ready, if it can be.
static int32_t next_variant(const CudaExecutor *executor, int32_t samples) {
  const int32_t variant = executor->program->first_variant[samples];
  return executor->variants[variant].graphs ? variant : variant - 1;
}

kiln_status cuda_executor_time(Executor *base, const RunRequest *request, int32_t repeats, double *seconds) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  TRY(prime(executor, request));
  kiln_status status = KILN_OK;
  *seconds = 0;
  for (int32_t left = request->samples; left > 0 && status == KILN_OK;) {
    const int32_t chosen = next_variant(executor, left);
    double own_seconds = 0;
    CudaGraph *kernels;
    status = cuda_executor_graph(executor, &executor->variants[chosen], GRAPH_ON_DEVICE, (Mirror){0}, &kernels);
    if (status == KILN_OK) status = cuda_graph_time(kernels, repeats, &own_seconds);
    *seconds += own_seconds;
    left -= program->executable.variants[chosen].batch;
  }
  device_leave(&program->device);
  return status;
}

static kiln_status time_kernels(const BindRequest *request, size_t first, size_t count, double *seconds) {
  const double trial_seconds = 3e-3;
  CudaGraph *cuda_graph;
  TRY(bind_kernels(request, first, count, &cuda_graph));
  const kiln_status status = cuda_graph_best_time(cuda_graph, trial_seconds, seconds);
  cuda_graph_free(cuda_graph);
  return status;
}

// A kernel's cost is what it adds to the time of those before it, run in order: so it meets the caches and the overlap
// that it would in a run. The first also bears the launch. Noise grows with the time of those others, so a long network
// is taken in stretches, each of which starts with the last kernel of the one before.
static kiln_status time_steps(const BindRequest *request, StepProfile *steps, double *total) {
  const double stretch_seconds = 100e-6;
  double before = 0;
  for (size_t first = 0, i = 0; i < (size_t)request->variant->launch_count; i++) {
    if (before > stretch_seconds && first + 1 < i) TRY(time_kernels(request, first = i - 1, 1, &before));
    double seconds;
    TRY(time_kernels(request, first, i + 1 - first, &seconds));
    *total += steps[i].seconds = fmax(seconds - before, 0);
    before = fmax(seconds, before);
  }
  return KILN_OK;
}

// Short stretches have warmer caches and higher clocks, so the costs are scaled to add up to the whole.
static kiln_status profile_variant(const BindRequest *request, int32_t uses, StepProfiles *steps) {
  const Variant *variant = request->variant;
  const size_t count = (size_t)variant->launch_count;
  if (!count) return KILN_OK;
  for (size_t i = 0; i < count; i++) {
    const Launch *launch = &variant->launches[i];
    TRY(LIST_PUSH(steps, (StepProfile){launch->tactic, launch->nodes, launch->node_count, 0, uses * launch->flops,
                                       uses * launch->bytes}));
  }
  StepProfile *own = steps->items + steps->count - count;
  double whole, total = 0;
  TRY(time_kernels(request, 0, count, &whole));
  TRY(time_steps(request, own, &total));
  for (size_t i = 0; i < count && total > 0; i++) own[i].seconds *= uses * whole / total;
  return KILN_OK;
}

static int32_t count_uses(const CudaExecutor *executor, int32_t samples, int32_t variant) {
  int32_t uses = 0;
  for (int32_t left = samples; left > 0;
       left -= executor->program->executable.variants[next_variant(executor, left)].batch)
    uses += next_variant(executor, left) == variant;
  return uses;
}

kiln_status cuda_executor_profile(Executor *base, const RunRequest *request, StepProfiles *steps) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  TRY(prime(executor, request));
  kiln_status status = KILN_OK;
  for (int32_t i = 0; i < program->executable.variant_count && status == KILN_OK; i++) {
    const int32_t uses = count_uses(executor, request->samples, i);
    // Kernels that run out of their order may fail checks, so they get flags that nobody reads.
    Regions regions = executor->variants[i].regions;
    regions.base[REGION_CHECKS] = executor->regions.base[REGION_CHECKS];
    if (uses)
      status = profile_variant(&(BindRequest){program, &program->executable.variants[i], &regions}, uses, steps);
  }
  device_leave(&program->device);
  return status;
}
