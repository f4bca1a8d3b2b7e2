// Writing inputs into pinned memory, from where the GPU fetches them. The host's copy takes longer than the bus does.
#ifndef KILN_BACKENDS_CUDA_STAGING_H
#define KILN_BACKENDS_CUDA_STAGING_H

#include "base/half.h"
#include "graph/graph.h"

// Whether the graph's inputs may be transferred as fp16: its first convolutions round them anyway, and the host does so
// fast.
bool inputs_transfer_as_fp16(const Graph *graph);

enum { STAGING_UNIT = 16 };

// `to` is aligned to STAGING_UNIT, and has room up to the next multiple of it.
void stage_bytes(void *to, const void *from, size_t bytes);
bool stage_fp16(Half *to, const float *from, size_t count);  // false if any half is infinite
// Comes between those and anything that lets the GPU read.
void staging_publish(void);

#endif
