// Loads modules, and sets their functions up.
#include "backends/cuda/driver/function.h"

#include <pthread.h>

#include "backends/cuda/driver/driver.h"
#include "base/numbers.h"

enum { SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10 };

// Code that was compiled for dependent launch runs without it too, but other code must never start early.
static bool starts_early(const Device *device, const Module *kernel) {
  return kernel->dependent_launch && device->target.dependent_launch;
}

static kiln_status check_resources(const Device *device, const Module *kernel, void *entry) {
  const char *action = "read a kernel's needs";
  int threads, registers, fixed_shared;
  TRY(driver_check(cuda_driver.function_get(&threads, DRIVER_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, entry), action));
  TRY(driver_check(cuda_driver.function_get(&registers, DRIVER_FUNC_ATTRIBUTE_NUM_REGS, entry), action));
  TRY(driver_check(cuda_driver.function_get(&fixed_shared, DRIVER_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, entry), action));
  // Registers are handed out to whole warps, eight for each thread at a time.
  if (kernel->threads > threads ||
      round_up(registers, 8) * round_up(kernel->threads, 32) > device->target.block_registers)
    return fail(KILN_ERROR_LIMIT, "kernel %s needs %d registers for each of %d threads, and a block may have %d",
                kernel->name, registers, kernel->threads, device->target.block_registers);
  if (fixed_shared + kernel->shared_bytes > device->target.block_shared_bytes)
    return fail(KILN_ERROR_LIMIT, "kernel %s needs %d bytes of shared memory, and a block may have %d", kernel->name,
                fixed_shared + kernel->shared_bytes, device->target.block_shared_bytes);
  if (device->target.block_shared_bytes <= SHARED_BYTES_WITHOUT_OPT_IN) return KILN_OK;
  // A launch may ask for more than the kernel needs, to limit its occupancy.
  const int32_t most = device->target.block_shared_bytes - fixed_shared;
  return driver_check(cuda_driver.function_set(entry, DRIVER_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most),
                      "give a kernel its shared memory");
}

static kiln_status prepare_entry(const Device *device, const Module *kernel, CudaFunction *function) {
  TRY(driver_check(cuda_driver.module_function(&function->entry, function->module, "step"), "find a kernel's entry"));
  TRY(check_resources(device, kernel, function->entry));
  // A multiprocessor must drain before its split of L1 can change, so kernels that overlap all ask for one split.
  const Target *target = &device->target;
  const int32_t carveout = target->carveout < 0 && function->dependent_launch ? 100 : target->carveout;
  if (carveout < 0) return KILN_OK;
  return driver_check(
      cuda_driver.function_set(function->entry, DRIVER_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, carveout),
      "set a kernel's share of L1");
}

kiln_status function_load(const Device *device, const Module *kernel, CudaFunction *function) {
  *function = (CudaFunction){.dependent_launch = starts_early(device, kernel)};
  void *module;
  const int result = cuda_driver.module_load(&module, kernel->code.data);
  if (result == DRIVER_ERROR_INVALID_IMAGE || result == DRIVER_ERROR_NO_BINARY_FOR_GPU ||
      result == DRIVER_ERROR_INVALID_PTX || result == DRIVER_ERROR_UNSUPPORTED_PTX_VERSION)
    return fail(
        KILN_ERROR_UNSUPPORTED,
        "the driver, which is for CUDA %d.%d, refuses the code of kernel %s (CUDA error %d); update the driver, "
        "or set KILN_CUDA_NVRTC to an NVRTC that is no newer",
        cuda_major(device->target.cuda_version), cuda_minor(device->target.cuda_version), kernel->name, result);
  TRY(driver_check(result, "load a kernel"));
  function->module = module;
  const kiln_status status = prepare_entry(device, kernel, function);
  if (status != KILN_OK) function_unload(function);
  return status;
}

// The context owns the module, so a slot for a context that has gone holds nothing to free.
typedef struct LastingFunction {
  uint64_t key;
  int32_t device;
  unsigned long long context;
  void *entry;
} LastingFunction;

kiln_status function_load_once(const Device *device, const Module *kernel, CudaFunction *function) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static LastingFunction slots[64];
  unsigned long long context;
  if (!cuda_driver.context_id) return function_load(device, kernel, function);
  TRY(driver_check(cuda_driver.context_id(device->context, &context), "identify the GPU's context"));
  const uint64_t key = kernel->key ^ target_kind(&device->target);
  pthread_mutex_lock(&lock);
  LastingFunction *slot = slots, *end = slots + COUNT_OF(slots);
  while (slot < end && slot->entry && (slot->key != key || slot->device != device->index)) slot++;
  const bool is_loaded = slot < end && slot->entry && slot->context == context;
  const kiln_status status = is_loaded ? KILN_OK : function_load(device, kernel, function);
  if (status == KILN_OK && slot < end) {
    if (!is_loaded) *slot = (LastingFunction){key, device->index, context, function->entry};
    *function = (CudaFunction){NULL, slot->entry, starts_early(device, kernel)};
  }
  pthread_mutex_unlock(&lock);
  return status;
}

void function_unload(CudaFunction *function) {
  if (function->module) cuda_driver.module_unload(function->module);
  *function = (CudaFunction){0};
}
