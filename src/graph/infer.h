// Shape and type inference, one function for each kind of op. Only the op table calls these.
#ifndef KILN_GRAPH_INFER_H
#define KILN_GRAPH_INFER_H

#include "graph/node.h"

// Gives the node the type of `like`, except that a narrow real node keeps its own precision.
static inline void infer_type_like(Node *node, const Node *like) {
  if (node_is_narrow_real(like) && node_is_narrow_real(node)) return;
  node->type = node_is_narrow_real(like) ? KILN_FLOAT32 : like->type;
  node->quantization = (Quantization){0};
}
static inline bool types_agree(const Node *a, const Node *b) {
  return node_is_narrow_real(a) || node_is_narrow_real(b) ? node_is_narrow_real(a) && node_is_narrow_real(b)
                                                          : a->type == b->type;
}

// Fails for two shapes that should have agreed. When the batch is involved, a fixed one may still put it right.
kiln_status fail_shapes(const SizeTable *sizes, const char *problem, const Shape *a, const Shape *b);
// These are false when the two can never be equal. Where that depends on free sizes, it becomes a rule of the graph.
bool dims_agree(SizeTable *sizes, Dim a, Dim b);
bool shapes_agree(SizeTable *sizes, const Shape *a, const Shape *b);
// Checks that the axis exists and is not the batch's.
kiln_status check_axis(const Shape *shape, int32_t axis, const char *action);

// infer_moves.c
kiln_status infer_input(SizeTable *sizes, Node *node);
kiln_status infer_constant(SizeTable *sizes, Node *node);
kiln_status infer_sizes(SizeTable *sizes, Node *node);
kiln_status infer_iota(SizeTable *sizes, Node *node);
kiln_status infer_reshape(SizeTable *sizes, Node *node);
kiln_status infer_broadcast(SizeTable *sizes, Node *node);
kiln_status infer_transpose(SizeTable *sizes, Node *node);
kiln_status infer_slice(SizeTable *sizes, Node *node);
kiln_status infer_pad(SizeTable *sizes, Node *node);
kiln_status infer_concat(SizeTable *sizes, Node *node);
kiln_status infer_gather(SizeTable *sizes, Node *node);
kiln_status infer_scatter(SizeTable *sizes, Node *node);

// infer_counts.c
kiln_status infer_bind_count(SizeTable *sizes, Node *node);
kiln_status infer_compact(SizeTable *sizes, Node *node);
kiln_status infer_suppress(SizeTable *sizes, Node *node);

// infer_bodies.c
kiln_status infer_body(SizeTable *sizes, Node *node);
kiln_status infer_argument(SizeTable *sizes, Node *node);
kiln_status infer_carry(SizeTable *sizes, Node *node);
kiln_status infer_loop(SizeTable *sizes, Node *node);
kiln_status infer_branch(SizeTable *sizes, Node *node);
kiln_status infer_result(SizeTable *sizes, Node *node);

// infer_arithmetic.c
kiln_status infer_map(SizeTable *sizes, Node *node);
kiln_status infer_cast(SizeTable *sizes, Node *node);
kiln_status infer_quantize(SizeTable *sizes, Node *node);
kiln_status infer_reduce(SizeTable *sizes, Node *node);
kiln_status infer_scan(SizeTable *sizes, Node *node);
kiln_status infer_top_k(SizeTable *sizes, Node *node);
kiln_status infer_conv(SizeTable *sizes, Node *node);
kiln_status infer_matmul(SizeTable *sizes, Node *node);
kiln_status infer_pool(SizeTable *sizes, Node *node);
kiln_status infer_along_last_axis(SizeTable *sizes, Node *node);
kiln_status infer_moments(SizeTable *sizes, Node *node);
kiln_status infer_resize(SizeTable *sizes, Node *node);
kiln_status infer_taps(SizeTable *sizes, Node *node);
kiln_status infer_recurrent(SizeTable *sizes, Node *node);

// infer_attention.c
kiln_status infer_attention(SizeTable *sizes, Node *node);

#endif
