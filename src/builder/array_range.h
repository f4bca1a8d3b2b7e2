// Whether an array that is fed as it is could have come from a plan's preprocessing.
#ifndef KILN_BUILDER_ARRAY_RANGE_H
#define KILN_BUILDER_ARRAY_RANGE_H

#include "plan/plan.h"

// Refuses one that plainly did not. The array is in host memory, and all its `bytes` are used.
kiln_status array_check_range(const Plan *plan, const kiln_buffer *array);

#endif
