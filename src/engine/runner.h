// A context's executors, and their moves from one size to another.
#ifndef KILN_ENGINE_RUNNER_H
#define KILN_ENGINE_RUNNER_H

#include "engine/engine.h"

// A size that the context holds until it closes.
typedef struct PreparedSize {
  Specialization *specialization;
  Executor *executor;  // NULL where the backend moves one executor between sizes
} PreparedSize;

typedef struct Runner {
  kiln_engine *engine;
  Specialization *current;  // NULL before the first run of an engine with free sizes
  Executor *executor;       // the one that runs go to
  Executor *own;            // of the current specialization's own program
  const Executor *sibling;  // NULL, or one whose threads its executors share
  const Backend *fallback_backend;
  Executor *fallback;  // NULL until a run at the current sizes needs it
  const Graph *fallback_graph;
  LIST(PreparedSize) prepared;
  double *size_values;   // for checking the counts that a run gives back
  bool stays_in_fp32;    // since a run in a stream needed it
  bool accepts_indices;  // and inputs of any value, as generated data needs
} Runner;

bool runner_is_at(const Runner *runner, const SymbolValues *sizes, const int32_t *counts);
// Leaves for other sizes, after all runs have completed. If that fails, the runner stays where it is.
kiln_status runner_move(Runner *runner, const SymbolValues *sizes, const int32_t *counts);
// Holds the current sizes, so that a move back to them allocates nothing.
kiln_status runner_keep(Runner *runner);
kiln_status runner_open_fallback(Runner *runner);
void runner_close(Runner *runner);

#endif
