// What follows from a target's architecture and versions.
#include "backends/cuda/executable/target.h"

#include <string.h>

#include "base/hash.h"
#include "base/numbers.h"

// The TU116 and TU117 chips are sm_75, but emulate mma.sync on their FP16 units. No attribute tells them from the
// other Turings, so they are known by the names of their products.
static bool lacks_tensor_cores(const Target *target) {
  static const char *const products[] = {"GTX",  "MX450", "MX550", "T400",  "T500", "T550",
                                         "T600", "T1000", "T1200", "T2000", "30HX"};
  for (size_t i = 0; i < COUNT_OF(products) && target->architecture == 75; i++)
    if (strstr(target->name, products[i])) return true;
  return false;
}

static Tier highest_tier(const Target *target) {
  const bool has_tensor_maps = !target->cuda_version || target->cuda_version >= FIRST_WGMMA_CUDA;
  // Hopper's own instructions exist on no later GPU.
  if (target->architecture == 90 && !target->needs_ptx && has_tensor_maps) return TIER_WGMMA;
  return target->architecture >= 75 && !lacks_tensor_cores(target) ? TIER_MMA : TIER_SIMT;
}

void target_settle(Target *target) {
  target->dependent_launch &= target->architecture >= 90;
  target->tier = (Tier)min64(target->tier, highest_tier(target));
  target->async_stores = target->tier == TIER_WGMMA;
  target->block_shared_bytes = (int32_t)min64(target->block_shared_bytes, target->multiprocessor_shared_bytes);
}

uint64_t target_kind(const Target *target) {
  const int32_t traits[] = {target->architecture,
                            target->multiprocessors,
                            target->tier,
                            target->block_shared_bytes,
                            target->block_registers,
                            target->multiprocessor_shared_bytes,
                            target->multiprocessor_threads,
                            target->dependent_launch,
                            target->carveout,
                            target->needs_ptx,
                            target->async_stores,
                            target->nvrtc_version};
  return hash_bytes(traits, sizeof traits, hash_bytes(target->name, strlen(target->name), 0));
}

// Machine code loads on every driver of its major version, while a driver compiles no PTX that is newer than itself.
int32_t target_oldest_driver(const Target *target) {
  return target->needs_ptx ? target->nvrtc_version : cuda_major(target->nvrtc_version) * 1000;
}
