// Loads functions, and builds CUDA graphs of kernel nodes by hand, which unlike stream capture disturbs no other
// thread.
#include "backends/cuda/driver/launch.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/tensor_map.h"
#include "base/numbers.h"

enum { PARAMETER_BYTES = 4096, SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10 };

// ---- Functions

static kiln_status check_resources(const Device *device, const Kernel *kernel, void *entry) {
  const char *action = "read a kernel's needs";
  int threads, registers, fixed_shared;
  TRY(driver_check(cuda_driver.function_get(&threads, DRIVER_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, entry), action));
  TRY(driver_check(cuda_driver.function_get(&registers, DRIVER_FUNC_ATTRIBUTE_NUM_REGS, entry), action));
  TRY(driver_check(cuda_driver.function_get(&fixed_shared, DRIVER_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, entry), action));
  // Registers are handed out to whole warps, eight for each thread at a time.
  if (kernel->threads > threads ||
      round_up(registers, 8) * round_up(kernel->threads, 32) > device->target.block_registers)
    return fail(KILN_ERROR_LIMIT, "kernel %s needs %d registers for each of %d threads, and a block may have %d",
                kernel->tactic, registers, kernel->threads, device->target.block_registers);
  if (fixed_shared + kernel->shared_bytes > device->target.block_shared_bytes)
    return fail(KILN_ERROR_LIMIT, "kernel %s needs %d bytes of shared memory, and a block may have %d", kernel->tactic,
                fixed_shared + kernel->shared_bytes, device->target.block_shared_bytes);
  if (fixed_shared + kernel->shared_bytes <= SHARED_BYTES_WITHOUT_OPT_IN) return KILN_OK;
  return driver_check(
      cuda_driver.function_set(entry, DRIVER_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->shared_bytes),
      "give a kernel its shared memory");
}

static kiln_status prepare_entry(const Device *device, const Kernel *kernel, Function *function) {
  TRY(driver_check(cuda_driver.module_function(&function->entry, function->module, "step"), "find a kernel's entry"));
  TRY(check_resources(device, kernel, function->entry));
  if (device->target.carveout < 0) return KILN_OK;
  return driver_check(cuda_driver.function_set(function->entry, DRIVER_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                               device->target.carveout),
                      "set a kernel's share of L1");
}

kiln_status function_load(const Device *device, const Kernel *kernel, Span code, Function *function) {
  *function = (Function){0};
  void *module;
  const int result = cuda_driver.module_load(&module, code.data);
  if (result == DRIVER_ERROR_INVALID_IMAGE || result == DRIVER_ERROR_NO_BINARY_FOR_GPU ||
      result == DRIVER_ERROR_INVALID_PTX || result == DRIVER_ERROR_UNSUPPORTED_PTX_VERSION)
    return fail(
        KILN_ERROR_UNSUPPORTED,
        "the driver, which is for CUDA %d.%d, refuses the code of kernel %s (CUDA error %d); update the driver, "
        "or set KILN_CUDA_NVRTC to an NVRTC that is no newer",
        device->target.cuda_version / 1000, device->target.cuda_version % 1000 / 10, kernel->tactic, result);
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

kiln_status function_load_once(const Device *device, const Kernel *kernel, Span code, uint64_t key,
                               Function *function) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static LastingFunction slots[64];
  unsigned long long context;
  if (!cuda_driver.context_id) return function_load(device, kernel, code, function);
  TRY(driver_check(cuda_driver.context_id(device->context, &context), "identify the GPU's context"));
  key ^= device->target.kind;
  pthread_mutex_lock(&lock);
  LastingFunction *slot = slots, *end = slots + COUNT_OF(slots);
  while (slot < end && slot->entry && (slot->key != key || slot->device != device->index)) slot++;
  const bool is_loaded = slot < end && slot->entry && slot->context == context;
  const kiln_status status = is_loaded ? KILN_OK : function_load(device, kernel, code, function);
  if (status == KILN_OK && slot < end) {
    if (!is_loaded) *slot = (LastingFunction){key, device->index, context, function->entry};
    *function = (Function){.entry = slot->entry};
  }
  pthread_mutex_unlock(&lock);
  return status;
}

void function_unload(Function *function) {
  if (function->module) cuda_driver.module_unload(function->module);
  *function = (Function){0};
}

// ---- Graphs

struct Replay {
  void *graph, **nodes;  // kept for replay_update
  void *instance;        // NULL when there is nothing to launch
  bool warm;             // the first launch also moves the graph to the device, so it is never timed
};

// Lays out the kernel's `Arguments`.
static kiln_status pack_arguments(const Launch *launch, uint8_t *packed) {
  const Argument *arguments = launch->kernel->arguments.items;
  const size_t count = launch->kernel->arguments.count;
  const uint32_t flags[] = {launch->eager, launch->backwards, 0};
  size_t maps = 0;
  for (size_t i = 0; i < count; i++) maps += arguments[i].kind == ARGUMENT_TENSOR_MAP;
  if (maps * TENSOR_MAP_BYTES + (count - maps) * sizeof(DevicePointer) + sizeof flags > PARAMETER_BYTES)
    return fail(KILN_ERROR_INTERNAL, "its arguments take more than %d bytes", PARAMETER_BYTES);
  uint8_t *map = packed, *pointer = packed + maps * TENSOR_MAP_BYTES;
  for (size_t i = 0; i < count; i++) {
    if (arguments[i].kind == ARGUMENT_TENSOR_MAP) {
      TRY(tensor_map_encode(&arguments[i].map, launch->pointers[i], map));
      map += TENSOR_MAP_BYTES;
    } else {
      memcpy(pointer, &launch->pointers[i], sizeof(DevicePointer));
      pointer += sizeof(DevicePointer);
    }
  }
  memcpy(pointer, flags, sizeof flags);
  return KILN_OK;
}

// Adds a node for the launch, or changes the one that is there.
static kiln_status set_node(Replay *replay, size_t index, const Launch *launch) {
  _Alignas(TENSOR_MAP_BYTES) uint8_t packed[PARAMETER_BYTES] = {0};
  TRY(pack_arguments(launch, packed));
  const Kernel *kernel = launch->kernel;
  const KernelNode description = {launch->function->entry,
                                  {(unsigned)kernel->blocks, 1, 1},
                                  {(unsigned)kernel->threads, 1, 1},
                                  (unsigned)kernel->shared_bytes,
                                  (void *[]){packed},
                                  NULL};
  void **node = &replay->nodes[index];
  if (*node)
    return driver_check(cuda_driver.instance_update(replay->instance, *node, &description),
                        "change a kernel's arguments");
  return driver_check(cuda_driver.graph_add_kernel(node, replay->graph, NULL, 0, &description),
                      "add it to a CUDA graph");
}

static kiln_status add_edge(const Device *device, void *graph, void *from, void *to) {
  static const EdgeData early = {.from_port = DRIVER_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                 .type = DRIVER_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  return driver_check(device->target.dependent_launch ? cuda_driver.graph_add_edges(graph, &from, &to, &early, 1)
                                                      : cuda_driver.graph_add_edges_10(graph, &from, &to, 1),
                      "order the kernels of a CUDA graph");
}

static kiln_status add_launches(const Device *device, const Launch *launches, size_t count, bool in_order,
                                Replay *replay) {
  void *graph = replay->graph, **nodes = replay->nodes;
  for (size_t i = 0; i < count; i++) {
    if (set_node(replay, i, &launches[i]) != KILN_OK) return error_context("kernel %s", launches[i].kernel->tactic);
    if (in_order && i) TRY(add_edge(device, graph, nodes[i - 1], nodes[i]));
    for (int j = 0; !in_order && j < launches[i].after_count; j++)
      TRY(add_edge(device, graph, nodes[launches[i].after[j]], nodes[i]));
  }
  return KILN_OK;
}

static kiln_status instantiate(Replay *replay) {
  void *instance, *graph = replay->graph;
  TRY(driver_check(cuda_driver.instantiate ? cuda_driver.instantiate(&instance, graph, 0)
                                           : cuda_driver.instantiate_10(&instance, graph, NULL, NULL, 0),
                   "prepare a CUDA graph"));
  replay->instance = instance;
  return KILN_OK;
}

static kiln_status build(const Device *device, const Launch *launches, size_t count, bool in_order, Replay *replay) {
  void *graph;
  TRY(driver_check(cuda_driver.graph_create(&graph, 0), "create a CUDA graph"));
  replay->graph = graph;
  replay->nodes = HEAP_NEW(void *, count);
  TRY(replay->nodes ? add_launches(device, launches, count, in_order, replay) : error_status());
  return instantiate(replay);
}

kiln_status replay_create(const Device *device, const Launch *launches, size_t count, bool in_order, Replay **result) {
  Replay *replay = HEAP_NEW(Replay, 1);
  if (!replay) return error_status();
  const kiln_status status = count ? build(device, launches, count, in_order, replay) : KILN_OK;
  if (status == KILN_OK)
    *result = replay;
  else
    replay_free(replay);
  return status;
}

kiln_status replay_update(Replay *replay, size_t index, const Launch *launch) {
  return set_node(replay, index, launch);
}

kiln_status replay_start(Replay *replay, void *stream) {
  replay->warm = true;
  if (!replay->instance) return KILN_OK;
  return driver_check(cuda_driver.instance_launch(replay->instance, stream), "launch the kernels");
}

void replay_free(Replay *replay) {
  if (!replay) return;
  if (replay->instance) cuda_driver.instance_destroy(replay->instance);
  if (replay->graph) cuda_driver.graph_destroy(replay->graph);
  free(replay->nodes);
  free(replay);
}

// ---- Timing

typedef struct Stopwatch {
  void *stream, *start, *end;
} Stopwatch;

static kiln_status time_with(Stopwatch *watch, Replay *replay, int32_t repeats, double *seconds) {
  const char *action = "time the kernels";
  float milliseconds;
  TRY(driver_check(cuda_driver.stream_create(&watch->stream, 0), action));
  TRY(driver_check(cuda_driver.event_create(&watch->start, 0), action));
  TRY(driver_check(cuda_driver.event_create(&watch->end, 0), action));
  if (!replay->warm) TRY(replay_start(replay, watch->stream));
  TRY(driver_check(cuda_driver.event_record(watch->start, watch->stream), action));
  for (int32_t i = 0; i < repeats; i++) TRY(replay_start(replay, watch->stream));
  TRY(driver_check(cuda_driver.event_record(watch->end, watch->stream), action));
  TRY(driver_check(cuda_driver.event_finish(watch->end), "run the kernels"));
  TRY(driver_check(cuda_driver.event_elapsed(&milliseconds, watch->start, watch->end), action));
  *seconds = milliseconds * 1e-3;
  return KILN_OK;
}

kiln_status replay_time(Replay *replay, int32_t repeats, double *seconds) {
  Stopwatch watch = {0};
  const kiln_status status = time_with(&watch, replay, repeats, seconds);
  if (watch.start) cuda_driver.event_destroy(watch.start);
  if (watch.end) cuda_driver.event_destroy(watch.end);
  if (watch.stream) cuda_driver.stream_destroy(watch.stream);
  return status;
}

kiln_status replay_best_time(Replay *replay, double trial_seconds, double *seconds) {
  enum { TRIALS = 3, MOST_REPEATS = 200 };
  double best, total;
  TRY(replay_time(replay, 1, &best));
  const int32_t repeats = best * MOST_REPEATS < trial_seconds ? MOST_REPEATS : (int32_t)(trial_seconds / best) + 1;
  // Beside a replay that outlasts all the trials, noise is small.
  for (int trial = 0; trial < TRIALS && best < TRIALS * trial_seconds; trial++) {
    TRY(replay_time(replay, repeats, &total));
    if (total / repeats < best) best = total / repeats;
  }
  *seconds = best;
  return KILN_OK;
}
