// The part of the CUDA driver's interface that Kiln uses, declared here so that building Kiln needs no toolkit.
// A test holds every number, layout and signature in this file to the toolkit's cuda.h.
#ifndef KILN_BACKENDS_CUDA_DRIVER_H
#define KILN_BACKENDS_CUDA_DRIVER_H

#include "backends/cuda/driver/device.h"

// Each is the toolkit's name with DRIVER in place of CU or CUDA.
enum {
  DRIVER_SUCCESS = 0,
  DRIVER_ERROR_INVALID_VALUE = 1,
  DRIVER_ERROR_OUT_OF_MEMORY = 2,
  DRIVER_ERROR_NOT_INITIALIZED = 3,
  DRIVER_ERROR_STUB_LIBRARY = 34,
  DRIVER_ERROR_NO_DEVICE = 100,
  DRIVER_ERROR_INVALID_IMAGE = 200,
  DRIVER_ERROR_INVALID_CONTEXT = 201,
  DRIVER_ERROR_NO_BINARY_FOR_GPU = 209,
  DRIVER_ERROR_INVALID_PTX = 218,
  DRIVER_ERROR_UNSUPPORTED_PTX_VERSION = 222,
  DRIVER_ERROR_NOT_READY = 600,
  DRIVER_ERROR_LAUNCH_FAILED = 719,

  DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
  DRIVER_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK = 12,
  DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  DRIVER_DEVICE_ATTRIBUTE_INTEGRATED = 18,
  DRIVER_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
  DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
  DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
  DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,

  DRIVER_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
  DRIVER_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
  DRIVER_FUNC_ATTRIBUTE_NUM_REGS = 4,
  DRIVER_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  DRIVER_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,

  DRIVER_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  DRIVER_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
  DRIVER_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
  DRIVER_MEMORYTYPE_HOST = 1,

  DRIVER_STREAM_CAPTURE_MODE_RELAXED = 2,
  DRIVER_STREAM_CAPTURE_STATUS_NONE = 0,
  DRIVER_STREAM_CAPTURE_STATUS_ACTIVE = 1,
  DRIVER_STREAM_SET_CAPTURE_DEPENDENCIES = 1,

  DRIVER_MEMHOSTALLOC_DEVICEMAP = 2,
  DRIVER_STREAM_NON_BLOCKING = 1,
  DRIVER_EVENT_DISABLE_TIMING = 2,
  DRIVER_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
  DRIVER_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,

  DRIVER_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
  DRIVER_TENSOR_MAP_INTERLEAVE_NONE = 0,
  DRIVER_TENSOR_MAP_SWIZZLE_NONE = 0,
  DRIVER_TENSOR_MAP_SWIZZLE_32B = 1,
  DRIVER_TENSOR_MAP_SWIZZLE_64B = 2,
  DRIVER_TENSOR_MAP_SWIZZLE_128B = 3,
  DRIVER_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
  DRIVER_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0  // which fills with zeros
};

// CUDA_KERNEL_NODE_PARAMS_v1
typedef struct KernelNode {
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
} KernelNode;

// CUgraphEdgeData
typedef struct EdgeData {
  unsigned char from_port, to_port, type, reserved[5];
} EdgeData;

// X(member, exact symbol, need, parameters). Every function returns a result code. The required ones are all in
// CUDA 10.2, and in every driver since.
// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                                            \
  X(initialise,         cuInit,                       REQUIRED, (unsigned flags))                                      \
  X(version,            cuDriverGetVersion,           REQUIRED, (int *version))                                        \
  X(error_text,         cuGetErrorString,             REQUIRED, (int result, const char **text))                       \
  X(device_count,       cuDeviceGetCount,             REQUIRED, (int *count))                                          \
  X(device_get,         cuDeviceGet,                  REQUIRED, (int *device, int index))                              \
  X(device_name,        cuDeviceGetName,              REQUIRED, (char *name, int capacity, int device))                \
  X(device_attribute,   cuDeviceGetAttribute,         REQUIRED, (int *value, int attribute, int device))               \
  X(context_retain,     cuDevicePrimaryCtxRetain,     REQUIRED, (void **context, int device))                          \
  X(context_release,    cuDevicePrimaryCtxRelease_v2, OPTIONAL, (int device))                                          \
  X(context_release_10, cuDevicePrimaryCtxRelease,    REQUIRED, (int device))                                          \
  X(context_id,         cuCtxGetId,                   OPTIONAL, (void *context, unsigned long long *id))               \
  X(context_push,       cuCtxPushCurrent_v2,          REQUIRED, (void *context))                                       \
  X(context_pop,        cuCtxPopCurrent_v2,           REQUIRED, (void **context))                                      \
  X(memory_info,        cuMemGetInfo_v2,              REQUIRED, (size_t *free_bytes, size_t *total_bytes))             \
  X(allocate,           cuMemAlloc_v2,                REQUIRED, (DevicePointer *memory, size_t bytes))                 \
  X(release,            cuMemFree_v2,                 REQUIRED, (DevicePointer memory))                                \
  X(pinned_allocate,    cuMemHostAlloc,               REQUIRED, (void **memory, size_t bytes, unsigned flags))         \
  X(pinned_address,     cuMemHostGetDevicePointer_v2, REQUIRED, (DevicePointer *address, void *memory, unsigned flags))\
  X(pinned_release,     cuMemFreeHost,                REQUIRED, (void *memory))                                        \
  X(pointer_attributes, cuPointerGetAttributes,       REQUIRED, (unsigned count, int *attributes, void **values,       \
                                                                 DevicePointer address))                               \
  X(fill,               cuMemsetD8_v2,                REQUIRED, (DevicePointer to, unsigned char byte, size_t bytes))  \
  X(upload,             cuMemcpyHtoD_v2,              REQUIRED, (DevicePointer to, const void *from, size_t bytes))    \
  X(download,           cuMemcpyDtoH_v2,              REQUIRED, (void *to, DevicePointer from, size_t bytes))          \
  X(start_upload,       cuMemcpyHtoDAsync_v2,         REQUIRED, (DevicePointer to, const void *from, size_t bytes,     \
                                                                 void *stream))                                        \
  X(start_download,     cuMemcpyDtoHAsync_v2,         REQUIRED, (void *to, DevicePointer from, size_t bytes,           \
                                                                 void *stream))                                        \
  X(start_copy,         cuMemcpyDtoDAsync_v2,         REQUIRED, (DevicePointer to, DevicePointer from, size_t bytes,   \
                                                                 void *stream))                                        \
  X(stream_create,      cuStreamCreate,               REQUIRED, (void **stream, unsigned flags))                       \
  X(stream_destroy,     cuStreamDestroy_v2,           REQUIRED, (void *stream))                                        \
  X(stream_synchronize, cuStreamSynchronize,          REQUIRED, (void *stream))                                        \
  X(stream_wait,        cuStreamWaitEvent,            REQUIRED, (void *stream, void *event, unsigned flags))           \
  X(capture_mode,       cuThreadExchangeStreamCaptureMode, REQUIRED, (int *mode))                                      \
  X(capture_status,     cuStreamGetCaptureInfo,       REQUIRED, (void *stream, int *status, uint64_t *id))             \
  X(capture_graph,      cuStreamGetCaptureInfo_v2,    OPTIONAL, (void *stream, int *status, uint64_t *id,              \
                                                                 void **graph, void *const **after, size_t *count))    \
  X(capture_advance,    cuStreamUpdateCaptureDependencies, OPTIONAL, (void *stream, void **after, size_t count,        \
                                                                      unsigned flags))                                 \
  X(event_create,       cuEventCreate,                REQUIRED, (void **event, unsigned flags))                        \
  X(event_destroy,      cuEventDestroy_v2,            REQUIRED, (void *event))                                         \
  X(event_record,       cuEventRecord,                REQUIRED, (void *event, void *stream))                           \
  X(event_query,        cuEventQuery,                 REQUIRED, (void *event))                                         \
  X(event_synchronize,  cuEventSynchronize,           REQUIRED, (void *event))                                         \
  X(event_elapsed,      cuEventElapsedTime,           REQUIRED, (float *milliseconds, void *start, void *end))         \
  X(module_load,        cuModuleLoadData,             REQUIRED, (void **module, const void *code))                     \
  X(module_unload,      cuModuleUnload,               REQUIRED, (void *module))                                        \
  X(module_function,    cuModuleGetFunction,          REQUIRED, (void **function, void *module, const char *name))     \
  X(function_get,       cuFuncGetAttribute,           REQUIRED, (int *value, int attribute, void *function))           \
  X(function_set,       cuFuncSetAttribute,           REQUIRED, (void *function, int attribute, int value))            \
  X(launch,             cuLaunchKernel,               REQUIRED, (void *function, unsigned grid_x, unsigned grid_y,     \
      unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,      \
      void **parameters, void **extra))                                                                                \
  X(graph_create,       cuGraphCreate,                REQUIRED, (void **graph, unsigned flags))                        \
  X(graph_destroy,      cuGraphDestroy,               REQUIRED, (void *graph))                                         \
  X(graph_add_kernel,   cuGraphAddKernelNode,         REQUIRED, (void **node, void *graph, void *const *after,         \
                                                                 size_t count, const KernelNode *kernel))              \
  X(graph_add_child,    cuGraphAddChildGraphNode,     REQUIRED, (void **node, void *graph, void *const *after,         \
                                                                 size_t count, void *child))                           \
  X(graph_add_edges,    cuGraphAddDependencies_v2,    OPTIONAL, (void *graph, void *const *from, void *const *to,      \
                                                                 const EdgeData *data, size_t count))                  \
  X(graph_add_edges_10, cuGraphAddDependencies,       REQUIRED, (void *graph, void *const *from, void *const *to,      \
                                                                 size_t count))                                        \
  X(instantiate,        cuGraphInstantiateWithFlags,  OPTIONAL, (void **instance, void *graph, uint64_t flags))        \
  X(instantiate_10,     cuGraphInstantiate,           REQUIRED, (void **instance, void *graph, void **culprit,         \
                                                                 char *log, size_t capacity))                          \
  X(instance_update,    cuGraphExecKernelNodeSetParams, REQUIRED, (void *instance, void *node,                         \
                                                                   const KernelNode *kernel))                          \
  X(instance_launch,    cuGraphLaunch,                REQUIRED, (void *instance, void *stream))                        \
  X(instance_destroy,   cuGraphExecDestroy,           REQUIRED, (void *instance))                                      \
  X(encode_tiled,       cuTensorMapEncodeTiled,       OPTIONAL, (void *map, int type, uint32_t rank,                   \
      DevicePointer address, const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,                      \
      const uint32_t *steps, int interleave, int swizzle, int promotion, int fill))                                    \
  X(encode_im2col,      cuTensorMapEncodeIm2col,      OPTIONAL, (void *map, int type, uint32_t rank,                   \
      DevicePointer address, const uint64_t *sizes, const uint64_t *strides, const int *lower, const int *upper,       \
      uint32_t channels, uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, int promotion, int fill))
// clang-format on

typedef struct Driver {
#define DRIVER_MEMBER(member, symbol, need, parameters) int(*member) parameters;  // NOLINT(bugprone-macro-parentheses)
  DRIVER_FUNCTIONS(DRIVER_MEMBER)
#undef DRIVER_MEMBER
} Driver;

// Valid, and never changed again, once driver_open has succeeded.
extern Driver cuda_driver;

// Loads libcuda, or the library that the setting KILN_CUDA_DRIVER names. Any thread may call it, any number of times.
kiln_status driver_open(void);
// Whether the last driver_open found that the machine has no driver, or no GPU that the process may see.
bool driver_is_absent(void);
// Fails in the child of a process that had started the driver, where CUDA cannot be used.
kiln_status driver_check_process(void);

// Records "cannot ACTION: the driver's reason".
void driver_fail(int result, const char *action);
static inline kiln_status driver_check(int result, const char *action) {
  return result == DRIVER_SUCCESS ? KILN_OK : (driver_fail(result, action), error_status());
}

#endif
