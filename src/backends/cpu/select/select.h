// Compiles a graph for the CPU, with the choices that the settings hold.
#ifndef KILN_BACKENDS_CPU_SELECT_SELECT_H
#define KILN_BACKENDS_CPU_SELECT_SELECT_H

#include "backends/cpu/runtime/program.h"

// `largest_batch` and `workspace` are as in CompileRequest.
kiln_status cpu_program_create(const Graph *graph, const CpuSettings *settings, int32_t largest_batch,
                               uint64_t workspace, CpuProgram **program);
// Whether it may have schedules for several samples, whose kernels are selected from the weights again.
bool cpu_has_batched_schedules(const Graph *graph, int32_t largest_batch);
// Whether those are worth having where no batch size was named.
bool cpu_gains_from_batches(const Graph *graph);

#endif
