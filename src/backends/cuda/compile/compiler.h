// Compiles kernels for one target, with NVRTC and through the cache.
#ifndef KILN_BACKENDS_CUDA_COMPILER_H
#define KILN_BACKENDS_CUDA_COMPILER_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/nvrtc.h"
#include "backends/cuda/compile/store.h"

typedef struct Compiler {
  Target target;  // narrowed to what the NVRTC can emit
  Nvrtc nvrtc;
  Store *store;
} Compiler;

// A failure leaves nothing to close.
kiln_status compiler_open(const Target *target, Compiler *compiler);
void compiler_close(Compiler *compiler);

// A hash of all that the kernel's code depends on.
uint64_t code_key(const Compiler *compiler, const Kernel *kernel);
// Any thread may call it. The module's code belongs to the compiler, and its name to the kernel.
kiln_status compile_kernel(const Compiler *compiler, const Kernel *kernel, Module *module);

#endif
