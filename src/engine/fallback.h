// An engine's fallback: its network again, in plain float32 arithmetic, for runs that fail a run-time check.
// Most engines never need it, so it is compiled when the first such run comes, and then serves all contexts.
#ifndef KILN_ENGINE_FALLBACK_H
#define KILN_ENGINE_FALLBACK_H

#include "engine/engine.h"

typedef struct Fallback {
  Graph *graph;            // its nodes have the indices of the plan's
  const Backend *backend;  // the engine's own or, when a GPU has no compiler, the CPU's
  Program *program;
} Fallback;

// Any thread may call it.
kiln_status engine_fallback(kiln_engine *engine, const Fallback **fallback);
void fallback_free(Fallback *fallback);  // accepts NULL

#endif
