// One GPU, and what kernels may use of it.
#ifndef KILN_BACKENDS_CUDA_DEVICE_H
#define KILN_BACKENDS_CUDA_DEVICE_H

#include "backends/cuda/executable/target.h"

typedef uint64_t DevicePointer;

typedef struct Device {
  int32_t index;
  void *context;  // the primary one
  Target target;
  int32_t cache_bytes;   // of L2
  int32_t integrated;    // whether it shares the host's memory
  int32_t mapped_bytes;  // up to this size, a kernel fetches a run's inputs from host memory
} Device;

// Describes the device without the cost of starting a context on it, which stays NULL.
kiln_status device_describe(int32_t index, Device *device);
kiln_status device_open(int32_t index, Device *device);
void device_close(Device *device);
// Every use of the driver lies between these two, on the thread that makes it.
kiln_status device_enter(const Device *device);
void device_leave(const Device *device);

// Whether all these bytes of the host's lie in one block of pinned memory, which the copy engines can reach.
bool device_finds_pinned(const void *data, size_t bytes);
// Gives a number that is unique to the capture which the stream is in, or 0 if there is none.
kiln_status device_find_capture(void *stream, uint64_t *capture);

// An event that keeps no time, and a stream that does not wait for the default one.
kiln_status device_create_event(void **event);
kiln_status device_create_stream(void **stream);

// All of these are complete on return.
kiln_status device_allocate(size_t bytes, DevicePointer *memory);
void device_free(DevicePointer memory);  // accepts 0
kiln_status device_upload(DevicePointer to, const void *from, size_t bytes);
kiln_status device_download(void *to, DevicePointer from, size_t bytes);
kiln_status device_fill(DevicePointer to, uint8_t byte, size_t bytes);

#endif
