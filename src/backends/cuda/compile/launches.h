// Turns kernels and their schedule into the plain data of an Executable.
#ifndef KILN_BACKENDS_CUDA_COMPILE_LAUNCHES_H
#define KILN_BACKENDS_CUDA_COMPILE_LAUNCHES_H

#include "backends/cuda/compile/schedule.h"

// All that the kernel itself says of its launch. The parameters have no locations yet.
kiln_status describe_launch(const Kernel *kernel, Arena *arena, Launch *launch);
// Fills in all but the batch size.
kiln_status describe_variant(const ScheduleRequest *request, const Schedule *schedule, Arena *arena, Variant *variant);
// Makes one launch in every `late_period` late, and the others early. With 0 all are early.
void stagger_launches(Variant *variant, int32_t late_period);

#endif
