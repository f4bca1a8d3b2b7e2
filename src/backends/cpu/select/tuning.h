// Chooses how each convolution is computed, by the cost model or by timing, and keeps the choices in a plan.
#ifndef KILN_BACKENDS_CPU_SELECT_TUNING_H
#define KILN_BACKENDS_CPU_SELECT_TUNING_H

#include "backends/cpu/runtime/program.h"

// Both fill in `variants`, which has an entry for each node and which `settings` points to.
kiln_status cpu_make_choices(const CompileRequest *request, const CpuSettings *settings, uint8_t *variants);
// False when the request holds no choices that were made for this graph and these kernels.
bool cpu_restore_choices(const CompileRequest *request, const CpuSettings *settings, uint8_t *variants);

kiln_status cpu_save_choices(const CpuProgram *program, Writer *saved);

#endif
