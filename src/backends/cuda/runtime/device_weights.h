// The constants and packed data of a program on the device. Equal bytes lie there once, whichever batch size uses them.
#ifndef KILN_BACKENDS_CUDA_DEVICE_WEIGHTS_H
#define KILN_BACKENDS_CUDA_DEVICE_WEIGHTS_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/driver/device.h"
#include "base/hash.h"

enum { DEVICE_ALIGNMENT = 256 };

// A zeroed one is empty.
typedef struct DeviceWeights {
  Arena arena;
  Table by_content, by_user;
  LIST(DevicePointer) allocations;
} DeviceWeights;

// Uploads what the kernels and the outputs need, and frees the kernels' own copies. The device must be entered.
kiln_status device_weights_add(DeviceWeights *weights, const Network *network, KernelList *kernels);
// Of a constant Node, or of an Argument of the kind ARGUMENT_DATA, that was added.
DevicePointer device_weights_address(const DeviceWeights *weights, const void *user);
void device_weights_free(DeviceWeights *weights);

#endif
