// Selects the kernels of one schedule.
#ifndef KILN_BACKENDS_CPU_SELECT_STEPS_H
#define KILN_BACKENDS_CPU_SELECT_STEPS_H

#include "backends/cpu/runtime/program.h"

// Fills in the schedule, of which only the graph is given.
kiln_status cpu_select_kernels(CpuProgram *program, CpuSchedule *schedule);

#endif
