// The compiler: from a graph and a target to an Executable, with no device and no driver.
#ifndef KILN_BACKENDS_CUDA_COMPILE_COMPILE_H
#define KILN_BACKENDS_CUDA_COMPILE_COMPILE_H

#include "backends/backend.h"
#include "backends/cuda/compile/compiler.h"
#include "backends/cuda/compile/select.h"

// Without a tuner, which may be NULL, the cost model decides everything. With one, a batch size whose network has
// branches gets two variants, in order and side by side, for the caller to time and choose between.
// A graph with free sizes or counts gets dynamic variants, at a few typical sizes for each batch size.
// The executable's code belongs to the compiler. Free it after a failure too.
kiln_status compile_executable(const CompileRequest *request, const Compiler *compiler, const Tuner *tuner,
                               Executable *executable);

#endif
