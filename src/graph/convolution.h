// One description for OP_CONV and for OP_MATMUL by a matrix, which is a 1x1 convolution over a row of pixels.
#ifndef KILN_GRAPH_CONVOLUTION_H
#define KILN_GRAPH_CONVOLUTION_H

#include "graph/node.h"

typedef struct Convolution {
  const Node *input, *kernel, *bias;  // the kernel is [kh, kw, channels / groups, filters]; the bias may be NULL
  int32_t batch, height, width, channels;
  int32_t out_height, out_width, filters;
  int32_t groups;
  Window window;
} Convolution;

static inline bool node_is_product(const Node *node) { return node->op == OP_CONV || node->op == OP_MATMUL; }
// False unless the node is one of the two, on reals, with a constant kernel and bias. Sizes are for N = 1.
bool convolution_of(const Node *node, Convolution *convolution);

// Whether the node averages [n, height, width, channels] over its pixels.
static inline bool node_is_image_mean(const Node *node) {
  const ReduceAttributes *reduce = &node->as.reduce;
  return node->op == OP_REDUCE && reduce->reduction == REDUCE_MEAN && node->shape.rank == 4 &&
         reduce->first_axis == 1 && reduce->axis_count == 2;
}

static inline int64_t window_extent(const Window *window, int axis) {
  return (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
}
bool window_is_padded(const Window *window);
bool window_is_pointwise(const Window *window);  // 1x1, with no stride and no padding
static inline bool convolution_is_depthwise(const Convolution *c) {
  return c->groups > 1 && c->groups == c->channels && c->groups == c->filters;
}

#endif
