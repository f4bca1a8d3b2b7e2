// A batch size that nobody named, but that runs of many samples need to be fast.
#ifndef KILN_BACKENDS_CUDA_COMPILE_EXTRA_BATCH_H
#define KILN_BACKENDS_CUDA_COMPILE_EXTRA_BATCH_H

#include "backends/backend.h"
#include "backends/cuda/executable/target.h"

// Gives 0 if there is none. Its kernels are left to the cost model, so it adds little to a build.
int32_t choose_extra_batch(const CompileRequest *request, const Target *target);

#endif
