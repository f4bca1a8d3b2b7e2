// Launches kernels as CUDA graphs. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_DRIVER_CUDA_GRAPH_H
#define KILN_BACKENDS_CUDA_DRIVER_CUDA_GRAPH_H

#include "backends/cuda/driver/function.h"

// A launch with its function and its addresses.
typedef struct BoundLaunch {
  Launch launch;
  const CudaFunction *function;
  const DevicePointer *pointers;  // one for each parameter, in place of its location
} BoundLaunch;

typedef struct CudaGraph CudaGraph;

// With `in_order` each launch waits for the one before it, and `after` is not read.
kiln_status cuda_graph_create(const BoundLaunch *launches, size_t count, bool in_order, CudaGraph **graph);
// Gives one kernel another grid and other arguments for later launches of the graph; those already started keep theirs.
kiln_status cuda_graph_update(CudaGraph *graph, size_t index, const BoundLaunch *bound);
kiln_status cuda_graph_launch(CudaGraph *graph, void *stream);
// Adds such a graph to the capture that the stream is in.
kiln_status cuda_graph_capture(const BoundLaunch *launches, size_t count, bool in_order, void *stream);
// One kernel with no graph, for those whose arguments change with every launch.
kiln_status cuda_kernel_launch(const BoundLaunch *bound, void *stream);
// Launches it back to back on a stream of its own, waits, and gives the time for all on the device's clock.
kiln_status cuda_graph_time(CudaGraph *graph, int32_t repeats, double *seconds);
// The time of one launch: the best of a few trials, each of about `trial_seconds`.
kiln_status cuda_graph_best_time(CudaGraph *graph, double trial_seconds, double *seconds);
void cuda_graph_free(CudaGraph *graph);  // accepts NULL

#endif
