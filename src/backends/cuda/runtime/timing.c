// Times whole runs and single kernels on the device's clock.
#include <math.h>

#include "backends/cuda/runtime/executor.h"

// Runs the request once, which leaves its inputs on the device, and enters the device.
static kiln_status prime(CudaExecutor *executor, const RunRequest *request) {
  TRY(cuda_executor_run(&executor->base, request));
  return device_enter(&executor->program->device);
}

kiln_status cuda_executor_time(Executor *base, const RunRequest *request, int32_t repeats, double *seconds) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  TRY(prime(executor, request));
  kiln_status status = KILN_OK;
  *seconds = 0;
  for (int32_t left = request->samples; left > 0 && status == KILN_OK;) {
    const int32_t chosen = program->first_variant[left];
    double leg_seconds = 0;
    status = replay_time(executor->variants[chosen].routes[ROUTE_ON_DEVICE].replay, repeats, &leg_seconds);
    *seconds += leg_seconds;
    left -= program->variants[chosen].batch;
  }
  device_leave(&program->device);
  return status;
}

static kiln_status time_kernels(const BindRequest *request, size_t first, size_t count, double *seconds) {
  const double trial_seconds = 3e-3;
  Replay *replay;
  TRY(bind_kernels(request, first, count, &replay));
  const kiln_status status = replay_best_time(replay, trial_seconds, seconds);
  replay_free(replay);
  return status;
}

// A kernel's cost is what it adds to the time of those before it, run in order: so it meets the caches and the overlap
// that it would in a run. The first also bears the launch. Noise grows with the time of those others, so a long network
// is taken in stretches, each of which starts with the last kernel of the one before.
static kiln_status time_steps(const BindRequest *request, StepProfile *steps, double *total) {
  const double stretch_seconds = 100e-6;
  double before = 0;
  for (size_t first = 0, i = 0; i < request->variant->kernels.count; i++) {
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
  const size_t count = variant->kernels.count;
  if (!count) return KILN_OK;
  for (size_t i = 0; i < count; i++) {
    const Kernel *kernel = &variant->kernels.items[i];
    TRY(LIST_PUSH(steps,
                  (StepProfile){kernel->tactic, kernel->nodes.items, (int32_t)kernel->nodes.count, 0,
                                uses * variant_kernel_flops(variant, i), uses * variant_kernel_bytes(variant, i)}));
  }
  StepProfile *own = steps->items + steps->count - count;
  double whole, total = 0;
  TRY(time_kernels(request, 0, count, &whole));
  TRY(time_steps(request, own, &total));
  for (size_t i = 0; i < count && total > 0; i++) own[i].seconds *= uses * whole / total;
  return KILN_OK;
}

static int32_t count_uses(const CudaProgram *program, int32_t samples, int32_t variant) {
  int32_t uses = 0;
  for (int32_t left = samples; left > 0; left -= program->variants[program->first_variant[left]].batch)
    uses += program->first_variant[left] == variant;
  return uses;
}

kiln_status cuda_executor_profile(Executor *base, const RunRequest *request, StepProfiles *steps) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  TRY(prime(executor, request));
  kiln_status status = KILN_OK;
  for (int32_t i = 0; i < program->variant_count && status == KILN_OK; i++) {
    const int32_t uses = count_uses(program, request->samples, i);
    if (uses) status = profile_variant(&(BindRequest){program, &program->variants[i], &executor->regions}, uses, steps);
  }
  device_leave(&program->device);
  return status;
}
