// Where a layer's kernel must check for float16 overflow: as it rounds a float32 input, as it accumulates in float16,
// and as its epilogue stores. Each check is left out where magnitudes.h shows that it cannot fail.
#ifndef KILN_BACKENDS_CUDA_COMPILE_TACTICS_RANGE_CHECKS_H
#define KILN_BACKENDS_CUDA_COMPILE_TACTICS_RANGE_CHECKS_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/layers/layers.h"

bool input_may_overflow(const Network *network, const Node *input);
bool accumulators_may_overflow(const Network *network, const Layer *layer);
// Prints the static member `NAME(a, failed)`. Unless it is needed it does nothing, and the compiler drops the work
// behind `failed`.
void emit_range_check(Kernel *kernel, const char *name, const Node *node, bool needed);

typedef struct EpilogueRange {
  bool needs_check[MAX_EPILOGUE + 1];  // by value, if it is stored
  bool may_be_infinite;                // with no overflow
} EpilogueRange;

EpilogueRange epilogue_range(const Network *network, const Layer *layer, const LayerPart *part,
                             bool accumulates_in_fp16);

#endif
