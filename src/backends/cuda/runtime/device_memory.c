// Allocates and copies in the context of a program's device.
#include "backends/cuda/runtime/device_memory.h"

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/executor.h"

static const Device *device_of(const Program *program) { return &((const CudaProgram *)program)->device; }

static void *allocate(const Program *program, size_t bytes) {
  DevicePointer memory = 0;
  if (device_enter(device_of(program)) != KILN_OK) return NULL;
  const kiln_status status = device_allocate(bytes, &memory);
  device_leave(device_of(program));
  return status == KILN_OK ? (void *)(uintptr_t)memory : NULL;  // NOLINT(performance-no-int-to-ptr)
}

static void release(const Program *program, void *memory) {
  if (!memory || device_enter(device_of(program)) != KILN_OK) return;
  device_free((uintptr_t)memory);
  device_leave(device_of(program));
}

static int start_copy(Binding to, Binding from, size_t bytes, void *stream) {
  if (from.place == KILN_HOST) return cuda_driver.start_upload((uintptr_t)to.data, from.data, bytes, stream);
  if (to.place == KILN_HOST) return cuda_driver.start_download(to.data, (uintptr_t)from.data, bytes, stream);
  return cuda_driver.start_copy((uintptr_t)to.data, (uintptr_t)from.data, bytes, stream);
}

static kiln_status copy_and_wait(Binding to, Binding from, size_t bytes, void *stream) {
  uint64_t capture;
  TRY(device_find_capture(stream, &capture));
  if (capture) return fail_for_capture();
  TRY(driver_check(start_copy(to, from, bytes, stream), "copy a tensor"));
  return driver_check(cuda_driver.stream_synchronize(stream), "copy a tensor");
}

static kiln_status copy(Executor *executor, Binding to, Binding from, size_t bytes, void *stream) {
  if (!stream) stream = ((CudaExecutor *)executor)->stream;
  TRY(device_enter(device_of(executor->program)));
  const kiln_status status = copy_and_wait(to, from, bytes, stream);
  device_leave(device_of(executor->program));
  return status;
}

const DeviceMemory cuda_device_memory = {allocate, release, copy};
