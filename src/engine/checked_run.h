// Runs that end in a right result or an error, whatever the run-time checks find (backends/checks.h).
#ifndef KILN_ENGINE_CHECKED_RUN_H
#define KILN_ENGINE_CHECKED_RUN_H

#include "engine/runner.h"

// For a checked gather along an axis of so many entries.
kiln_status fail_for_index(const Node *gather, int64_t entries);

// Runs one of a graph's partitions, and is complete on return. Once one has met an input outside its limits and noted
// that here, the later ones go straight to their fallbacks.
kiln_status runner_run_partition(Runner *runner, const RunRequest *request, const Node **wayward_input);

// Reports what runs that were left in a caller's stream have failed, after waiting for them if `wait` is set.
kiln_status runner_collect(Runner *runner, bool wait);
kiln_status runner_run(Runner *runner, const RunRequest *request);
// Whether a run may have any number of samples, and inputs with a Source.
static inline bool runner_pipelines(const Runner *runner) { return runner->engine->device.backend->pipelines; }
// A run with no fallback. Unless it has `passed` its checks, its results are not to be used.
kiln_status runner_try(Runner *runner, const RunRequest *request, bool *passed);

#endif
