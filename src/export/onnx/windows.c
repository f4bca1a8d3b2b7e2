// Convolutions, matrix products, pools and resizes in ONNX.
#include <math.h>

#include "export/onnx/onnx.h"
#include "graph/convolution.h"

static Entry *with_window(Entry *entry, const Window *w) {
  onnx_integers(entry, "kernel_shape", (const int64_t[]){w->size[0], w->size[1]}, 2);
  onnx_integers(entry, "strides", (const int64_t[]){w->stride[0], w->stride[1]}, 2);
  if (window_is_dilated(w)) onnx_integers(entry, "dilations", (const int64_t[]){w->dilation[0], w->dilation[1]}, 2);
  return onnx_integers(entry, "pads", (const int64_t[]){w->before[0], w->before[1], w->after[0], w->after[1]}, 4);
}

static Entry *bias_of(Onnx *onnx, const Node *node, kiln_type type) {
  return node->input_count > 2 ? onnx_value(onnx, node->inputs[2], layout_plain(), type) : NULL;
}

Form onnx_conv(Onnx *onnx, const Node *node, kiln_type type) {
  const Layout layout = layout_channels_first(4);
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  Window w = node->as.conv.window;
  if (window_has_free_padding(&w)) {
    const Size amounts[] = {0, 0, w.before[0], w.before[1], 0, 0, w.after[0], w.after[1]};
    x = EMIT(&onnx->emitter, "Pad", x, onnx_size_list(onnx, amounts, COUNT_OF(amounts)));
    w.before[0] = w.before[1] = w.after[0] = w.after[1] = 0;
  }
  Entry *kernel = onnx_value(onnx, node->inputs[1], (Layout){{3, 2, 0, 1, 4, 5, 6, 7}}, type);
  Entry *y = EMIT(&onnx->emitter, "Conv", x, kernel, bias_of(onnx, node, type));
  return (Form){onnx_integer(with_window(y, &w), "group", node->as.conv.groups), layout, type};
}

// A dense layer on an image whose channels are first is a 1x1 convolution.
static Form convolve_pointwise(Onnx *onnx, const Node *node, kiln_type type) {
  const Node *matrix = node->inputs[1];
  Node kernel = *matrix;
  kernel.shape = SHAPE(1, 1, matrix->shape.dims[0], matrix->shape.dims[1]);
  const Window window = {{1, 1}, {1, 1}, {1, 1}};
  Node *inputs[] = {node->inputs[0], &kernel, node->input_count > 2 ? node->inputs[2] : NULL};
  // The kernel's form is kept among the matrix's, where its layout, which starts with axis 3, tells it apart.
  return onnx_conv(onnx, &(Node){.as.conv = {window, 1}, .inputs = inputs, .input_count = node->input_count}, type);
}

Form onnx_matmul(Onnx *onnx, const Node *node, kiln_type type) {
  Emitter *emitter = &onnx->emitter;
  const Node *left = node->inputs[0], *right = node->inputs[1];
  const Layout plain = layout_plain();
  const bool is_dense = right->op == OP_CONSTANT && right->shape.rank == 2 && node_is_real(node);
  if (is_dense && left->shape.rank == 4 && layout_equal(onnx_layout(onnx, left), layout_channels_first(4), 4))
    return convolve_pointwise(onnx, node, type);
  Entry *x = onnx_value(onnx, left, plain, type), *bias = bias_of(onnx, node, type);
  if (is_dense && left->shape.rank == 2) {
    Entry *y = EMIT(emitter, "Gemm", x, onnx_value(onnx, right, (Layout){{1, 0, 2, 3, 4, 5, 6, 7}}, type), bias);
    return (Form){onnx_integer(y, "transB", 1), plain, type};
  }
  Entry *y = EMIT(emitter, "MatMul", x, onnx_value(onnx, right, plain, type));
  return (Form){bias ? EMIT(emitter, "Add", y, bias) : y, plain, type};
}

// Runtimes refuse padding as wide as the window.
bool onnx_has_pool(const Node *node) {
  const Window *window = &node->as.pool.window;
  for (int axis = 0; axis < 2; axis++)
    if (window->before[axis] >= window->size[axis] || window->after[axis] >= window->size[axis]) return false;
  return !window_is_dilated(window) && !window_has_free_padding(window);
}

Form onnx_pool(Onnx *onnx, const Node *node, kiln_type type) {
  const Layout layout = layout_channels_first(4);
  Entry *y = EMIT(&onnx->emitter, node->as.pool.reduction == REDUCE_MAX ? "MaxPool" : "AveragePool",
                  onnx_value(onnx, node->inputs[0], layout, type));
  return (Form){with_window(y, &node->as.pool.window), layout, type};
}

// By how many times an axis grows, if that is one whole number at every size, and else 0.
static int64_t whole_factor(SizeTable *sizes, const Node *resize, int axis) {
  const Size from = resize->inputs[0]->shape.dims[axis], to = resize->shape.dims[axis];
  Size factor;
  return size_divide_exactly(sizes, to, from, &factor) && !size_is_free(factor) ? factor : 0;
}

// Runtimes break ties between nearest pixels in their own ways, but agree on repeating each pixel.
bool onnx_has_resize(SizeTable *sizes, const Node *node) {
  return node->as.resize.interpolation == RESIZE_LINEAR ||
         (node->as.resize.corners != CORNERS_ALIGNED && whole_factor(sizes, node, 1) && whole_factor(sizes, node, 2));
}

// The size is the product rounded down, whether a runtime multiplies floats or doubles. It gives 0 for a scale that
// depends on the free sizes.
static float scale_of(SizeTable *sizes, const Node *resize, int axis) {
  const Size from = resize->inputs[0]->shape.dims[axis], to = resize->shape.dims[axis];
  if (size_is_free(from) || size_is_free(to)) return (float)whole_factor(sizes, resize, axis);
  float scale = (float)to / (float)from;
  while ((double)scale * (double)from < (double)to) scale = nextafterf(scale, INFINITY);
  return scale;
}

Form onnx_resize(Onnx *onnx, const Node *node, kiln_type type) {
  static const char *const modes[] = {
      [CORNERS_LEGACY] = "asymmetric", [CORNERS_HALF_PIXEL] = "half_pixel", [CORNERS_ALIGNED] = "align_corners"};
  Emitter *emitter = &onnx->emitter;
  const float scales[] = {1, 1, scale_of(onnx->graph->sizes, node, 1), scale_of(onnx->graph->sizes, node, 2)};
  const bool nearest = node->as.resize.interpolation == RESIZE_NEAREST;
  const Layout layout = layout_channels_first(4);
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  Entry *none = onnx->opset >= 13 ? NULL : emit_constant(emitter, KILN_FLOAT32, SHAPE(0), KILN_FLOAT32, scales);
  Entry *y =
      scales[2] > 0 && scales[3] > 0
          ? EMIT(emitter, "Resize", x, none, emit_constant(emitter, KILN_FLOAT32, SHAPE(4), KILN_FLOAT32, scales))
          : EMIT(emitter, "Resize", x, none, none, onnx_sizes(onnx, layout_shape(layout, &node->shape)));
  onnx_text(y, "coordinate_transformation_mode", modes[nearest ? CORNERS_LEGACY : node->as.resize.corners]);
  onnx_text(y, "nearest_mode", "floor");
  return (Form){onnx_text(y, "mode", nearest ? "nearest" : "linear"), layout, type};
}
