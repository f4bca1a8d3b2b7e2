// Times chains of launches, with the weights in the L2 cache or out of it.
#include "backends/cuda/tuner/chain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "graph/convolution.h"

#define TRIAL_SECONDS 300e-6

static kiln_status time_launches(const BoundLaunch *launches, int count, double *seconds) {
  CudaGraph *graph;
  TRY(cuda_graph_create(launches, (size_t)count, true, &graph));
  const kiln_status status = cuda_graph_best_time(graph, TRIAL_SECONDS, seconds);
  cuda_graph_free(graph);
  return status;
}

static void fill_chain(const BoundLaunch *launch, int length, BoundLaunch *chain) {
  for (int i = 0; i < length; i++) {
    chain[i] = *launch;
    chain[i].launch.early = i % 2;
  }
}

kiln_status time_chain(const BoundLaunch *launch, int length, double *seconds) {
  BoundLaunch chain[LONGEST_CHAIN];
  fill_chain(launch, length, chain);
  TRY(time_launches(chain, length, seconds));
  *seconds /= length;
  return KILN_OK;
}

// ---- Cold weights

static size_t copy_bytes(const KernelArgument *argument) {
  return argument->kind == ARGUMENT_DATA ? (size_t)round_up((int64_t)argument->bytes, DEVICE_ALIGNMENT) : 0;
}

// Makes `count` copies of a buffer, `pitch` bytes apart.
static kiln_status copy_buffer(DevicePointer from, size_t bytes, DevicePointer to, size_t pitch, int count) {
  void *data = heap_array(bytes, 1);
  kiln_status status = data ? device_download(data, from, bytes) : error_status();
  for (int i = 0; i < count && status == KILN_OK; i++) status = device_upload(to + (size_t)i * pitch, data, bytes);
  free(data);
  return status;
}

static kiln_status time_with_copies(const BoundLaunch *eviction, const Kernel *kernel, const BoundLaunch *launch,
                                    int length, DevicePointer copies, size_t bytes, double *seconds) {
  BoundLaunch chain[1 + LONGEST_CHAIN] = {*eviction};
  DevicePointer pointers[LONGEST_CHAIN][MAX_ARGUMENTS];
  fill_chain(launch, length, chain + 1);
  for (int i = 0; i < length; i++)
    chain[1 + i].pointers = memcpy(pointers[i], launch->pointers, kernel->arguments.count * sizeof(DevicePointer));
  for (size_t p = 0; p < kernel->arguments.count; p++) {
    const KernelArgument *argument = &kernel->arguments.items[p];
    if (!copy_bytes(argument)) continue;
    TRY(copy_buffer(launch->pointers[p], argument->bytes, copies, bytes, length));
    for (int i = 0; i < length; i++) pointers[i][p] = copies + (size_t)i * bytes;
    copies += copy_bytes(argument);
  }
  double whole, eviction_alone;
  TRY(time_launches(chain, 1 + length, &whole));
  TRY(time_launches(chain, 1, &eviction_alone));
  *seconds = fmax(whole - eviction_alone, 0) / length;
  return KILN_OK;
}

kiln_status time_cold_chain(const BoundLaunch *eviction, const Kernel *kernel, const BoundLaunch *launch, int length,
                            double *seconds) {
  const int64_t most_bytes = 128 << 20;
  size_t bytes = DEVICE_ALIGNMENT;
  for (size_t i = 0; i < kernel->arguments.count; i++) bytes += copy_bytes(&kernel->arguments.items[i]);
  length = (int)max64(1, min64(length, most_bytes / (int64_t)bytes));
  DevicePointer copies;
  TRY(device_allocate((size_t)length * bytes, &copies));
  const kiln_status status = time_with_copies(eviction, kernel, launch, length, copies, bytes, seconds);
  device_free(copies);
  return status;
}

// The copies would not fit a cap on the workspace.
bool weights_are_cold(const DeviceTuner *tuner, const Network *network) {
  const int64_t least_ratio = 8;  // of all the weights to the largest activation
  if (tuner->workspace || network->has_free_sizes) return false;
  int64_t weights = 0, largest = 0;
  for (size_t i = 0; i < network->graph->nodes.count; i++) {
    const Node *node = network->graph->nodes.items[i];
    largest = max64(largest, node_is_constant(node) ? 0 : (int64_t)node_bytes(node));
    if (node_is_product(node) && node_is_constant(node->inputs[1])) weights += (int64_t)node_bytes(node->inputs[1]);
  }
  return weights + largest > tuner->device->cache_bytes && weights > least_ratio * largest;
}
