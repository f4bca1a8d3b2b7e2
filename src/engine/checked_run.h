// Runs that end in a right result or an error, whatever the run-time checks find (backends/checks.h).
#ifndef KILN_ENGINE_CHECKED_RUN_H
#define KILN_ENGINE_CHECKED_RUN_H

#include "engine/runner.h"

// Reports what runs that were left in a caller's stream have failed, after waiting for them if `wait` is set.
kiln_status runner_collect(Runner *runner, bool wait);
kiln_status runner_run(Runner *runner, const RunRequest *request);

#endif
