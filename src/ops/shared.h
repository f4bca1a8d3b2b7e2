// Helpers that the files of this folder share.
#ifndef KILN_OPS_SHARED_H
#define KILN_OPS_SHARED_H

#include "graph/op_table.h"
#include "ops/ops.h"

// The real type for a function of integers or bools: float64 if one is computed and has 64 bits, and else float32.
kiln_type real_type_for(Node *const *operands, int count);
// The base to the power of the exponent, both of one integer type.
Node *integer_power(Graph *graph, Node *base, Node *exponent);
// Whether float32 may lose some of the tensor's values, so that the ops for narrow reals cannot take it.
static inline bool exceeds_float32(const Node *x) { return !type_holds(KILN_FLOAT32, x->type); }
// Puts axes of size 1 in front, up to that rank.
Node *with_rank(Graph *graph, Node *x, int rank);
// A slice of one axis, with no clipping.
Node *strided_slice(Graph *graph, Node *x, int axis, int64_t start, int64_t step, int64_t count);
// Pads one axis with zeros; a negative amount crops.
Node *pad_axis(Graph *graph, Node *x, int axis, int64_t before, int64_t after);
// Fails for a NULL operand, and for a free size where a convolution needs a number.
kiln_status check_conv_operands(const Node *x, const Node *kernel);
// Fills in the defaults and makes the padding explicit, for an input with these spatial sizes.
kiln_status resolve_sliding(SizeTable *sizes, const Sliding *given, const int64_t *input_sizes,
                            const int64_t *window_sizes, int axes, Sliding *resolved);

// A size that no element of an integer tensor exceeds, or NO_BOUND (computed_sizes.c).
Size value_upper_bound(SizeTable *sizes, const Node *value);

// The elements of a node whose inputs are constants (evaluate.c).
kiln_status evaluate_elements(const Node *node, void *result);

// ---- Shape arithmetic (size_arithmetic.c), for a node of fixed shape whose inputs are constants and OP_SIZES

bool takes_size_arithmetic(const SizeTable *sizes, const Node *node);
// Which element of an operand a map reads for element `index` of its result.
int64_t broadcast_offset(const Shape *operand, const Shape *result, int64_t index);
Node *evaluate_sizes(Graph *graph, const Node *node);
// An OP_SIZES with those elements, which must last as long as the graph, or a constant if none of them is free.
Node *size_tensor(Graph *graph, kiln_type type, const Shape *shape, const Size *elements);

#endif
