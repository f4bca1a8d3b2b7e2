// Compiles kernels with NVRTC, which is opened only when the store lacks the code.
#ifndef KILN_BACKENDS_CUDA_COMPILER_H
#define KILN_BACKENDS_CUDA_COMPILER_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/driver/store.h"

// A hash of the files under kernels/ and of the generators' source, taken when Kiln is built.
uint64_t generator_version(void);
uint64_t code_key(const Target *target, const Kernel *kernel);
// Any thread may call it, with no device entered. The code belongs to the store.
kiln_status compile_kernel(const Target *target, Store *store, const Kernel *kernel, Span *code);
// Replaces the store's code, for when the driver refuses what another machine's NVRTC made.
kiln_status compile_kernel_afresh(const Target *target, Store *store, const Kernel *kernel, Span *code);

#endif
