// The setting KILN_CUDA_LIMITS, which makes a GPU pass for a smaller one.
#ifndef KILN_BACKENDS_CUDA_DEVICE_LIMITS_H
#define KILN_BACKENDS_CUDA_DEVICE_LIMITS_H

#include "backends/cuda/driver/device.h"

// Applies a list such as "tier=mma,shared=49152", which may be NULL, and then turns off what the result rules out.
kiln_status device_limit(Device *device, const char *limits);

#endif
