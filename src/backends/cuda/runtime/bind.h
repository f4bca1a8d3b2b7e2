// Binds a variant's kernels to actual memory, as a CUDA graph. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_BIND_H
#define KILN_BACKENDS_CUDA_BIND_H

#include "backends/cuda/runtime/program.h"

// A zeroed one is empty.
typedef struct Regions {
  DevicePointer base[REGION_COUNT];  // the weights are the program's
  size_t capacity[EXECUTOR_REGIONS];
} Regions;

// A region that is too small is replaced, and none ever shrinks. The inputs start as zeros, so that padding is never
// uninitialised. Free the regions after a failure too.
kiln_status regions_reserve(const CudaProgram *program, const size_t bytes[EXECUTOR_REGIONS], Regions *regions);
void regions_free(Regions *regions);
static inline DevicePointer regions_address(const Regions *regions, Location location) {
  return regions->base[location.region] + location.offset;
}

// Host memory, at the device's addresses for it, that mirrors the regions of the ports. A side that is 0 is not moved.
typedef struct Mirror {
  DevicePointer inputs, outputs;
  DevicePointer signal;  // an int32_t that becomes 1 once the outputs are there
  bool fp16;             // the inputs are mirrored as float16, at half their offsets
} Mirror;

typedef struct BindRequest {
  const CudaProgram *program;
  const Variant *variant;
  const Regions *regions;
} BindRequest;

// All its launches, with transfers before and after it as the mirror asks.
kiln_status bind_variant(const BindRequest *request, Mirror mirror, CudaGraph **cuda_graph);
// Updates a graph that was made for the same origin, and with a mirror of the same sides. It allocates nothing.
kiln_status rebind_variant(const BindRequest *request, Mirror mirror, CudaGraph *cuda_graph);
// Adds its launches to the capture that the stream is in.
kiln_status capture_variant(const BindRequest *request, void *stream);
// Whether each port has memory of its own, so that a caller's buffers can take their places.
bool ports_can_move(const BindRequest *request);
// Points a graph that has no transfers at these addresses: one for each input, and then for each output.
kiln_status move_ports(const BindRequest *request, const DevicePointer *ports, CudaGraph *cuda_graph);
// Some neighbouring kernels, in order.
kiln_status bind_kernels(const BindRequest *request, size_t first, size_t count, CudaGraph **cuda_graph);

#endif
