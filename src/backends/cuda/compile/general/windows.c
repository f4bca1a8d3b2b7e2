// The forms of the convolutions and pools that no tactic takes.
#include "backends/cuda/compile/general/forms.h"

static void print_window(Generator *generator, const Node *node, const Window *window, int width) {
  const Size *from = node->inputs[0]->shape.dims, *to = node->shape.dims;
  FORM_SIZES(generator, {"in_rows", from[1]}, {"in_columns", from[2]}, {"channels", from[3]}, {"rows", to[1]},
             {"columns", to[2]}, {"area", times(generator, to[1], to[2])}, {"filters", to[3]},
             {"top", window->before[0]}, {"left", window->before[1]});
  FORM_CONSTANTS(generator, {"SIZE_Y", window->size[0]}, {"SIZE_X", window->size[1]}, {"STRIDE_Y", window->stride[0]},
                 {"STRIDE_X", window->stride[1]}, {"DILATION_Y", window->dilation[0]},
                 {"DILATION_X", window->dilation[1]}, {"WIDTH", width});
  form_thread_each(generator, divided_up(generator, element_count(generator->network, node), width));
  expression_epilogue(generator, width);
}

void form_conv(Generator *generator, const Node *node) {
  const int64_t groups = node->as.conv.groups, filters = shape_last(&node->shape),
                depth = node->inputs[1]->shape.dims[2];
  const Size group_filters = divided_up(generator, filters, groups);
  const bool depthwise = depth == 1 && groups == filters;
  const int width = form_width(generator, depthwise ? filters : group_filters, element_count(generator->network, node));
  FORM_SIZES(generator, {"depth", depth}, {"group_filters", group_filters});
  FORM_CONSTANTS(generator, {"DEPTHWISE", depthwise});
  expression_operand(generator, "x", node->inputs[0], depthwise ? width : 1);
  expression_operand(generator, "weights", node->inputs[1], width);
  form_bias(generator, node, width);
  print_window(generator, node, &node->as.conv.window, width);
}

void form_pool(Generator *generator, const Node *node) {
  const int width = form_width(generator, shape_last(&node->shape), element_count(generator->network, node));
  FORM_CONSTANTS(generator, {"MEAN", node->as.pool.reduction == REDUCE_MEAN});
  expression_operand(generator, "x", node->inputs[0], width);
  print_window(generator, node, &node->as.pool.window, width);
}
