// Reductions, products and windows in a GraphDef.
#include "export/graphdef/graphdef.h"
#include "graph/convolution.h"

Typed frozen_reduce(Frozen *frozen, const Node *node, kiln_type type) {
  static const char *const ops[] = {
      [REDUCE_SUM] = "Sum", [REDUCE_MEAN] = "Mean",      [REDUCE_PRODUCT] = "Prod",  [REDUCE_MIN] = "Min",
      [REDUCE_MAX] = "Max", [REDUCE_ARG_MIN] = "ArgMin", [REDUCE_ARG_MAX] = "ArgMax"};
  const ReduceAttributes *reduce = &node->as.reduce;
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  if (reduce->reduction == REDUCE_ARG_MIN || reduce->reduction == REDUCE_ARG_MAX) {
    x = frozen_reshape(frozen, x, type, reduction_view(frozen->graph->sizes, node));
    Entry *y =
        FROZEN(frozen, ops[reduce->reduction], type, x, emit_scalar(&frozen->emitter, KILN_INT32, reduce->first_axis));
    return (Typed){frozen_reshape(frozen, y, KILN_INT64, node->shape), KILN_INT64};
  }
  int64_t axes[MAX_RANK];
  for (int i = 0; i < reduce->axis_count; i++) axes[i] = reduce->first_axis + i;
  Entry *y = FROZEN(frozen, ops[reduce->reduction], type, x, frozen_integers(frozen, axes, reduce->axis_count));
  return (Typed){frozen_flag(y, "keep_dims", true), type};
}

Typed frozen_scan(Frozen *frozen, const Node *node, kiln_type type) {
  const ScanAttributes *scan = &node->as.scan;
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  Entry *y = FROZEN(frozen, scan->reduction == REDUCE_SUM ? "Cumsum" : "Cumprod", type, x,
                    emit_scalar(&frozen->emitter, KILN_INT32, scan->axis));
  return (Typed){frozen_flag(frozen_flag(y, "exclusive", scan->exclusive), "reverse", scan->reverse), type};
}

Typed frozen_top_k(Frozen *frozen, const Node *node, kiln_type type) {
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  Entry *y =
      FROZEN(frozen, "TopKV2", type, x, emit_scalar(&frozen->emitter, KILN_INT32, (double)shape_last(&node->shape)));
  return (Typed){emitter_result(&frozen->emitter, y, 1), KILN_INT32};
}

Typed frozen_softmax(Frozen *frozen, const Node *node, kiln_type type) {
  const char *op = node->as.softmax.logarithm ? "LogSoftmax" : "Softmax";
  return (Typed){FROZEN(frozen, op, type, frozen_value(frozen, node->inputs[0], type)), type};
}

static Entry *with_bias(Frozen *frozen, const Node *node, Entry *x, kiln_type type) {
  if (node->input_count < 3) return x;
  return FROZEN(frozen, node->shape.rank > 1 ? "BiasAdd" : "Add", type, x, frozen_value(frozen, node->inputs[2], type));
}

// The operand with the result's leading axes.
static Entry *stack_of_matrices(Frozen *frozen, const Node *node, const Node *operand, kiln_type type) {
  Shape shape = node->shape;
  for (int axis = shape.rank - 2; axis < shape.rank; axis++) shape_set(&shape, axis, shape_dim(&operand->shape, axis));
  return frozen_spread(frozen, operand, type, shape);
}

Typed frozen_matmul(Frozen *frozen, const Node *node, kiln_type type) {
  const Node *left = node->inputs[0], *right = node->inputs[1];
  const int rank = left->shape.rank;
  if (right->shape.rank > 2) {
    Entry *x = stack_of_matrices(frozen, node, left, type);
    Entry *y = FROZEN(frozen, "BatchMatMul", type, x, stack_of_matrices(frozen, node, right, type));
    return (Typed){with_bias(frozen, node, y, type), type};
  }
  Entry *x = frozen_value(frozen, left, type);
  if (rank != 2) x = frozen_reshape(frozen, x, type, SHAPE(-1, shape_last(&left->shape)));
  Entry *y = FROZEN(frozen, "MatMul", type, x, frozen_value(frozen, right, type));
  if (rank != 2) y = frozen_reshape(frozen, y, type, node->shape);
  return (Typed){with_bias(frozen, node, y, type), type};
}

static bool has_padding_of(const Node *node, const Window *window) {
  return !window_is_padded(window) || window_is_same(window, &node->inputs[0]->shape);
}

static Entry *with_sizes(Entry *entry, const char *name, const int32_t sizes[2]) {
  tf_write_integers(&entry->attributes, name, (const int64_t[]){1, sizes[0], sizes[1], 1}, 4);
  return entry;
}

static Entry *with_window(Entry *entry, const Window *window) {
  return frozen_text(with_sizes(entry, "strides", window->stride), "padding",
                     window_is_padded(window) ? "SAME" : "VALID");
}

bool frozen_has_conv(const Node *node) {
  const Window *window = &node->as.conv.window;
  if (!has_padding_of(node, window)) return false;
  if (node->as.conv.groups == 1) return !window_is_dilated(window) || window->stride[0] * window->stride[1] == 1;
  return node->inputs[1]->shape.dims[2] == 1 && !window_is_dilated(window) && window->stride[0] == window->stride[1];
}

Typed frozen_conv(Frozen *frozen, const Node *node, kiln_type type) {
  const ConvAttributes *conv = &node->as.conv;
  const int64_t *sizes = node->inputs[1]->shape.dims;
  Entry *x = frozen_value(frozen, node->inputs[0], type), *kernel = frozen_value(frozen, node->inputs[1], type);
  if (conv->groups > 1) {
    const Shape shape = SHAPE(sizes[0], sizes[1], conv->groups, sizes[3] / conv->groups);
    kernel = node->inputs[1]->op == OP_CONSTANT
                 ? emit_constant(&frozen->emitter, type, shape, type, node->inputs[1]->data)
                 : frozen_reshape(frozen, kernel, type, shape);
  }
  Entry *y = FROZEN(frozen, conv->groups > 1 ? "DepthwiseConv2dNative" : "Conv2D", type, x, kernel);
  with_sizes(with_window(y, &conv->window), "dilations", conv->window.dilation);
  return (Typed){with_bias(frozen, node, y, type), type};
}

bool frozen_has_pool(const Node *node) {
  return has_padding_of(node, &node->as.pool.window) && !window_is_dilated(&node->as.pool.window);
}

Typed frozen_pool(Frozen *frozen, const Node *node, kiln_type type) {
  const PoolAttributes *pool = &node->as.pool;
  Entry *y = FROZEN(frozen, pool->reduction == REDUCE_MAX ? "MaxPool" : "AvgPool", type,
                    frozen_value(frozen, node->inputs[0], type));
  return (Typed){with_sizes(with_window(y, &pool->window), "ksize", pool->window.size), type};
}

Typed frozen_resize(Frozen *frozen, const Node *node, kiln_type type) {
  const ResizeAttributes *resize = &node->as.resize;
  Entry *x = frozen_value(frozen, node->inputs[0], type);
  Entry *y = FROZEN(frozen, resize->interpolation == RESIZE_NEAREST ? "ResizeNearestNeighbor" : "ResizeBilinear", type,
                    x, frozen_integers(frozen, &node->shape.dims[1], 2));
  if (resize->corners != CORNERS_LEGACY)
    frozen_flag(y, resize->corners == CORNERS_ALIGNED ? "align_corners" : "half_pixel_centers", true);
  return (Typed){y, type};
}
