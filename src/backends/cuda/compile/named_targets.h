// The GPUs that can be compiled for by name, without one being there.
#ifndef KILN_BACKENDS_CUDA_COMPILE_NAMED_TARGETS_H
#define KILN_BACKENDS_CUDA_COMPILE_NAMED_TARGETS_H

#include "backends/cuda/executable/target.h"

// Reads "nano", "xavier", "orin" or "sm_NN", each perhaps followed by a version of CUDA, as in "orin:12.2".
kiln_status target_from_name(const char *name, Target *target);
// The oldest CUDA that both Kiln and the architecture work with, or 0 for an architecture that Kiln does not know.
int32_t architecture_first_cuda(int32_t architecture);

#endif
