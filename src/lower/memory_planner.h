// Packs buffers into one block of memory, so that those which are never live together share their space.
#ifndef KILN_LOWER_MEMORY_PLANNER_H
#define KILN_LOWER_MEMORY_PLANNER_H

#include "base/error.h"

typedef struct Lifetime {
  size_t bytes;
  int32_t first_step, last_step;  // both included
  size_t offset;                  // the planner's answer
} Lifetime;

// Gives each buffer an offset that is a multiple of `alignment`, and the size of the whole block.
kiln_status plan_memory(Lifetime *buffers, size_t count, size_t alignment, size_t *total);

#endif
