// Kernels for any node at all: what the tuned tactics leave goes through here, so that no graph needs the CPU.
#ifndef KILN_BACKENDS_CUDA_GENERAL_GENERAL_H
#define KILN_BACKENDS_CUDA_GENERAL_GENERAL_H

#include "backends/cuda/compile/kernel.h"

// Appends finished kernels for the nodes that are not `taken` (by index), fusing element-wise work and moves into their
// readers. Every such node that a taken node or a port reads is then in its place in memory; and so are, on entry, the
// taken nodes that the others read. Inputs, constants and views need no kernel.
kiln_status general_kernels(const Network *network, const bool *taken, KernelList *kernels);

#endif
