// Kernels whose weights were quantised before Kiln saw them, and so go into int8 with no rounding.
#ifndef KILN_PASSES_EXACT_KERNELS_H
#define KILN_PASSES_EXACT_KERNELS_H

#include "graph/graph.h"

// Gives an int8 kernel to each GEMM of a tidy graph that has an int8 input and such weights. It is tidy afterwards.
kiln_status kernels_make_exact_int8(Graph *graph);

#endif
