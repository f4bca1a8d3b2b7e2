// Where every tensor of a network lies, and which kernels must wait for which.
#ifndef KILN_BACKENDS_CUDA_SCHEDULE_H
#define KILN_BACKENDS_CUDA_SCHEDULE_H

#include "backends/cuda/runtime/device_weights.h"

// An executor has a block of memory for each region but the last. Ports share their memory with nothing else.
// REGION_CHECKS has a flag for each run-time check, and lies in mapped host memory.
typedef enum Region { REGION_INPUTS, REGION_OUTPUTS, REGION_SCRATCH, REGION_CHECKS, REGION_WEIGHTS } Region;
enum { EXECUTOR_REGIONS = REGION_WEIGHTS };

typedef struct Location {
  Region region;
  uint64_t offset;  // in bytes; for weights, the address itself
} Location;

// The memory behind one argument: rows of `width` bytes, `pitch` apart, that span `bytes` from the first to the last.
typedef struct Access {
  Location location;
  uint64_t bytes, width, pitch;
  bool writes;
} Access;

typedef struct ScheduledKernel {
  Access *accesses;  // one for each argument
  size_t access_count;
  int32_t *after;  // the earlier kernels that it waits for, unless the schedule is in order
  int32_t after_count;
} ScheduledKernel;

typedef struct Schedule {
  Arena arena;
  ScheduledKernel *kernels;
  size_t count;
  bool in_order;                   // each kernel waits for the one before it
  Location *inputs, *outputs;      // an output that is also an input or a constant lies in that region
  size_t bytes[EXECUTOR_REGIONS];  // multiples of 16
  NodeCheck *checks;               // what each flag of REGION_CHECKS stands for
  size_t check_count;
} Schedule;

typedef struct ScheduleRequest {
  const Network *network;
  const KernelList *kernels;
  const DeviceWeights *weights;
  uint64_t workspace;  // cap on REGION_SCRATCH, or 0
  bool branching;      // spend a little memory so that independent kernels can run side by side, if there are any
} ScheduleRequest;

// Free the schedule after a failure too.
kiln_status schedule_create(const ScheduleRequest *request, Schedule *schedule);
void schedule_free(Schedule *schedule);

// Sets every `after` to the least that keeps conflicting accesses in order, and `in_order` if that is a chain.
kiln_status schedule_find_dependencies(Schedule *schedule);

#endif
