// The general kernel for a recurrent layer whose weights fit in registers: kernels/general_recurrent_mma.cuh.
#ifndef KILN_BACKENDS_CUDA_GENERAL_RECURRENT_MMA_H
#define KILN_BACKENDS_CUDA_GENERAL_RECURRENT_MMA_H

#include "backends/cuda/compile/general/expression.h"

bool recurrence_is_resident(const Network *network, const Group *group);
// Prints the whole kernel for such a group. It also computes a later one if it can, such as a layer's other direction.
void print_resident_recurrence(Generator *generator);
// Whether the group is such a later one.
bool recurrence_has_kernel(const KernelList *kernels, const Group *group);

#endif
