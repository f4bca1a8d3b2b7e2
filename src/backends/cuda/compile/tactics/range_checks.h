// Where a layer's kernel must check for float16 overflow: as it rounds a float32 input, as it accumulates in float16,
// and as its epilogue stores. Each check is left out where magnitudes.h shows that it cannot fail.
#ifndef KILN_BACKENDS_CUDA_COMPILE_TACTICS_RANGE_CHECKS_H
#define KILN_BACKENDS_CUDA_COMPILE_TACTICS_RANGE_CHECKS_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/layers/layers.h"

// These print the static members `check_input(a, failed)` and `check_accumulators(a, failed)`. One that is not needed
// does nothing, so the compiler drops the work behind `failed`.
void emit_input_check(Kernel *kernel, const Network *network, const Node *input, bool rounds_to_fp16);
void emit_accumulator_check(Kernel *kernel, const Network *network, const Layer *layer, bool accumulates_in_fp16);

typedef struct EpilogueRange {
  bool needs_check[MAX_EPILOGUE + 1];  // by value, if it is stored
  bool may_be_infinite;                // with no overflow
} EpilogueRange;

EpilogueRange epilogue_range(const Network *network, const Layer *layer, const Part *part, bool accumulates_in_fp16);

#endif
