// Gathers the partitions' profiles.
#include "engine/partitions/profile.h"

#include <stdlib.h>

typedef struct ProfiledPartition {
  const Partition *partition;
  size_t first_step, end_step;
  double samples;  // in all its runs so far
} ProfiledPartition;

// The program that the step belongs to may be dropped before the run ends.
static kiln_status adopt(StepProfile *step, const Partition *partition, Arena *arena) {
  int32_t *nodes = ARENA_NEW(arena, int32_t, step->node_count), count = 0;
  if (!nodes || !(step->tactic = arena_string(arena, step->tactic))) return error_status();
  for (int32_t i = 0; i < step->node_count; i++)
    if (!count || nodes[count - 1] != partition->origins[step->nodes[i]])
      nodes[count++] = partition->origins[step->nodes[i]];
  step->nodes = nodes;
  step->node_count = count;
  return KILN_OK;
}

static void add_samples(const Profiler *profiler, ProfiledPartition *seen, int32_t samples) {
  const double growth = (seen->samples + samples) / seen->samples;
  seen->samples += samples;
  for (size_t i = seen->first_step; i < seen->end_step; i++) {
    StepProfile *step = &profiler->steps->items[i];
    step->seconds *= growth;
    step->flops *= growth;
    step->bytes *= growth;
  }
}

kiln_status profiler_add(Profiler *profiler, const Partition *partition, const Runner *runner,
                         const RunRequest *request) {
  for (size_t i = 0; i < profiler->seen.count; i++)
    if (profiler->seen.items[i].partition == partition)
      return add_samples(profiler, &profiler->seen.items[i], request->samples), KILN_OK;
  StepProfiles *steps = profiler->steps;
  const size_t first = steps->count;
  TRY(runner->engine->device.backend->profile(runner->executor, request, steps));
  for (size_t i = first; i < steps->count; i++) TRY(adopt(&steps->items[i], partition, profiler->arena));
  return LIST_PUSH(&profiler->seen, (ProfiledPartition){partition, first, steps->count, request->samples});
}

void profiler_free(Profiler *profiler) { free(profiler->seen.items); }
