// Sweeps the CPU backend on graphs of one op, in every type, with ties, zeros, infinities, NaN and the ends of each
// range.
#ifndef KILN_TESTS_SUPPORT_CPU_OP_SWEEP_H
#define KILN_TESTS_SUPPORT_CPU_OP_SWEEP_H

#include "graph/graph.h"

typedef enum CpuOp {
  CPU_OP_MAP,
  CPU_OP_CAST,
  CPU_OP_REDUCE,
  CPU_OP_SCAN,
  CPU_OP_ROWS,
  CPU_OP_SCATTER,
  CPU_OP_TOP_K,
  CPU_OP_TRANSPOSE,
  CPU_OP_NARROW_IMAGE,
  CPU_OP_ATTENTION,
  CPU_OP_COUNT
} CpuOp;

// As cpu_sweep. It also fails if a step is left to the reference loops, where the op has a tactic for that type.
kiln_status cpu_op_sweep(CpuOp op, uint64_t first_seed, int32_t count);

#endif
