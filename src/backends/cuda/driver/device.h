// One GPU, and what kernels may use of it.
#ifndef KILN_BACKENDS_CUDA_DEVICE_H
#define KILN_BACKENDS_CUDA_DEVICE_H

#include "base/error.h"

// Each tier may use the ones before it.
typedef enum Tier {
  TIER_SIMT,  // plain threads, with half2 arithmetic (Jetson Nano)
  TIER_MMA,   // mma.sync and ldmatrix, from sm_75
  TIER_WGMMA  // wgmma, the tensor memory accelerator and dependent launch, on sm_90
} Tier;

enum { FIRST_INT8_ARCHITECTURE = 61 };  // with dp4a

typedef uint64_t DevicePointer;

typedef struct Device {
  int32_t index;
  void *context;  // the primary one
  char name[64];
  int32_t architecture;  // 90 for sm_90
  int32_t multiprocessors;

  // The setting KILN_CUDA_LIMITS can lower these, so that a large GPU runs a small one's kernels.
  Tier tier;
  int32_t block_shared_bytes, block_registers;
  int32_t multiprocessor_shared_bytes, multiprocessor_threads;
  bool dependent_launch;  // kernels may start before their predecessors end
  int32_t carveout;       // the percentage of L1 that kernels ask to have as shared memory, or -1 to leave it open
  bool needs_ptx;         // `architecture` was lowered, so machine code for it would not run

  uint64_t kind;  // a hash of all the above but the index and the context

  int32_t driver_version;  // 12030 for CUDA 12.3
  int32_t mapped_bytes;    // up to this size, a kernel fetches a run's inputs from host memory
} Device;

// For launch bounds. Asking for two blocks at once is how the compiler is held to half a multiprocessor's registers.
static inline int fewest_blocks(const Device *device) { return device->block_registers < 65536 ? 2 : 1; }

// Describes the device without the cost of starting a context on it, which stays NULL.
kiln_status device_describe(int32_t index, Device *device);
kiln_status device_open(int32_t index, Device *device);
void device_close(Device *device);
// Every use of the driver lies between these two, on the thread that makes it.
kiln_status device_enter(const Device *device);
void device_leave(const Device *device);

// All of these are complete on return.
kiln_status device_allocate(size_t bytes, DevicePointer *memory);
void device_free(DevicePointer memory);  // accepts 0
kiln_status device_upload(DevicePointer to, const void *from, size_t bytes);
kiln_status device_download(void *to, DevicePointer from, size_t bytes);
kiln_status device_fill(DevicePointer to, uint8_t byte, size_t bytes);

#endif
