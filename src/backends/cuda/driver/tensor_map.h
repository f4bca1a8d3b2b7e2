// Describes a tensor to TMA, Hopper's tensor memory accelerator.
#ifndef KILN_BACKENDS_CUDA_TENSOR_MAP_H
#define KILN_BACKENDS_CUDA_TENSOR_MAP_H

#include "backends/cuda/driver/device.h"
#include "backends/cuda/executable/executable.h"

// Writes TENSOR_MAP_BYTES to `map`, which is aligned to as many. The device must be entered.
kiln_status tensor_map_encode(const TensorMapShape *shape, DevicePointer first_element, void *map);

#endif
