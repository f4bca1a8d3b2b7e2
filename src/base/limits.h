// The stated limits. Each is far above what real models need, and a message that cites one names it.
#ifndef KILN_BASE_LIMITS_H
#define KILN_BASE_LIMITS_H

#include <stdint.h>

#define LIMIT_FILE_BYTES (INT64_C(8) << 30)
#define LIMIT_TENSOR_ELEMENTS INT64_C(0x7fffffff)  // so that kernels may index with 32 bits
#define LIMIT_NODES 1000000
#define LIMIT_NESTING 200
#define LIMIT_UNROLLED_STEPS 10000
#define LIMIT_PYTHON_STEPS 4000000  // instructions run and values made, for one Lambda or formula
// For constant folding, beyond an allowance in proportion to the model's own weights.
#define LIMIT_FOLDING_STEPS 200000000
#define LIMIT_FOLDED_BYTES (256 << 20)
#define LIMIT_IMAGE_PIXELS (INT64_C(1) << 28)
#define LIMIT_IMAGE_SIDE 65535

#endif
