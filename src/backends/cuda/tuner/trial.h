// Trials: candidates for one problem run on random inputs, are checked against the plain kernels, and are timed.
#ifndef KILN_BACKENDS_CUDA_TUNER_TRIAL_H
#define KILN_BACKENDS_CUDA_TUNER_TRIAL_H

#include "backends/cuda/compile/tactics/tactic.h"
#include "backends/cuda/tuner/tuner.h"

typedef struct KernelTrial {
  Problem problem;
  KernelCandidate candidate;
  uint64_t key;    // of the result in the store
  double seconds;  // the result: infinite for a kernel that is wrong or does not fit the device
} KernelTrial;

// Compiles in parallel and times one at a time. Each result goes to the store at once, so a stopped build loses little.
// Trials of one problem must be neighbours.
kiln_status run_trials(const DeviceTuner *tuner, KernelTrial *trials, size_t count);
// The device memory that trials of this problem need.
uint64_t trial_bytes(const Problem *problem);

#endif
