// Selects the kernels that compute a network.
#ifndef KILN_BACKENDS_CUDA_COMPILE_SELECT_H
#define KILN_BACKENDS_CUDA_COMPILE_SELECT_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/store.h"

struct KernelSearch;

// Whatever can time kernels. The compiler knows no more of it than this.
typedef struct Tuner {
  // Fills in the times of the candidates that are worth a trial.
  kiln_status (*measure)(const struct Tuner *tuner, struct KernelSearch *search);
  uint64_t key;  // equal for tuners that would try the same candidates
} Tuner;

typedef struct SelectRequest {
  const Network *network;
  Store *store;
  const Tuner *tuner;  // NULL leaves the choice to the cost model
  const kiln_callbacks *callbacks;
} SelectRequest;

// Gives finished kernels, in an order in which they can run. The store remembers the choices.
kiln_status select_kernels(const SelectRequest *request, KernelList *kernels);

#endif
