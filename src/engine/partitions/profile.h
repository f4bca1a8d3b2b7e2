// The steps of all the partitions that a run goes through.
#ifndef KILN_ENGINE_PARTITIONS_PROFILE_H
#define KILN_ENGINE_PARTITIONS_PROFILE_H

#include "engine/runner.h"
#include "lower/partitions.h"

// The first two members are given, and the rest are zero.
typedef struct Profiler {
  StepProfiles *steps;  // their nodes are the whole graph's
  Arena *arena;         // for what they point to
  LIST(struct ProfiledPartition) seen;
} Profiler;

// Profiles a partition the first time that it runs. Each later time, as in a loop, adds the same figures once more.
kiln_status profiler_add(Profiler *profiler, const Partition *partition, const Runner *runner,
                         const RunRequest *request);
void profiler_free(Profiler *profiler);

#endif
