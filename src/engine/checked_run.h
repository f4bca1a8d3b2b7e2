// Runs that end in a right result or an error, whatever the run-time checks find (backends/checks.h).
#ifndef KILN_ENGINE_CHECKED_RUN_H
#define KILN_ENGINE_CHECKED_RUN_H

#include "engine/engine.h"

// A context's executors.
typedef struct Runner {
  kiln_engine *engine;
  Executor *executor;  // the one that runs go to
  const Backend *fallback_backend;
  Executor *fallback;    // NULL until a run needs it
  Executor *own;         // of the engine's own program
  bool accepts_indices;  // of any value, as generated data needs
} Runner;

kiln_status runner_open(kiln_engine *engine, Runner *runner);
void runner_close(Runner *runner);  // accepts a zeroed one

// Reports what runs that were left in a caller's stream have failed, after waiting for them if `wait` is set.
kiln_status runner_collect(Runner *runner, bool wait);
kiln_status runner_run(Runner *runner, const RunRequest *request);

#endif
