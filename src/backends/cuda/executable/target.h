// A Target describes a GPU as plain data: all that the compiler needs to know of it, and no handle to it. A Device has
// one, and so has a name such as "orin". Choosing an NVRTC narrows it to what that NVRTC can emit.
#ifndef KILN_BACKENDS_CUDA_EXECUTABLE_TARGET_H
#define KILN_BACKENDS_CUDA_EXECUTABLE_TARGET_H

#include "base/error.h"

// Each tier may use the ones before it.
typedef enum Tier {
  TIER_SIMT,  // plain threads, with half2 arithmetic (Jetson Nano)
  TIER_MMA,   // mma.sync and ldmatrix, from sm_75
  TIER_WGMMA  // wgmma, TMA and dependent launch, on sm_90
} Tier;

enum { OLDEST_ARCHITECTURE = 53, FIRST_INT8_ARCHITECTURE = 61 };  // the latter has dp4a

// Versions of CUDA are numbered as the driver does, 12030 for 12.3.
enum { OLDEST_CUDA = 10020, FIRST_WGMMA_CUDA = 12000 };
static inline int cuda_major(int32_t version) { return version / 1000; }
static inline int cuda_minor(int32_t version) { return version % 1000 / 10; }

typedef struct Target {
  char name[64];
  int32_t architecture;  // 90 for sm_90
  int32_t cuda_version;  // of the driver, or 0 for whichever the code turns out to need
  int32_t multiprocessors;

  // The setting KILN_CUDA_LIMITS can lower these, so that a large GPU runs a small one's kernels.
  Tier tier;
  int32_t block_shared_bytes, block_registers;
  int32_t multiprocessor_shared_bytes, multiprocessor_threads;
  bool dependent_launch;  // kernels may start before their predecessors end
  int32_t carveout;       // the percentage of L1 that kernels ask to have as shared memory, or -1 for the default

  // The choice of an NVRTC settles these.
  bool needs_ptx;         // there is no machine code for this GPU, or `architecture` was lowered
  bool async_stores;      // st.async, with which the blocks of a cluster exchange their split-K accumulators
  int32_t nvrtc_version;  // 0 until then
} Target;

// Turns off what the architecture, the driver's version and the other limits rule out.
void target_settle(Target *target);
// A hash of all but the driver's version. Equal kinds get equal kernels, which are equally fast.
uint64_t target_kind(const Target *target);
// The oldest driver that loads the code of the target's NVRTC.
int32_t target_oldest_driver(const Target *target);

// Round figures for any GPU, with which only ratios are estimated.
#define ROUGH_LAUNCH_SECONDS 2e-6
static inline double target_rough_seconds(const Target *target, double flops, double bytes) {
  const double multiprocessor_flops = 1e12, multiprocessor_bytes = 2e10;
  return (flops / multiprocessor_flops + bytes / multiprocessor_bytes) / target->multiprocessors;
}

// For launch bounds. Asking for two blocks at once is how the compiler is held to half a multiprocessor's registers.
static inline int fewest_blocks(const Target *target) { return target->block_registers < 65536 ? 2 : 1; }

#endif
