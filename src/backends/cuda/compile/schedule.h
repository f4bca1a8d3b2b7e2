// Where every tensor of a network lies, and which kernels must wait for which.
#ifndef KILN_BACKENDS_CUDA_SCHEDULE_H
#define KILN_BACKENDS_CUDA_SCHEDULE_H

#include "backends/cuda/compile/weight_table.h"

// The memory behind one argument: rows of `width` bytes, `pitch` apart, that span `bytes` from the first to the last.
typedef struct Access {
  Location location;
  uint64_t bytes, width, pitch;
  bool writes;
  int32_t buffer;  // one more than its index among a schedule's buffers, or 0
  Size offset;     // within that
} Access;

// A buffer of a network with free sizes, and where it lies at the typical ones.
typedef struct PlacedBuffer {
  Buffer buffer;
  uint64_t start, end;
} PlacedBuffer;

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
  Access *inputs, *outputs;        // an output that is also an input or a constant lies in that region
  size_t bytes[EXECUTOR_REGIONS];  // multiples of 16
  NodeCheck *checks;               // what each flag of REGION_CHECKS stands for
  size_t check_count;
  int32_t *counts;  // the numbers of those that follow the flags
  size_t count_count;
  LIST(PlacedBuffer) buffers;  // only if sizes are free
} Schedule;

typedef struct ScheduleRequest {
  const Network *network;
  const KernelList *kernels;
  const WeightTable *weights;
  uint64_t workspace;  // cap on REGION_SCRATCH, or 0. With free sizes it is checked only when they are bound
  bool branching;      // spend a little memory so that independent kernels can run side by side, if there are any
} ScheduleRequest;

// Free the schedule after a failure too.
kiln_status schedule_create(const ScheduleRequest *request, Schedule *schedule);
void schedule_free(Schedule *schedule);

// Sets every `after` to the least that keeps conflicting accesses in order, and `in_order` if that is a chain.
kiln_status schedule_find_dependencies(Schedule *schedule);

#endif
