// Device memory for the engine's own tensors.
#ifndef KILN_BACKENDS_CUDA_DEVICE_MEMORY_H
#define KILN_BACKENDS_CUDA_DEVICE_MEMORY_H

#include "backends/backend.h"

extern const DeviceMemory cuda_device_memory;

#endif
