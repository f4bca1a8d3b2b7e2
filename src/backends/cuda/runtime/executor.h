// One caller's memory and CUDA graphs for a program.
#ifndef KILN_BACKENDS_CUDA_EXECUTOR_H
#define KILN_BACKENDS_CUDA_EXECUTOR_H

#include "backends/cuda/runtime/pipeline.h"
#include "backends/cuda/runtime/variant_graphs.h"

enum { ROUTE_ON_DEVICE, ROUTE_TO_HOST, ROUTE_HOST_TO_HOST, ROUTE_COUNT };

typedef struct BoundVariant {
  Mirror routes[ROUTE_COUNT];
  bool ports_can_move;
  VariantGraphs *graphs;
  Regions regions;  // the executor's, with the variant's own flags
  char *flags;      // the host's address of those
} BoundVariant;

typedef struct CudaExecutor {
  Executor base;
  const CudaProgram *program;
  Regions regions;  // all variants use the same ones, in turn,
  // but for an extra one that is larger than those asked for. It gets these, and its graphs, when a run first needs it.
  Regions bulk_regions;
  bool lacks_room_for_bulk;
  Mirror mirror;  // with all its sides
  BoundVariant *variants;
  int32_t variant_capacity;
  VariantGraphs *graphs;  // a list, with those of earlier programs
  void *stream;

  // One block of pinned memory: the signal, the checks' flags, and mirrors of the inputs' region and of the outputs'.
  // Each variant has flags of its own, so that those of a run in the caller's stream can be read later.
  int32_t *signal;
  size_t pinned_bytes;
  DevicePointer pinned_address;
  int32_t *overflow;  // it lies after the signal, and is set when an output does not fit the fp16 that it crosses as
  DevicePointer overflow_address;
  char *staging[REGION_OUTPUTS + 1];
  Pipeline pipeline;  // for the ports that are too large for those mirrors

  // A run in the caller's stream may still be using all of this memory when the next one starts.
  void *last_event;
  bool unfinished;
} CudaExecutor;

kiln_status cuda_executor_open(const Program *program, Executor **executor);
void cuda_executor_close(Executor *executor);
kiln_status cuda_executor_rebind(Executor *executor, const Program *program);
kiln_status cuda_executor_reserve(Executor *executor, int32_t samples);
// Makes that variant ready to run or, if the device has no room for it, names another. The device must be entered.
kiln_status cuda_executor_ready_variant(CudaExecutor *executor, int32_t *variant);

// The graph of one variant, up to date. The device must be entered.
kiln_status cuda_executor_graph(CudaExecutor *executor, const BoundVariant *bound, GraphKind kind, Mirror mirror,
                                CudaGraph **cuda_graph);

// In run.c.
kiln_status cuda_executor_run(Executor *executor, const RunRequest *request);
kiln_status cuda_executor_collect(Executor *executor, bool wait);
bool cuda_executor_is_busy(Executor *executor);
kiln_status fail_for_capture(void);

// In timing.c.
kiln_status cuda_executor_time(Executor *executor, const RunRequest *request, int32_t repeats, double *seconds);
kiln_status cuda_executor_profile(Executor *executor, const RunRequest *request, StepProfiles *steps);

#endif
