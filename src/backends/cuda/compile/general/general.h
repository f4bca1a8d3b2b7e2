// Kernels for any node at all: what the tuned tactics leave goes through here, so that no graph needs the CPU.
#ifndef KILN_BACKENDS_CUDA_GENERAL_GENERAL_H
#define KILN_BACKENDS_CUDA_GENERAL_GENERAL_H

#include "backends/cuda/compile/kernel.h"
#include "lower/fusion.h"

// Appends a finished kernel for each group that the general rule has formed.
kiln_status general_kernels(const Network *network, const Fusion *fusion, KernelList *kernels);

#endif
