// Times a kernel as a chain of its own launches, so that each meets a predecessor as it will in the network.
#ifndef KILN_BACKENDS_CUDA_TUNER_CHAIN_H
#define KILN_BACKENDS_CUDA_TUNER_CHAIN_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/driver/cuda_graph.h"
#include "backends/cuda/tuner/tuner.h"

enum { LONGEST_CHAIN = 24 };

// These give the time of one launch.
kiln_status time_chain(const BoundLaunch *launch, int length, double *seconds);
// Here each launch has a copy of the weights to itself, and the chain follows `eviction`, which empties the L2 cache.
kiln_status time_cold_chain(const BoundLaunch *eviction, const Kernel *kernel, const BoundLaunch *launch, int length,
                            double *seconds);

// Whether the network's runs find their weights in device memory and not in the L2 cache, and wait mostly for those, as
// a large network at batch 1 does. The best kernel is then often one that has more loads in flight.
bool weights_are_cold(const DeviceTuner *tuner, const Network *network);

#endif
