// Backend.time for a backend whose runs are complete on return, so that the host's clock can time them.
#ifndef KILN_BACKENDS_HOST_TIMING_H
#define KILN_BACKENDS_HOST_TIMING_H

#include "backends/backend.h"
#include "base/clock.h"

static inline kiln_status time_on_host(kiln_status (*run)(Executor *, const RunRequest *), Executor *executor,
                                       const RunRequest *request, int32_t repeats, double *seconds) {
  const double start = clock_seconds();
  for (int32_t i = 0; i < repeats; i++) TRY(run(executor, request));
  *seconds = clock_seconds() - start;
  return KILN_OK;
}

#endif
