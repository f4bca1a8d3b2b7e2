// The sizes that an engine is compiled for when it is built or opened, and their kernels in the plan.
#ifndef KILN_ENGINE_BUILT_SIZES_H
#define KILN_ENGINE_BUILT_SIZES_H

#include "engine/engine.h"

// Fills the permanent part of the size cache, for the engine's device. After a failure, clear the cache.
kiln_status built_sizes_compile(kiln_engine *engine, const kiln_open_options *options, kiln_tune tune);
kiln_status built_sizes_save(const kiln_engine *engine, Writer *saved);
// A usual length, picture or volume, halved so many times.
SymbolValues built_sizes_usual(const kiln_engine *engine, int halvings);

#endif
