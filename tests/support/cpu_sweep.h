// Sweeps the CPU backend against the reference. It needs no test framework, so that it can be cross-built.
#ifndef KILN_TESTS_SUPPORT_CPU_SWEEP_H
#define KILN_TESTS_SUPPORT_CPU_SWEEP_H

#include "backends/cpu/runtime/program.h"
#include "support/random_graph.h"

// Runs the graphs of `count` seeds from `first_seed` on, with every kernel set that this processor has and every
// variant that fits, under random thread counts, cache sizes and batches. Memory starts as NaN, and the test fails
// if a byte outside the tensors changes. The error names the seed. Adds each step's name to `steps_seen`.
kiln_status cpu_sweep(GraphFamily family, bool int8, uint64_t first_seed, int32_t count, Writer *steps_seen);

// The same for one graph, which it frees. NaN must be where the reference has it, and integers must be exact.
typedef void *InputMaker(const Port *port, int32_t samples, Random *random);
kiln_status cpu_sweep_graph(Graph *graph, bool int8, uint64_t seed, InputMaker *make_input, Writer *steps_seen);

#endif
