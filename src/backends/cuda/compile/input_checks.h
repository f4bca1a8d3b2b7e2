// Checks the inputs against their limits (graph/input_limits.h).
//
// The kernels that usually quantise an input, a tile and a general one, test each element as they load it, which costs
// no pass over memory. An input that any other kernel reads, that is not float32, or that has limits for each channel,
// gets a kernel of its own.
#ifndef KILN_BACKENDS_CUDA_COMPILE_INPUT_CHECKS_H
#define KILN_BACKENDS_CUDA_COMPILE_INPUT_CHECKS_H

#include "backends/cuda/compile/kernel.h"

// The input with one range that this node lies in, or NULL.
const Node *ranged_input_of(const Network *network, const Node *node);
// Prints an expression: whether the float `value` is outside that input's range.
void emit_leaves_range(Kernel *kernel, const Node *input, const char *value);
// Adds kernels for the checks that `kernels` do not make.
kiln_status add_input_checks(const Network *network, KernelList *kernels);

#endif
