// The engine of a graph that has cuts: loops, branches or counts (lower/partitions.h).
//
// Each partition gets an engine of its own, with its own size cache, fallback and saved kernels. To the rest of the
// engine they appear as one backend (executor.h), so contexts, state and benchmarks know next to nothing of them.
#ifndef KILN_ENGINE_PARTITIONS_PARTITIONS_H
#define KILN_ENGINE_PARTITIONS_PARTITIONS_H

#include "engine/engine.h"
#include "lower/partitions.h"

typedef struct Partitions {
  Partitioning partitioning;
  // It computes nothing of the network. Its executor owns a context's threads, and copies its tensors.
  const Partition *anchor;
  const Partition *intake;  // NULL, or one that makes the input from frames and does nothing else
  FoundDevice device;       // the real one
  Backend backend;          // the one that the whole engine has in its place
  Program program;

  // By number. One is NULL until its first run if none of the sizes that the build tried suited it.
  kiln_engine **engines;
  pthread_mutex_t lock;
} Partitions;

// Cuts the engine's graph, and compiles the partitions for its device. After a failure the engine is as it was.
kiln_status partitions_create(kiln_engine *engine, const kiln_open_options *options, kiln_tune tune);
kiln_status partitions_save(const kiln_engine *engine, Writer *saved);
void partitions_free(Partitions *partitions);  // accepts NULL

// The partition's engine, which is built at these sizes if it has none yet. Any thread may call it.
kiln_engine *partitions_engine(const kiln_engine *whole, const Partition *partition, const SymbolValues *symbols,
                               const int32_t *counts);

#endif
