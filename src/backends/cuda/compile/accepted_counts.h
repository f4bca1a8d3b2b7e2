// Which counts stay in device memory. The graph is cut at the others, and the host binds them.
#ifndef KILN_BACKENDS_CUDA_COMPILE_ACCEPTED_COUNTS_H
#define KILN_BACKENDS_CUDA_COMPILE_ACCEPTED_COUNTS_H

#include "graph/graph.h"

bool cuda_accepts_count(const Graph *graph, const Node *binder);

#endif
