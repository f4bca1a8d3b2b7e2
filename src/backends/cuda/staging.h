// Writing inputs into pinned memory, from where the GPU fetches them. The host's copy takes longer than the bus does.
#ifndef KILN_BACKENDS_CUDA_STAGING_H
#define KILN_BACKENDS_CUDA_STAGING_H

#include "base/half.h"
#include "graph/graph.h"

// Whether the graph's inputs may travel as halves: its first convolutions round them anyway, and the host does so fast.
bool inputs_travel_as_halves(const Graph *graph);

// `to` is aligned to 16 bytes.
void stage_bytes(void *to, const void *from, size_t bytes);
void stage_halves(Half *to, const float *from, size_t count);

#endif
