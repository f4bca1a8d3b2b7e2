// The stand-in's one device and its primary context.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "standin/standin.h"

StandinControls standin_controls;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int context_holds;
static unsigned long long context_id;
static _Thread_local int context_depth;

int enter_driver(void) {
  pthread_mutex_lock(&lock);
  return context_depth > 0 && context_holds > 0 ? DRIVER_SUCCESS : refuse("the driver was called with no context");
}

int leave_driver(int result) {
  pthread_mutex_unlock(&lock);
  return result;
}

int refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(standin_controls.fault, sizeof standin_controls.fault, format, arguments);
  va_end(arguments);
  if (!standin_controls.quiet) fprintf(stderr, "stand-in: %s\n", standin_controls.fault);
  return DRIVER_ERROR_INVALID_VALUE;
}

bool object_may_be_created(void) {
  standin_controls.allocations++;
  if (standin_controls.failing_allocation > 0 && --standin_controls.failing_allocation == 0) return false;
  standin_controls.live_objects++;
  return true;
}

void *object_create(size_t bytes) { return object_may_be_created() ? calloc(1, bytes) : NULL; }

int object_destroy(void *object) {
  standin_controls.live_objects--;
  free(object);
  return DRIVER_SUCCESS;
}

__attribute__((constructor)) static void read_settings(void) {
  const char *reverse = getenv("STANDIN_REVERSE"), *failing = getenv("STANDIN_FAILING_ALLOCATION");
  standin_controls.reverse = reverse && *reverse == '1';
  standin_controls.failing_allocation = failing ? (int)strtol(failing, NULL, 10) : 0;
}

// As the real driver, it has no device when that is hidden, and cannot be started again after a fork.
int cuInit(unsigned flags) {
  static pid_t process;
  if (getenv("STANDIN_HIDDEN")) return DRIVER_ERROR_NO_DEVICE;
  if (!process) process = getpid();
  return flags ? DRIVER_ERROR_INVALID_VALUE : process == getpid() ? DRIVER_SUCCESS : DRIVER_ERROR_NOT_INITIALIZED;
}

int cuDriverGetVersion(int *version) {
  *version = pose.version;
  return DRIVER_SUCCESS;
}

int cuGetErrorString(int result, const char **text) {
  *text = result == DRIVER_ERROR_OUT_OF_MEMORY ? "out of memory" : standin_controls.fault;
  return DRIVER_SUCCESS;
}

int cuDeviceGetCount(int *count) {
  *count = 1;
  return DRIVER_SUCCESS;
}

int cuDeviceGet(int *device, int index) {
  *device = 0;
  return index ? refuse("there is no device %d", index) : DRIVER_SUCCESS;
}

int cuDeviceGetName(char *name, int capacity, int device) {
  snprintf(name, (size_t)capacity, "%s", pose.name);
  return cuDeviceGet(&device, device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  switch (attribute) {
    case DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = 48 << 10; break;
    case DRIVER_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: *value = pose.block_registers; break;
    case DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = pose.multiprocessors; break;
    case DRIVER_DEVICE_ATTRIBUTE_INTEGRATED: *value = pose.integrated; break;
    case DRIVER_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 256 << 10; break;
    case DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
    case DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = pose.architecture / 10; break;
    case DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = pose.architecture % 10; break;
    case DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = pose.multiprocessor_shared_bytes; break;
    case DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = pose.opt_in_shared_bytes; break;
    default: return refuse("device attribute %d is unknown", attribute);
  }
  return cuDeviceGet(&device, device);
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  pthread_mutex_lock(&lock);
  if (!object_may_be_created()) return leave_driver(DRIVER_ERROR_OUT_OF_MEMORY);
  if (!context_holds++) context_id++;
  *context = &context_holds;
  return leave_driver(cuDeviceGet(&device, device));
}

int cuDevicePrimaryCtxRelease(int device) {
  pthread_mutex_lock(&lock);
  if (!context_holds) return leave_driver(refuse("the context was released too often"));
  if (!--context_holds) modules_unload_all();
  standin_controls.live_objects--;
  return leave_driver(cuDeviceGet(&device, device));
}

int cuDevicePrimaryCtxRelease_v2(int device) { return cuDevicePrimaryCtxRelease(device); }

int cuCtxGetId(void *context, unsigned long long *id) {
  *id = context_id;
  return context == &context_holds ? DRIVER_SUCCESS : DRIVER_ERROR_INVALID_CONTEXT;
}

int cuCtxPushCurrent_v2(void *context) {
  if (context != &context_holds) return DRIVER_ERROR_INVALID_CONTEXT;
  context_depth++;
  return DRIVER_SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
  if (!context_depth) return DRIVER_ERROR_INVALID_CONTEXT;
  context_depth--;
  *context = &context_holds;
  return DRIVER_SUCCESS;
}
