// A Target describes a GPU as plain data: all that the compiler needs to know of it, and no handle to it.
#ifndef KILN_BACKENDS_CUDA_EXECUTABLE_TARGET_H
#define KILN_BACKENDS_CUDA_EXECUTABLE_TARGET_H

#include "base/error.h"

// Each tier may use the ones before it.
typedef enum Tier {
  TIER_SIMT,  // plain threads, with half2 arithmetic (Jetson Nano)
  TIER_MMA,   // mma.sync and ldmatrix, from sm_75
  TIER_WGMMA  // wgmma, TMA and dependent launch, on sm_90
} Tier;

enum { FIRST_INT8_ARCHITECTURE = 61 };  // with dp4a

typedef struct Target {
  char name[64];
  int32_t architecture;  // 90 for sm_90
  int32_t cuda_version;  // of the driver: 12030 for CUDA 12.3
  int32_t multiprocessors;

  // The setting KILN_CUDA_LIMITS can lower these, so that a large GPU runs a small one's kernels.
  Tier tier;
  int32_t block_shared_bytes, block_registers;
  int32_t multiprocessor_shared_bytes, multiprocessor_threads;
  bool dependent_launch;  // kernels may start before their predecessors end
  int32_t carveout;       // the percentage of L1 that kernels ask to have as shared memory, or -1 to leave it open
  bool needs_ptx;         // `architecture` was lowered, so machine code for it would not run

  uint64_t kind;  // a hash of all the above but the driver's version
} Target;

// For launch bounds. Asking for two blocks at once is how the compiler is held to half a multiprocessor's registers.
static inline int fewest_blocks(const Target *target) { return target->block_registers < 65536 ? 2 : 1; }

#endif
