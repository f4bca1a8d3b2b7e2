// Rewrites windows and paddings, one difficulty at a time, until the format has them.
#include "export/decompose_windows.h"

#include <math.h>
#include <stdlib.h>

#include "export/nodes.h"
#include "graph/convolution.h"
#include "graph/resize.h"
#include "ops/arithmetic.h"
#include "ops/budget.h"
#include "ops/unrolling.h"

static Node *pad_for(Graph *graph, Node *x, const Window *w, double value) {
  return op_pad(graph, x, (const int64_t[]){0, w->before[0], w->before[1], 0},
                (const int64_t[]){0, w->after[0], w->after[1], 0}, PAD_CONSTANT, value);
}

// The pixels that the windows have at one of their places.
static Node *window_taps(Graph *graph, Node *x, const Window *w, const Shape *result, int row, int column) {
  Subscript ranges[3] = {{SUBSCRIPT_RANGE}};
  for (int axis = 0; axis < 2; axis++) {
    const int64_t start = (int64_t)(axis ? column : row) * w->dilation[axis];
    const Size steps = size_subtract(graph->sizes, result->dims[axis + 1], 1);
    const Size stop = size_add(graph->sizes, size_multiply(graph->sizes, steps, w->stride[axis]), start + 1);
    ranges[axis + 1] = (Subscript){SUBSCRIPT_RANGE, true, true, {start}, {stop}, w->stride[axis]};
  }
  return op_subscript(graph, x, ranges, 3);
}

// ---- Convolutions

// Writes out the dilation as zeros.
static Node *spread_kernel(Graph *graph, Node *kernel, const Window *window) {
  for (int axis = 0; axis < 2; axis++) {
    int64_t none[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
    gaps[axis + 1] = window->dilation[axis] - 1;
    kernel = op_pad(graph, op_expand_dims(graph, kernel, axis + 1), none, gaps, PAD_CONSTANT, 0);
    kernel = op_slice(graph, op_merge_axes(graph, kernel, axis, axis + 2), axis, 0, window_extent(window, axis));
  }
  return kernel;
}

static Node *convolve(Graph *graph, Node *x, Node *kernel, ConvAttributes attributes) {
  return op_node(graph, &(Node){OP_CONV, .as.conv = attributes, .inputs = (Node *[]){x, kernel}, .input_count = 2});
}

static Node *convolve_by_groups(Graph *graph, Node *x, Node *kernel, ConvAttributes attributes) {
  const int groups = attributes.groups;
  const int64_t depth = kernel->shape.dims[2], filters = kernel->shape.dims[3] / groups;
  Node **parts = room_for_steps(groups);
  if (!parts) return NULL;
  attributes.groups = 1;
  for (int i = 0; i < groups && (i == 0 || parts[i - 1]); i++)
    parts[i] = convolve(graph, op_slice(graph, x, 3, i * depth, depth),
                        op_slice(graph, kernel, 3, i * filters, filters), attributes);
  Node *result = op_concat(graph, parts, groups, 3);
  free(parts);
  return result;
}

// Removes one difficulty at a time, without the bias.
static Node *simpler_convolution(Graph *graph, const Node *node, Node *x, Node *kernel) {
  ConvAttributes simpler = node->as.conv;
  const Window *given = &node->as.conv.window;
  Window *window = &simpler.window;
  if (window_is_padded(given) && !window_is_same(given, &x->shape)) {
    window->before[0] = window->before[1] = window->after[0] = window->after[1] = 0;
    return convolve(graph, pad_for(graph, x, given, 0), kernel, simpler);
  }
  if (window_is_dilated(given)) {
    for (int axis = 0; axis < 2; axis++) {
      window->size[axis] = (int32_t)window_extent(given, axis);
      window->dilation[axis] = 1;
    }
    return convolve(graph, x, spread_kernel(graph, kernel, given), simpler);
  }
  if (kernel->shape.dims[2] > 1) return convolve_by_groups(graph, x, kernel, simpler);
  window->stride[0] = window->stride[1] = 1;
  return window_taps(graph, convolve(graph, x, kernel, simpler), given, &node->shape, 0, 0);
}

Node *decompose_convolution(Graph *graph, const Node *node, Node **inputs) {
  Node *result = simpler_convolution(graph, node, inputs[0], inputs[1]);
  return node->input_count > 2 ? op_add(graph, result, inputs[2]) : result;
}

// ---- Pools

static Node *pool_unpadded(Graph *graph, Node *x, PoolAttributes pool, const Shape *shape) {
  Window *w = &pool.window;
  w->before[0] = w->before[1] = w->after[0] = w->after[1] = 0;
  if (!window_is_dilated(w)) return op_node(graph, &(Node){OP_POOL, .as.pool = pool, .inputs = &x, .input_count = 1});
  const bool mean = pool.reduction == REDUCE_MEAN;
  const int64_t taps = (int64_t)w->size[0] * w->size[1];
  Node *result = window_taps(graph, x, w, shape, 0, 0);
  for (int64_t tap = 1; result && tap < taps; tap++)
    result = op_binary(graph, mean ? MAP_ADD : MAP_MAXIMUM, result,
                       window_taps(graph, x, w, shape, (int)(tap / w->size[1]), (int)(tap % w->size[1])));
  return mean ? op_divide(graph, result, op_real(graph, (double)taps)) : result;
}

// The mean of a field of ones tells what share of each window is not padding.
Node *decompose_pool(Graph *graph, const Node *node, Node **inputs) {
  const PoolAttributes pool = node->as.pool;
  const bool mean = pool.reduction == REDUCE_MEAN;
  Node *result =
      pool_unpadded(graph, pad_for(graph, inputs[0], &pool.window, mean ? 0 : -INFINITY), pool, &node->shape);
  if (!mean) return result;
  Node *ones = op_full(graph, KILN_FLOAT32, SHAPE(1, inputs[0]->shape.dims[1], inputs[0]->shape.dims[2], 1), 1);
  return op_divide(graph, result, pool_unpadded(graph, pad_for(graph, ones, &pool.window, 0), pool, &node->shape));
}

// ---- Gathers

static Node *real_size(Graph *graph, Size size) { return op_cast(graph, op_size(graph, size), KILN_FLOAT32); }

// Which pixel is nearest, as resize_taps says. Where a size is free, the graph takes the same steps in float32.
static Node *nearest_pixels(Graph *graph, const ResizeAttributes *resize, Size from, Size to) {
  if (!size_is_free(from) && !size_is_free(to)) {
    void *pixels;
    Node *indices = budget_add_constant(graph, KILN_INT32, &SHAPE(to), &pixels);
    for (int64_t i = 0; indices && i < to; i++) ((int32_t *)pixels)[i] = resize_taps(resize, from, to, i).low;
    return indices;
  }
  SizeTable *sizes = graph->sizes;
  const bool aligned = resize->corners == CORNERS_ALIGNED;
  Node *scale = op_divide(graph, real_size(graph, size_subtract(sizes, from, aligned)),
                          real_size(graph, size_maximum(sizes, size_subtract(sizes, to, aligned), 1)));
  Node *position = op_cast(graph, op_iota(graph, to), KILN_FLOAT32);
  if (resize->corners == CORNERS_HALF_PIXEL) position = op_offset(graph, position, 0.5);
  position = op_multiply(graph, position, scale);
  if (aligned) position = op_offset(graph, position, 0.5);
  return op_cast(graph, op_binary(graph, MAP_MINIMUM, position, real_size(graph, size_subtract(sizes, from, 1))),
                 KILN_INT32);
}

Node *decompose_resize(Graph *graph, const Node *node, Node **inputs) {
  Node *x = inputs[0];
  for (int axis = 1; x && axis <= 2; axis++) {
    const int64_t from = x->shape.dims[axis], to = node->shape.dims[axis];
    if (from != to) x = op_gather(graph, x, nearest_pixels(graph, &node->as.resize, from, to), axis, 0);
  }
  return x;
}

// Which elements make up a padded axis. Padding the positions tells, if that can be done now. With a free size only
// symmetric padding comes here, which mirrors a position p to -1 - p before the axis, and to 2 size - 1 - p after it.
static Node *padded_positions(Graph *graph, PadMode mode, Size size, Size before, Size after) {
  if (!size_is_free(size) && !size_is_free(before) && !size_is_free(after))
    return op_pad(graph, op_iota(graph, size), &before, &after, mode, 0);
  SizeTable *sizes = graph->sizes;
  Node *positions = op_iota(graph, size_add(sizes, size, size_add(sizes, before, after)));
  positions = op_subtract(graph, positions, op_size(graph, before));
  Node *mirrored = op_subtract(graph, op_size(graph, -1), positions);
  return op_binary(graph, MAP_MINIMUM, op_binary(graph, MAP_MAXIMUM, positions, mirrored),
                   op_add(graph, mirrored, op_size(graph, size_multiply(sizes, size, 2))));
}

Node *decompose_pad(Graph *graph, const Node *node, Node **inputs) {
  const PadAttributes *pad = &node->as.pad;
  Node *x = inputs[0];
  for (int axis = 0; x && axis < node->shape.rank; axis++) {
    if (!pad->before[axis] && !pad->after[axis]) continue;
    Node *indices = padded_positions(graph, pad->mode, x->shape.dims[axis], pad->before[axis], pad->after[axis]);
    x = op_gather(graph, x, indices, axis, 0);
  }
  return x;
}
