// Places the tensors of a schedule.
#ifndef KILN_BACKENDS_CPU_SELECT_LAYOUT_H
#define KILN_BACKENDS_CPU_SELECT_LAYOUT_H

#include "backends/cpu/select/tactics/tactic.h"

// Gives every operand of the schedule's steps and ports its offset and stride.
kiln_status cpu_lay_out(const Planner *planner);

#endif
