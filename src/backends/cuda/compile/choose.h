// Covers a network with kernels.
#ifndef KILN_BACKENDS_CUDA_CHOOSE_H
#define KILN_BACKENDS_CUDA_CHOOSE_H

#include <kiln/build.h>

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/driver/store.h"

typedef struct Tuning {
  const Network *network;
  Store *store;
  kiln_tune effort;
  uint64_t workspace;  // cap on the device memory for trials, or 0
  const kiln_callbacks *callbacks;
  const struct Device *device;  // for trials
} Tuning;

// Gives finished kernels, in an order in which they can run, and keeps its choices in the store for the plan. When the
// plan has choices for this network and device it repeats them, whatever the effort, and sets `*restored`.
// The device must be entered unless the effort is KILN_TUNE_NONE.
kiln_status choose_kernels(const Tuning *tuning, KernelList *kernels, bool *restored);

#endif
