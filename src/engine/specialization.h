// A network at one set of sizes, compiled for the engine's device. An engine with fixed sizes has just one.
#ifndef KILN_ENGINE_SPECIALIZATION_H
#define KILN_ENGINE_SPECIALIZATION_H

#include "backends/backend.h"
#include "plan/plan.h"

typedef struct Specialization {
  SymbolValues sizes;
  int32_t *counts;      // NULL, unless it is of a partition that is given counts
  double *values;       // of the size expressions; NULL when the plan's sizes are fixed
  const Graph *graph;   // the plan's own, or a bound copy whose nodes have the same indices
  int32_t batch_count;  // how many of the plan's batch sizes stay within the limits at these sizes
  Program *program;
  struct Fallback *fallback;  // NULL until a run needs it

  // These are the size cache's.
  bool is_permanent;  // it was compiled with the engine, is saved in its plan, and lives as long
  int32_t users;
  uint64_t last_use;
} Specialization;

// Checks the sizes against the rules and binds the graph. The result has no program yet, and is NULL on failure.
// Here and in the size cache, `counts` is NULL except for a partition that is given counts, and has them by number.
Specialization *specialization_bind(const kiln_engine *engine, const SymbolValues *sizes, const int32_t *counts);
bool specialization_is_at(const kiln_engine *engine, const Specialization *specialization, const SymbolValues *sizes,
                          const int32_t *counts);
// What every compilation of it asks for: no tuning, no saved kernels and no callbacks.
CompileRequest specialization_request(const kiln_engine *engine, const Specialization *specialization);
void specialization_free(const kiln_engine *engine, Specialization *specialization);  // accepts NULL

// Whether it is a partition whose backend computes some of its counts.
bool engine_binds_counts(const kiln_engine *engine);
bool sizes_are_equal(const SymbolValues *a, const SymbolValues *b);
// Puts "at H=480, W=640" before the recorded error.
kiln_status error_at_sizes(const kiln_engine *engine, const SymbolValues *sizes);

#endif
