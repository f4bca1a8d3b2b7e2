// The kernels that are no part of a network. All that varies comes with each launch, so one module of each serves all.
#ifndef KILN_BACKENDS_CUDA_COMPILE_HELPER_KERNELS_H
#define KILN_BACKENDS_CUDA_COMPILE_HELPER_KERNELS_H

#include "backends/cuda/compile/kernel.h"

// Converts ports that cross the link in a narrower type, as kernels/convert.cuh describes.
kiln_status convert_kernel_make(const Target *target, Kernel *kernel);
// Moves ports between mapped host memory and the device, as kernels/transfer.cuh describes.
kiln_status transfer_kernel_make(const Target *target, Kernel *kernel);
// Makes an input from a frame, as kernels/frame.cuh describes.
kiln_status frame_kernel_make(const Target *target, Kernel *kernel);

#endif
