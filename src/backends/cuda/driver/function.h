// A module's kernel, loaded on a device. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_DRIVER_FUNCTION_H
#define KILN_BACKENDS_CUDA_DRIVER_FUNCTION_H

#include "backends/cuda/driver/device.h"
#include "backends/cuda/executable/executable.h"

typedef struct CudaFunction {
  void *module, *entry;
  bool dependent_launch;  // both its code and the device allow it to start before its predecessors end
} CudaFunction;

// Fails with KILN_ERROR_LIMIT when the compiled kernel needs more registers or shared memory than a block may have,
// and with KILN_ERROR_UNSUPPORTED when the driver does not accept the code.
kiln_status function_load(const Device *device, const Module *kernel, CudaFunction *function);
// The same, but the code then stays loaded and is shared for as long as the context lives. Before CUDA 12 contexts
// cannot be told apart, and this is function_load.
kiln_status function_load_once(const Device *device, const Module *kernel, CudaFunction *function);
void function_unload(CudaFunction *function);  // accepts a zeroed one

#endif
