// A library that passes for libcuda and NVRTC on an H100. It compiles nothing and runs nothing, and prints what it is
// asked to do: the allocations, a hash of each upload, and the first CUDA graph with its sources and arguments.
#ifndef KILN_TOOLS_TRACE_DRIVER_H
#define KILN_TOOLS_TRACE_DRIVER_H

#include "backends/cuda/compile/nvrtc.h"
#include "backends/cuda/driver/driver.h"

#define DECLARE_ENTRY(member, symbol, need, parameters) KILN_API int symbol parameters;
DRIVER_FUNCTIONS(DECLARE_ENTRY)
NVRTC_FUNCTIONS(DECLARE_ENTRY)
#undef DECLARE_ENTRY

#endif
