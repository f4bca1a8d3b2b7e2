// Chooses between running a variant's kernels in order and running its branches side by side, and how early they start.
//
// Branches fill a GPU that one small kernel cannot, but each fork and join costs time, so only a trial can tell. An
// untuned variant runs in order.
#include <string.h>

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/library.h"
#include "backends/cuda/runtime/bind.h"
#include "base/callbacks.h"

typedef struct Ordering {
  uint32_t branching, patient_period;
  uint64_t nanoseconds;
} Ordering;

static uint64_t ordering_key(const ScheduleRequest *request) {
  const Target *target = request->network->target;
  const uint64_t context[] = {target->kind, generator_version()};
  uint64_t key = hash_bytes(context, sizeof context, 0);
  for (size_t i = 0; i < request->kernels->count; i++) {
    const Kernel *kernel = &request->kernels->items[i];
    const uint64_t launch[] = {code_key(target, kernel), (uint64_t)kernel->blocks};
    key = hash_bytes(launch, sizeof launch, key);
  }
  return key;
}

static bool recall(Store *store, uint64_t key, Ordering *ordering) {
  Span value;
  if (!store_find(store, key, &value) || value.size != sizeof *ordering) return false;
  memcpy(ordering, value.data, sizeof *ordering);
  return true;
}

// Only the ratios between a program's variants matter, so round figures for any GPU will do.
static double estimate_seconds(const Variant *variant) {
  const double launch_seconds = 2e-6, multiprocessor_flops = 1e12, multiprocessor_bytes = 2e10;
  double work = 0;
  for (size_t i = 0; i < variant->kernels.count; i++)
    work += variant_kernel_flops(variant, i) / multiprocessor_flops +
            variant_kernel_bytes(variant, i) / multiprocessor_bytes;
  return (double)variant->kernels.count * launch_seconds + work / variant->network.target->multiprocessors;
}

static kiln_status reschedule(Variant *variant, ScheduleRequest request, bool branching) {
  request.branching = branching;
  schedule_free(&variant->schedule);
  return schedule_create(&request, &variant->schedule);
}

static kiln_status time_schedule(const CudaProgram *program, const Variant *variant, uint64_t *nanoseconds) {
  const double trial_seconds = 3e-3;
  Regions regions = {0};
  Replay *replay = NULL;
  double seconds = 0;
  kiln_status status = regions_allocate(variant->schedule.bytes, &regions);
  if (status == KILN_OK) status = bind_variant(&(BindRequest){program, variant, &regions}, (Mirror){0}, &replay);
  if (status == KILN_OK) status = replay_best_time(replay, trial_seconds, &seconds);
  replay_free(replay);
  regions_free(&regions);
  *nanoseconds = (uint64_t)(seconds * 1e9);
  return status;
}

static kiln_status measure(const CudaProgram *program, Variant *variant, ScheduleRequest request,
                           const kiln_callbacks *callbacks, Ordering *ordering) {
  static const uint32_t periods[] = {1, 2, 3, 0};
  ordering->nanoseconds = UINT64_MAX;
  for (uint32_t branching = 0; branching < 2; branching++) {
    TRY(reschedule(variant, request, branching));
    if (branching && variant->schedule.in_order) break;
    for (size_t i = 0; i < (program->device.target.dependent_launch ? COUNT_OF(periods) : 1); i++) {
      Ordering trial = {branching, periods[i]};
      variant->patient_period = (int32_t)periods[i];
      TRY(time_schedule(program, variant, &trial.nanoseconds));
      // A branching graph takes the host longer to launch, which back-to-back timing hides, so it must win clearly.
      const uint64_t margin = branching && !ordering->branching ? trial.nanoseconds / 50 : 0;
      if (trial.nanoseconds + margin < ordering->nanoseconds) *ordering = trial;
      report(callbacks, KILN_LOG_DEBUG, "schedule for batch %d, branching %u, period %u: %.1f us", variant->batch,
             branching, periods[i], (double)trial.nanoseconds / 1e3);
    }
  }
  return KILN_OK;
}

static kiln_status apply_setting(Ordering *ordering) {
  const char *setting = cuda_setting("KILN_CUDA_SCHEDULE");
  if (!setting) return KILN_OK;
  ordering->branching = strcmp(setting, "branching") == 0;
  if (ordering->branching || strcmp(setting, "in-order") == 0) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT, "KILN_CUDA_SCHEDULE is %s; it may be in-order or branching", setting);
}

kiln_status program_order_variant(CudaProgram *program, const CompileRequest *request, Store *store, Variant *variant) {
  const ScheduleRequest scheduling = {&variant->network, &variant->kernels, &program->weights, request->workspace};
  const uint64_t key = ordering_key(&scheduling);
  Ordering ordering = {false, 2, (uint64_t)(estimate_seconds(variant) * 1e9)};
  const bool tuning = request->tune != KILN_TUNE_NONE;
  if ((tuning || store_was_saved(store, key)) && !recall(store, key, &ordering) && tuning) {
    TRY(measure(program, variant, scheduling, request->callbacks, &ordering));
    TRY(store_put(store, key, (Span){(const uint8_t *)&ordering, sizeof ordering}));
  }
  store_keep(store, key);
  variant->patient_period = (int32_t)ordering.patient_period;
  variant->seconds = (double)ordering.nanoseconds * 1e-9;
  TRY(apply_setting(&ordering));
  return reschedule(variant, scheduling, ordering.branching);
}
