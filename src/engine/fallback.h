// An engine's fallback: its network again, in plain float32 arithmetic, for runs that fail a run-time check.
// Most engines never need it, so it is compiled when the first such run at a size comes, and then serves all contexts.
#ifndef KILN_ENGINE_FALLBACK_H
#define KILN_ENGINE_FALLBACK_H

#include "engine/engine.h"

typedef struct Fallback {
  Graph *bound;            // NULL with fixed sizes, where the engine's `fp32_graph` serves
  const Backend *backend;  // the engine's own or, when a GPU has no compiler, the CPU's
  Program *program;
} Fallback;

// Any thread may call it.
kiln_status engine_fallback(kiln_engine *engine, Specialization *specialization, const Fallback **fallback);
void fallback_free(Fallback *fallback);  // accepts NULL

#endif
