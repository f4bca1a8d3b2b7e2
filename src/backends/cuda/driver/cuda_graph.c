// Builds CUDA graphs of kernel nodes by hand, which unlike stream capture disturbs no other thread.
#include "backends/cuda/driver/cuda_graph.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/tensor_map.h"
#include "base/arena.h"

enum { PARAMETER_BYTES = 4096 };

struct CudaGraph {
  void *handle, **nodes;  // kept for cuda_graph_update
  void *instance;         // NULL when there is nothing to launch
  bool warm;              // the first launch also moves the graph to the device, so it is never timed
};

// Lays out the kernel's `Arguments`.
static kiln_status pack_arguments(const BoundLaunch *bound, uint8_t *packed) {
  const Launch *launch = &bound->launch;
  const Parameter *arguments = launch->parameters;
  const size_t count = (size_t)launch->parameter_count;
  const uint32_t flags[] = {launch->early, launch->backwards, 0};
  size_t maps = 0;
  for (size_t i = 0; i < count; i++) maps += arguments[i].kind == PARAMETER_TENSOR_MAP;
  if (maps * TENSOR_MAP_BYTES + (count - maps) * sizeof(DevicePointer) + sizeof flags > PARAMETER_BYTES)
    return fail(KILN_ERROR_INTERNAL, "its arguments take more than %d bytes", PARAMETER_BYTES);
  uint8_t *map = packed, *pointer = packed + maps * TENSOR_MAP_BYTES;
  for (size_t i = 0; i < count; i++) {
    if (arguments[i].kind == PARAMETER_TENSOR_MAP) {
      TRY(tensor_map_encode(&arguments[i].map, bound->pointers[i], map));
      map += TENSOR_MAP_BYTES;
    } else {
      memcpy(pointer, &bound->pointers[i], sizeof(DevicePointer));
      pointer += sizeof(DevicePointer);
    }
  }
  memcpy(pointer, flags, sizeof flags);
  return KILN_OK;
}

// Adds a node for the launch, or changes the one that is there.
static kiln_status set_node(CudaGraph *graph, size_t index, const BoundLaunch *bound) {
  _Alignas(TENSOR_MAP_BYTES) uint8_t packed[PARAMETER_BYTES] = {0};
  TRY(pack_arguments(bound, packed));
  const Launch *launch = &bound->launch;
  const KernelNode description = {bound->function->entry,
                                  {(unsigned)launch->blocks, 1, 1},
                                  {(unsigned)launch->threads, 1, 1},
                                  (unsigned)launch->shared_bytes,
                                  (void *[]){packed},
                                  NULL};
  void **node = &graph->nodes[index];
  if (*node)
    return driver_check(cuda_driver.instance_update(graph->instance, *node, &description),
                        "change a kernel's arguments");
  return driver_check(cuda_driver.graph_add_kernel(node, graph->handle, NULL, 0, &description),
                      "add it to a CUDA graph");
}

static kiln_status add_edge(void *handle, void *from, void *to, const BoundLaunch *earlier, const CudaFunction *later) {
  static const EdgeData early = {.from_port = DRIVER_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                 .type = DRIVER_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  return driver_check(later->dependent_launch && !earlier->launch.writes_sizes
                          ? cuda_driver.graph_add_edges(handle, &from, &to, &early, 1)
                          : cuda_driver.graph_add_edges_10(handle, &from, &to, 1),
                      "order the kernels of a CUDA graph");
}

static kiln_status add_launches(const BoundLaunch *launches, size_t count, bool in_order, CudaGraph *graph) {
  void *handle = graph->handle, **nodes = graph->nodes;
  for (size_t i = 0; i < count; i++) {
    if (set_node(graph, i, &launches[i]) != KILN_OK) return error_context("kernel %s", launches[i].launch.tactic);
    if (in_order && i) TRY(add_edge(handle, nodes[i - 1], nodes[i], &launches[i - 1], launches[i].function));
    for (int j = 0; !in_order && j < launches[i].launch.after_count; j++)
      TRY(add_edge(handle, nodes[launches[i].launch.after[j]], nodes[i], &launches[launches[i].launch.after[j]],
                   launches[i].function));
  }
  return KILN_OK;
}

static kiln_status instantiate(CudaGraph *graph) {
  void *instance, *handle = graph->handle;
  TRY(driver_check(cuda_driver.instantiate ? cuda_driver.instantiate(&instance, handle, 0)
                                           : cuda_driver.instantiate_10(&instance, handle, NULL, NULL, 0),
                   "prepare a CUDA graph"));
  graph->instance = instance;
  return KILN_OK;
}

static kiln_status build(const BoundLaunch *launches, size_t count, bool in_order, CudaGraph *graph) {
  void *handle;
  TRY(driver_check(cuda_driver.graph_create(&handle, 0), "create a CUDA graph"));
  graph->handle = handle;
  graph->nodes = HEAP_NEW(void *, count);
  return graph->nodes ? add_launches(launches, count, in_order, graph) : error_status();
}

kiln_status cuda_graph_create(const BoundLaunch *launches, size_t count, bool in_order, CudaGraph **result) {
  CudaGraph *graph = HEAP_NEW(CudaGraph, 1);
  if (!graph) return error_status();
  kiln_status status = count ? build(launches, count, in_order, graph) : KILN_OK;
  if (status == KILN_OK && count) status = instantiate(graph);
  if (status == KILN_OK)
    *result = graph;
  else
    cuda_graph_free(graph);
  return status;
}

kiln_status cuda_graph_update(CudaGraph *graph, size_t index, const BoundLaunch *bound) {
  return set_node(graph, index, bound);
}

kiln_status cuda_graph_launch(CudaGraph *graph, void *stream) {
  graph->warm = true;
  if (!graph->instance) return KILN_OK;
  return driver_check(cuda_driver.instance_launch(graph->instance, stream), "launch the kernels");
}

static kiln_status join_capture(const CudaGraph *graph, void *stream) {
  const char *action = "join the stream's capture";
  int status;
  void *parent = NULL, *node, *const *after = NULL;
  size_t count = 0;
  TRY(driver_check(cuda_driver.capture_graph(stream, &status, NULL, &parent, &after, &count), action));
  TRY(driver_check(cuda_driver.graph_add_child(&node, parent, after, count, graph->handle), action));
  return driver_check(cuda_driver.capture_advance(stream, &node, 1, DRIVER_STREAM_SET_CAPTURE_DEPENDENCIES), action);
}

kiln_status cuda_graph_capture(const BoundLaunch *launches, size_t count, bool in_order, void *stream) {
  if (!cuda_driver.capture_graph || !cuda_driver.capture_advance)
    return fail(KILN_ERROR_UNSUPPORTED,
                "a run in a stream that is being captured needs a driver for CUDA 11.3 or later");
  if (!count) return KILN_OK;
  CudaGraph *graph = HEAP_NEW(CudaGraph, 1);
  kiln_status status = graph ? build(launches, count, in_order, graph) : error_status();
  if (status == KILN_OK) status = join_capture(graph, stream);
  cuda_graph_free(graph);
  return status;
}

kiln_status cuda_kernel_launch(const BoundLaunch *bound, void *stream) {
  _Alignas(TENSOR_MAP_BYTES) uint8_t packed[PARAMETER_BYTES] = {0};
  TRY(pack_arguments(bound, packed));
  const Launch *launch = &bound->launch;
  return driver_check(
      cuda_driver.launch(bound->function->entry, (unsigned)launch->blocks, 1, 1, (unsigned)launch->threads, 1, 1,
                         (unsigned)launch->shared_bytes, stream, (void *[]){packed}, NULL),
      "launch a kernel");
}

void cuda_graph_free(CudaGraph *graph) {
  if (!graph) return;
  if (graph->instance) cuda_driver.instance_destroy(graph->instance);
  if (graph->handle) cuda_driver.graph_destroy(graph->handle);
  free(graph->nodes);
  free(graph);
}

// ---- Timing

typedef struct EventStopwatch {
  void *stream, *start, *end;
} EventStopwatch;

static kiln_status time_with(EventStopwatch *watch, CudaGraph *graph, int32_t repeats, double *seconds) {
  const char *action = "time the kernels";
  float milliseconds;
  TRY(driver_check(cuda_driver.stream_create(&watch->stream, 0), action));
  TRY(driver_check(cuda_driver.event_create(&watch->start, 0), action));
  TRY(driver_check(cuda_driver.event_create(&watch->end, 0), action));
  if (!graph->warm) TRY(cuda_graph_launch(graph, watch->stream));
  TRY(driver_check(cuda_driver.event_record(watch->start, watch->stream), action));
  for (int32_t i = 0; i < repeats; i++) TRY(cuda_graph_launch(graph, watch->stream));
  TRY(driver_check(cuda_driver.event_record(watch->end, watch->stream), action));
  TRY(driver_check(cuda_driver.event_synchronize(watch->end), "run the kernels"));
  TRY(driver_check(cuda_driver.event_elapsed(&milliseconds, watch->start, watch->end), action));
  *seconds = milliseconds * 1e-3;
  return KILN_OK;
}

kiln_status cuda_graph_time(CudaGraph *graph, int32_t repeats, double *seconds) {
  EventStopwatch watch = {0};
  const kiln_status status = time_with(&watch, graph, repeats, seconds);
  if (watch.start) cuda_driver.event_destroy(watch.start);
  if (watch.end) cuda_driver.event_destroy(watch.end);
  if (watch.stream) cuda_driver.stream_destroy(watch.stream);
  return status;
}

kiln_status cuda_graph_best_time(CudaGraph *graph, double trial_seconds, double *seconds) {
  enum { TRIALS = 3, MOST_REPEATS = 200 };
  double best, total;
  TRY(cuda_graph_time(graph, 1, &best));
  const int32_t repeats = best * MOST_REPEATS < trial_seconds ? MOST_REPEATS : (int32_t)(trial_seconds / best) + 1;
  // Beside a launch that outlasts all the trials, noise is small.
  for (int trial = 0; trial < TRIALS && best < TRIALS * trial_seconds; trial++) {
    TRY(cuda_graph_time(graph, repeats, &total));
    if (total / repeats < best) best = total / repeats;
  }
  *seconds = best;
  return KILN_OK;
}
