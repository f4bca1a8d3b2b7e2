// A buffer of weights on the device is described by a recipe, and made from the plan's own constants when it is loaded.
// So a plan stores each weight once, however many layouts its kernels want it in.
//
// A recipe is a run of steps in bytes. Each writes into a buffer that starts as zeros.
#ifndef KILN_BACKENDS_CUDA_EXECUTABLE_WEIGHTS_H
#define KILN_BACKENDS_CUDA_EXECUTABLE_WEIGHTS_H

#include "base/bytes.h"
#include "graph/graph.h"

// A run of a matrix's rows or columns, and what each adds to the offset of its elements.
typedef struct PackedAxis {
  int64_t first, count;
  const int64_t *offsets;  // in elements
} PackedAxis;

// Packs part of a constant, seen as a row-major matrix with `width` columns. Every layout of a GEMM's weights is of
// this form: an element's offset is the sum of one for its row and one for its column, and is then swizzled.
typedef struct MatrixPacking {
  int32_t node;
  int64_t width;
  PackedAxis rows, columns;
  kiln_type type;  // of the packed elements
  float gain;      // 0 takes the elements as they are stored. Otherwise they are dequantised, and multiplied by this
  // As CUTLASS's Swizzle<B, 4, 3> with a mask of B bits: the 16-byte chunk's index is XORed with that of its 128 bytes.
  uint32_t swizzle_mask;
} MatrixPacking;

// These append a step. Literal bytes are for what is small, such as biases; long runs of zeros take no room.
void recipe_add_bytes(Writer *recipe, Span bytes);
void recipe_add_constant(Writer *recipe, const Node *constant);
void recipe_add_matrix(Writer *recipe, const MatrixPacking *packing);

// Follows the recipe, in `bytes` of zeros. It fails if a step reaches outside those or outside the graph's constants.
kiln_status recipe_follow(Span recipe, const Graph *graph, void *buffer, size_t bytes);

// Whether the recipe gives the same bytes for two bindings of one graph, in which some constants may differ.
bool recipe_is_common(Span recipe, const Graph *a, const Graph *b);

#endif
