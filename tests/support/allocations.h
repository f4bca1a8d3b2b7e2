// Counts Kiln's own allocations, and fails one of them. Tests.cmake has the linker send them here, for some programs.
#ifndef KILN_TESTS_SUPPORT_ALLOCATIONS_H
#define KILN_TESTS_SUPPORT_ALLOCATIONS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct Allocations {
  int64_t count;
  int64_t failing;  // counted from 1
  // A block from an arena counts too. Any of them may be the one for which the arena must grow.
  bool in_arenas;
  void (*observe)(void);  // called for each, once it is counted
} Allocations;

extern Allocations allocations;

#endif
