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
kiln_status fail_shapes(const char *problem, const Shape *a, const Shape *b);
// Checks that the axis exists and is not the batch's.
kiln_status check_axis(const Shape *shape, int32_t axis, const char *action);

// infer_moves.c
kiln_status infer_input(Node *node);
kiln_status infer_constant(Node *node);
kiln_status infer_reshape(Node *node);
kiln_status infer_broadcast(Node *node);
kiln_status infer_transpose(Node *node);
kiln_status infer_slice(Node *node);
kiln_status infer_pad(Node *node);
kiln_status infer_concat(Node *node);
kiln_status infer_gather(Node *node);
kiln_status infer_scatter(Node *node);

// infer_arithmetic.c
kiln_status infer_map(Node *node);
kiln_status infer_cast(Node *node);
kiln_status infer_quantize(Node *node);
kiln_status infer_reduce(Node *node);
kiln_status infer_scan(Node *node);
kiln_status infer_top_k(Node *node);
kiln_status infer_conv(Node *node);
kiln_status infer_matmul(Node *node);
kiln_status infer_pool(Node *node);
kiln_status infer_along_last_axis(Node *node);
kiln_status infer_resize(Node *node);
kiln_status infer_recurrent(Node *node);

#endif
