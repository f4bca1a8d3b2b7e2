// Where a tensor's elements lie in a buffer. All the arithmetic on sizes that lowering needs is here, so the other
// files in this folder decide from the graph's structure and from the answers of these functions alone.
//
// Sizes may be free. An answer is then true only if it holds at every size, and `values`, as sizes_evaluate gives them,
// say at which sizes to measure. They may be NULL for a graph with fixed sizes.
#ifndef KILN_LOWER_PLACEMENT_H
#define KILN_LOWER_PLACEMENT_H

#include "graph/node.h"

// A tensor is a matrix whose rows run along its last axis. Element (row, column) lies `offset + row * pitch + column`
// elements into the buffer of `owner`, the one tensor that spans the whole buffer.
typedef struct Placement {
  const Node *owner;
  Size offset, pitch;
} Placement;

// A buffer of the node's own, with no gaps between its rows.
static inline Placement placement_dense(const Node *node) { return (Placement){node, 0, shape_last(&node->shape)}; }
static inline bool placement_is_dense(Placement placement, const Node *node) {
  return placement.pitch == shape_last(&node->shape);
}
// Whether the first element and, if there are gaps, both ends of every row lie at multiples of so many bytes.
bool placement_is_aligned(SizeTable *sizes, Placement placement, const Node *node, int64_t bytes);
size_t placement_offset_bytes(Placement placement, const double *values);
// The bytes of all the node's rows, with their gaps.
size_t placement_span_bytes(Placement placement, const Node *node, const double *values);
Size placement_span_size(SizeTable *sizes, Placement placement, const Node *node);  // the same, as an expression

// Each of these finds a tensor's place from that of the tensor which holds its elements, and is false when no offset
// and pitch describe it.
bool placement_of_reshape(const Node *reshape, Placement input, Placement *placement);
bool placement_of_slice(SizeTable *sizes, const Node *slice, Placement input, Placement *placement);
// The inputs of a concat are asked for in order. `*cursor` starts at 0, and each call moves it past that input.
bool placement_of_concat_input(SizeTable *sizes, const Node *concat, Placement whole, int32_t input, Size *cursor,
                               Placement *placement);

static inline bool node_is_empty(const Node *node) { return node_elements(node) == 0; }
// Whether an element-wise node repeats the input along some axis.
bool node_broadcasts(const Node *node, const Node *input);
// An estimate of a's elements over b's, for costs.
float node_elements_ratio(const Node *a, const Node *b, const double *values);
// Whether its elements are in memory before any step runs, though they are no input's.
static inline bool node_is_table(const Node *node) { return node->op == OP_CONSTANT || node->op == OP_TAPS; }
// Whether equal bytes stand for equal values in the two.
bool stored_alike(const Node *a, const Node *b);

#endif
