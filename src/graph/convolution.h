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

// False unless the node is one of the two, on reals, with a constant kernel and bias. Sizes are for N = 1.
bool convolution_of(const Node *node, Convolution *convolution);

bool window_is_pointwise(const Window *window);  // 1x1, with no stride and no padding
static inline bool convolution_is_depthwise(const Convolution *c) {
  return c->groups > 1 && c->groups == c->channels && c->groups == c->filters;
}

#endif
