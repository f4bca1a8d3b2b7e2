// The entry points that answer or print something. A kernel's "code" is its source, and a module is a copy of that.
#include "driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

// An address is the number of its allocation and then the offset, so that equal programs have equal addresses.
enum { OFFSET_BITS = 40, CUDA_VERSION = 12090, MAP_BYTES = 128, SCALAR_ARGUMENTS = 3 };

static bool printing;
static uint64_t allocations;
static uintptr_t launches;

#define TRACE(...) (printing ? printf(__VA_ARGS__) : 0)
#define ANSWER(place, value) (*(place) = (value), DRIVER_SUCCESS)

// ---- The device

int cuDriverGetVersion(int *version) { return ANSWER(version, CUDA_VERSION); }
int cuDeviceGetCount(int *count) { return ANSWER(count, 1); }
int cuDeviceGet(int *device, int index) { return ANSWER(device, index); }

int cuDeviceGetName(char *name, int capacity, int device) {
  snprintf(name, (size_t)capacity, "traced H100 %d", device);
  return DRIVER_SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  (void)device;
  switch (attribute) {
    case DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return ANSWER(value, 48 << 10);
    case DRIVER_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return ANSWER(value, 65536);
    case DRIVER_DEVICE_ATTRIBUTE_INTEGRATED: return ANSWER(value, 0);
    case DRIVER_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return ANSWER(value, 50 << 20);
    case DRIVER_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return ANSWER(value, 132);
    case DRIVER_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return ANSWER(value, 2048);
    case DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return ANSWER(value, 9);
    case DRIVER_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return ANSWER(value, 0);
    case DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return ANSWER(value, 228 << 10);
    case DRIVER_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return ANSWER(value, 227 << 10);
    default: return DRIVER_ERROR_INVALID_VALUE;
  }
}

// Each program holds the context, so a trace starts here.
int cuDevicePrimaryCtxRetain(void **context, int device) {
  (void)device;
  printing = true;
  allocations = launches = 0;
  return ANSWER(context, &printing);
}

int cuCtxGetId(void *context, unsigned long long *id) { return ANSWER(id, context != NULL); }

int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
  (void)start, (void)end;
  return ANSWER(milliseconds, 1000);
}

// ---- Memory

int cuMemAlloc_v2(DevicePointer *memory, size_t bytes) {
  TRACE("memory %zu\n", bytes);
  return ANSWER(memory, ++allocations << OFFSET_BITS);
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  (void)flags;
  return (*memory = calloc(1, bytes)) ? DRIVER_SUCCESS : DRIVER_ERROR_OUT_OF_MEMORY;
}

int cuMemHostGetDevicePointer_v2(DevicePointer *address, void *memory, unsigned flags) {
  (void)memory, (void)flags;
  return ANSWER(address, ++allocations << OFFSET_BITS);
}

int cuMemFreeHost(void *memory) {
  free(memory);
  return DRIVER_SUCCESS;
}

int cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t bytes) {
  TRACE("upload %" PRIx64 ": %zu bytes, hash %016" PRIx64 "\n", (uint64_t)to, bytes, hash_bytes(from, bytes, 0));
  return DRIVER_SUCCESS;
}

// ---- Tensor maps, which hold their address and a hash of their geometry

static int encode(void *map, uint32_t rank, DevicePointer address, const uint64_t *sizes, const uint64_t *strides,
                  uint64_t hash) {
  hash = hash_bytes(strides, (rank - 1) * sizeof *strides, hash_bytes(sizes, rank * sizeof *sizes, hash));
  memcpy(map, (uint64_t[MAP_BYTES / sizeof(uint64_t)]){address, 0, hash}, MAP_BYTES);
  // As the real driver does, this refuses an address or a stride that TMA cannot use.
  uint64_t low_bits = address;
  for (uint32_t i = 0; i + 1 < rank; i++) low_bits |= strides[i];
  return low_bits % 16 ? DRIVER_ERROR_INVALID_VALUE : DRIVER_SUCCESS;
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, DevicePointer address, const uint64_t *sizes,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                           int swizzle, int promotion, int fill) {
  const int64_t rest[] = {type, box[0], box[1], steps[0], steps[1], interleave, swizzle, promotion, fill};
  return encode(map, rank, address, sizes, strides, hash_bytes(rest, sizeof rest, 0));
}

int cuTensorMapEncodeIm2col(void *map, int type, uint32_t rank, DevicePointer address, const uint64_t *sizes,
                            const uint64_t *strides, const int *lower, const int *upper, uint32_t channels,
                            uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, int promotion,
                            int fill) {
  const int64_t rest[] = {type,     lower[0], lower[1],   upper[0], upper[1],  channels, pixels,
                          steps[1], steps[2], interleave, swizzle,  promotion, fill};
  return encode(map, rank, address, sizes, strides, hash_bytes(rest, sizeof rest, 0));
}

// ---- The compiler, and modules

int nvrtcVersion(int *major, int *minor) {
  *major = CUDA_VERSION / 1000;
  return ANSWER(minor, CUDA_VERSION % 1000 / 10);
}

int nvrtcGetNumSupportedArchs(int *count) { return ANSWER(count, 1); }
int nvrtcGetSupportedArchs(int *architectures) { return ANSWER(architectures, 90); }

int nvrtcCreateProgram(void **program, const char *source, const char *name, int count, const char *const *headers,
                       const char *const *header_names) {
  (void)name, (void)count, (void)headers, (void)header_names;
  return cuModuleLoadData(program, source);
}

int nvrtcDestroyProgram(void **program) { return cuModuleUnload(*program); }
int nvrtcGetCUBINSize(void *program, size_t *size) { return ANSWER(size, strlen(program) + 1); }

int nvrtcGetCUBIN(void *program, char *code) {
  memcpy(code, program, strlen(program) + 1);
  return COMPILER_SUCCESS;
}

int cuModuleLoadData(void **module, const void *code) {
  return (*module = strdup(code)) ? DRIVER_SUCCESS : DRIVER_ERROR_OUT_OF_MEMORY;
}

int cuModuleUnload(void *module) { return cuMemFreeHost(module); }

int cuModuleGetFunction(void **function, void *module, const char *name) {
  (void)name;
  return ANSWER(function, module);
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
  (void)function;
  return ANSWER(value, attribute == DRIVER_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}

// ---- CUDA graphs. A node is its number.

int cuGraphCreate(void **graph, unsigned flags) {
  (void)flags;
  return ANSWER(graph, &launches);
}

// Only the source says how long the arguments are: `struct Arguments` has the tensor maps, then the pointers, and then
// a line of scalars.
static void print_arguments(const char *source, const uint64_t *words) {
  const char *line = strstr(source, "struct Arguments {");
  for (; (line = strchr(line, '\n') + 1), strncmp(line, "  u32 ", 6) != 0;) {
    const bool is_map = strncmp(line, "  TensorMap ", 12) == 0;
    printf(" %" PRIx64, words[0]);
    if (is_map) printf("(map %016" PRIx64 ")", words[2]);
    words += is_map ? MAP_BYTES / sizeof *words : 1;
  }
  uint32_t scalars[SCALAR_ARGUMENTS];
  memcpy(scalars, words, sizeof scalars);
  for (int i = 0; i < SCALAR_ARGUMENTS; i++) printf(" %" PRIu32, scalars[i]);
}

int cuGraphAddKernelNode(void **node, void *graph, void *const *after, size_t count, const KernelNode *kernel) {
  (void)graph, (void)after, (void)count;
  if (printing) {
    printf("launch %u blocks, %u threads, %u bytes shared:", kernel->grid[0], kernel->block[0], kernel->shared_bytes);
    print_arguments(kernel->function, kernel->parameters[0]);
    printf("\n%s", (const char *)kernel->function);
  }
  return ANSWER(node, (void *)++launches);  // NOLINT(performance-no-int-to-ptr)
}

int cuGraphAddDependencies(void *graph, void *const *from, void *const *to, size_t count) {
  (void)graph;
  for (size_t i = 0; i < count; i++) TRACE("after %" PRIdPTR "\n", (intptr_t)from[i] - (intptr_t)to[i]);
  return DRIVER_SUCCESS;
}

int cuGraphAddDependencies_v2(void *graph, void *const *from, void *const *to, const EdgeData *data, size_t count) {
  (void)data;
  return cuGraphAddDependencies(graph, from, to, count);
}

// The later graphs hold the same kernels, with other ways for the data to come and go.
int cuGraphInstantiateWithFlags(void **instance, void *graph, uint64_t flags) {
  (void)flags;
  printing = false;
  return ANSWER(instance, graph);
}

// The base's errors need a home in this library too.
ErrorState *kiln_internal_error(void) {
  static _Thread_local ErrorState state;
  return &state;
}
