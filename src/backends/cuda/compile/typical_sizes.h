// The sizes at which the kernels of a graph with free sizes are chosen. No one tile suits both 16 tokens and 512, so
// there are a few, and each gets a dynamic variant.
#ifndef KILN_BACKENDS_CUDA_COMPILE_TYPICAL_SIZES_H
#define KILN_BACKENDS_CUDA_COMPILE_TYPICAL_SIZES_H

#include "backends/cuda/executable/target.h"
#include "graph/graph.h"

enum { MOST_TYPICAL_SIZES = 3 };

typedef struct TypicalSizes {
  SymbolValues items[MOST_TYPICAL_SIZES];  // ascending; a symbol that the graph does not depend on is 0
  int32_t count;
} TypicalSizes;

// Fails with KILN_ERROR_UNSUPPORTED when it finds no sizes that the rules allow.
kiln_status typical_sizes_find(const Target *target, const Graph *graph, int32_t batch, TypicalSizes *typical);

#endif
