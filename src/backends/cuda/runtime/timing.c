// Times whole runs and single kernels on the device's clock.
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
// that it would in a run, and the costs add up to the whole. The first also bears the launch. A very long network is
// taken in stretches, since the work grows with the square of their length.
static kiln_status profile_variant(const BindRequest *request, int32_t uses, StepProfiles *steps) {
  enum { STRETCH = 256 };
  const Variant *variant = request->variant;
  double before = 0;
  for (size_t i = 0; i < variant->kernels.count; i++) {
    const Kernel *kernel = &variant->kernels.items[i];
    double seconds;
    if (i % STRETCH == 0) before = 0;
    TRY(time_kernels(request, i - i % STRETCH, i % STRETCH + 1, &seconds));
    if (seconds < before) seconds = before;
    TRY(LIST_PUSH(steps, (StepProfile){kernel->tactic, kernel->nodes.items, (int32_t)kernel->nodes.count,
                                       uses * (seconds - before), uses * variant_kernel_flops(variant, i),
                                       uses * variant_kernel_bytes(variant, i)}));
    before = seconds;
  }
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
