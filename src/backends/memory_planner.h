// The memory planner is in src/lower.
#include "lower/memory_planner.h"
