// The forms of the convolutions and pools that no tactic takes.
#include "backends/cuda/compile/general/forms.h"

static void print_window(Generator *generator, const Node *node, const Window *window, int width) {
  const int64_t *from = node->inputs[0]->shape.dims, *to = node->shape.dims;
  FORM_CONSTANTS(generator, {"IN_ROWS", from[1]}, {"IN_COLUMNS", from[2]}, {"CHANNELS", from[3]}, {"ROWS", to[1]},
                 {"COLUMNS", to[2]}, {"FILTERS", to[3]}, {"SIZE_Y", window->size[0]}, {"SIZE_X", window->size[1]},
                 {"STRIDE_Y", window->stride[0]}, {"STRIDE_X", window->stride[1]}, {"DILATION_Y", window->dilation[0]},
                 {"DILATION_X", window->dilation[1]}, {"TOP", window->before[0]}, {"LEFT", window->before[1]},
                 {"WIDTH", width});
  form_thread_each(generator, node_elements(node) / width);
  expression_epilogue(generator, width);
}

void form_conv(Generator *generator, const Node *node) {
  const int64_t groups = node->as.conv.groups, filters = shape_last(&node->shape),
                depth = node->inputs[1]->shape.dims[2];
  const bool depthwise = depth == 1 && groups == filters;
  const int width = form_width(generator, depthwise ? filters : filters / groups, node_elements(node));
  FORM_CONSTANTS(generator, {"DEPTH", depth}, {"GROUP_FILTERS", filters / groups}, {"DEPTHWISE", depthwise});
  expression_operand(generator, "x", node->inputs[0], depthwise ? width : 1);
  expression_operand(generator, "weights", node->inputs[1], width);
  form_bias(generator, node, width);
  print_window(generator, node, &node->as.conv.window, width);
}

void form_pool(Generator *generator, const Node *node) {
  const int width = form_width(generator, shape_last(&node->shape), node_elements(node));
  FORM_CONSTANTS(generator, {"MEAN", node->as.pool.reduction == REDUCE_MEAN});
  expression_operand(generator, "x", node->inputs[0], width);
  print_window(generator, node, &node->as.pool.window, width);
}
