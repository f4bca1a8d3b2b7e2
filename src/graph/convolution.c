// Describes convolutions and dense GEMMs alike.
#include "graph/convolution.h"

bool window_is_padded(const Window *window) {
  return window->before[0] || window->before[1] || window->after[0] || window->after[1];
}

bool window_is_pointwise(const Window *window) {
  for (int i = 0; i < 2; i++)
    if (window->size[i] != 1 || window->stride[i] != 1) return false;
  return !window_is_padded(window);
}

bool convolution_of(const Node *node, Convolution *convolution) {
  if (!node_is_product(node)) return false;
  const Node *input = node->inputs[0], *kernel = node->inputs[1],
             *bias = node->input_count > 2 ? node->inputs[2] : NULL;
  if (!node_is_constant(kernel) || (bias && !node_is_constant(bias))) return false;
  if (node->op == OP_MATMUL && kernel->shape.rank != 2) return false;

  // The channels are counted in the kernel, since the input's may be a free size that a rule holds to that number.
  Convolution c = {input, kernel, bias, .channels = (int32_t)kernel->shape.dims[kernel->shape.rank - 2],
                   .filters = (int32_t)shape_last(&node->shape)};
  if (node->op == OP_CONV) {
    c.batch = (int32_t)input->shape.dims[0];
    c.height = (int32_t)input->shape.dims[1];
    c.width = (int32_t)input->shape.dims[2];
    c.out_height = (int32_t)node->shape.dims[1];
    c.out_width = (int32_t)node->shape.dims[2];
    c.groups = node->as.conv.groups;
    c.channels *= c.groups;
    c.window = node->as.conv.window;
  } else {
    c.batch = c.height = c.out_height = c.groups = 1;
    c.width = c.out_width = (int32_t)shape_product(&input->shape, 0, input->shape.rank - 1).size;
    c.window = (Window){.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
  }
  *convolution = c;
  return true;
}
