// Finds out what a GPU can do, and moves memory to and from it.
#include "backends/cuda/driver/device.h"

#include "backends/cuda/driver/device_limits.h"
#include "backends/cuda/driver/driver.h"
#include "base/library.h"
#include "base/numbers.h"

enum { MAPPED_BYTES = 256 << 10 };

static kiln_status find_handle(int32_t index, int *handle) {
  int count = 0;
  TRY(driver_check(cuda_driver.device_count(&count), "count the GPUs"));
  if (index < 0 || index >= count)
    return fail(KILN_ERROR_DEVICE, "there is no GPU %d; the driver sees %d, numbered from 0", index, count);
  return driver_check(cuda_driver.device_get(handle, index), "find the GPU");
}

static kiln_status read_attributes(int handle, Device *device) {
  int32_t major = 0, minor = 0, opt_in_bytes = 0;
  const struct {
    int attribute;
    int32_t *value;
  } attributes[] = {
      {DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {DRIVER_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &device->cache_bytes},
      {DRIVER_DEVICE_ATTRIBUTE_INTEGRATED, &device->integrated},
      {DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->target.multiprocessors},
      {DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, &device->target.block_shared_bytes},
      {DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &opt_in_bytes},
      {DRIVER_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, &device->target.block_registers},
      {DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, &device->target.multiprocessor_shared_bytes},
      {DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, &device->target.multiprocessor_threads},
  };
  for (size_t i = 0; i < COUNT_OF(attributes); i++)
    TRY(driver_check(cuda_driver.device_attribute(attributes[i].value, attributes[i].attribute, handle),
                     "read the GPU's limits"));
  device->target.architecture = major * 10 + minor;
  device->target.block_shared_bytes = (int32_t)max64(device->target.block_shared_bytes, opt_in_bytes);
  return KILN_OK;
}

kiln_status device_describe(int32_t index, Device *device) {
  int handle;
  TRY(driver_open());
  TRY(find_handle(index, &handle));
  *device =
      (Device){.index = index, .target.dependent_launch = cuda_driver.graph_add_edges, .mapped_bytes = MAPPED_BYTES};
  TRY(driver_check(cuda_driver.version(&device->target.cuda_version), "read the driver's version"));
  TRY(driver_check(cuda_driver.device_name(device->target.name, sizeof device->target.name - 1, handle),
                   "read the GPU's name"));
  TRY(read_attributes(handle, device));
  if (device->target.architecture < OLDEST_ARCHITECTURE)
    return fail(KILN_ERROR_DEVICE, "the %s is an sm_%d, and Kiln needs sm_%d or later; use --device cpu",
                device->target.name, device->target.architecture, OLDEST_ARCHITECTURE);
  return device_limit(device, environment_setting("KILN_CUDA_LIMITS"));
}

kiln_status device_open(int32_t index, Device *device) {
  int handle;
  void *context;
  TRY(device_describe(index, device));
  TRY(find_handle(index, &handle));
  TRY(driver_check(cuda_driver.context_retain(&context, handle), "start using the GPU"));
  device->context = context;
  return KILN_OK;
}

void device_close(Device *device) {
  int handle;
  if (device->context && cuda_driver.device_get(&handle, device->index) == DRIVER_SUCCESS)
    (cuda_driver.context_release ? cuda_driver.context_release : cuda_driver.context_release_10)(handle);
  device->context = NULL;
}

// While any thread captures a stream, CUDA by default refuses allocations and waits on all threads, in case they were
// meant to be replayed. Kiln's never are, so a thread that has entered a device is in the relaxed mode.
static _Thread_local struct { int depth, callers_mode; } entered;

kiln_status device_enter(const Device *device) {
  TRY(driver_check_process());
  TRY(driver_check(cuda_driver.context_push(device->context), "use the GPU"));
  if (entered.depth++) return KILN_OK;
  entered.callers_mode = DRIVER_STREAM_CAPTURE_MODE_RELAXED;
  cuda_driver.capture_mode(&entered.callers_mode);
  return KILN_OK;
}

void device_leave(const Device *device) {
  (void)device;
  void *context;
  if (!--entered.depth) cuda_driver.capture_mode(&entered.callers_mode);
  cuda_driver.context_pop(&context);
}

bool device_finds_pinned(const void *data, size_t bytes) {
  int attributes[] = {DRIVER_POINTER_ATTRIBUTE_MEMORY_TYPE, DRIVER_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                      DRIVER_POINTER_ATTRIBUTE_RANGE_SIZE};
  unsigned type = 0;
  DevicePointer start = 0;
  size_t size = 0;
  const int result = cuda_driver.pointer_attributes(COUNT_OF(attributes), attributes, (void *[]){&type, &start, &size},
                                                    (uintptr_t)data);
  const size_t offset = (uintptr_t)data - start;
  return result == DRIVER_SUCCESS && type == DRIVER_MEMORYTYPE_HOST && offset < size && bytes <= size - offset;
}

kiln_status device_find_capture(void *stream, uint64_t *capture) {
  int status = DRIVER_STREAM_CAPTURE_STATUS_NONE;
  uint64_t id = 0;
  if (stream) TRY(driver_check(cuda_driver.capture_status(stream, &status, &id), "use the stream"));
  *capture = status == DRIVER_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
  return KILN_OK;
}

kiln_status device_create_event(void **event) {
  void *created;
  TRY(driver_check(cuda_driver.event_create(&created, DRIVER_EVENT_DISABLE_TIMING), "create an event"));
  *event = created;
  return KILN_OK;
}

kiln_status device_create_stream(void **stream) {
  void *created;
  TRY(driver_check(cuda_driver.stream_create(&created, DRIVER_STREAM_NON_BLOCKING), "create a stream"));
  *stream = created;
  return KILN_OK;
}

static kiln_status fail_for_room(size_t bytes) {
  const double mebibyte = 1 << 20;
  size_t free_bytes = 0, total_bytes = 0;
  cuda_driver.memory_info(&free_bytes, &total_bytes);
  return fail(KILN_ERROR_MEMORY,
              "the GPU has no room for %.1f MiB more (%.1f of %.1f MiB are free); free some of its memory, or use a "
              "smaller --batch",
              (double)bytes / mebibyte, (double)free_bytes / mebibyte, (double)total_bytes / mebibyte);
}

kiln_status device_allocate(size_t bytes, DevicePointer *memory) {
  DevicePointer address = 0;
  const int result = cuda_driver.allocate(&address, bytes ? bytes : 1);
  if (result == DRIVER_ERROR_OUT_OF_MEMORY) return fail_for_room(bytes);
  TRY(driver_check(result, "allocate memory on the GPU"));
  *memory = address;
  return KILN_OK;
}

void device_free(DevicePointer memory) {
  if (memory) cuda_driver.release(memory);
}

// Uploads and fills may return while they are still under way in the default stream, which other streams ignore.
static kiln_status complete(int result, const char *action) {
  return driver_check(result == DRIVER_SUCCESS ? cuda_driver.stream_synchronize(NULL) : result, action);
}

kiln_status device_upload(DevicePointer to, const void *from, size_t bytes) {
  return bytes ? complete(cuda_driver.upload(to, from, bytes), "copy to the GPU") : KILN_OK;
}

kiln_status device_download(void *to, DevicePointer from, size_t bytes) {
  return bytes ? driver_check(cuda_driver.download(to, from, bytes), "copy from the GPU") : KILN_OK;
}

kiln_status device_fill(DevicePointer to, uint8_t byte, size_t bytes) {
  return bytes ? complete(cuda_driver.fill(to, byte, bytes), "fill memory on the GPU") : KILN_OK;
}
