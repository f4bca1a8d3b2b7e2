// Convolution and pooling over one to three axes, decomposed into the two-dimensional ops.
#include <math.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "graph/convolution.h"
#include "ops/shared.h"

kiln_status resolve_sliding(SizeTable *sizes, const Sliding *given, const int64_t *input_sizes,
                            const int64_t *window_sizes, int axes, Sliding *resolved) {
  *resolved = (Sliding){.padding = PADDING_EXPLICIT};
  for (int i = 0; i < axes; i++) {
    const int64_t size = window_sizes[i], stride = given->stride[i] ? given->stride[i] : 1;
    const int64_t dilation = given->dilation[i] ? given->dilation[i] : 1;
    if (size_is_free(size)) return fail_needs_fixed_size("a window");
    if (min64(size, min64(stride, dilation)) < 1 || max64(size, max64(stride, dilation)) > INT32_MAX)
      return fail(KILN_ERROR_SHAPE, "a window's size, stride and dilation must be positive 32-bit numbers");
    const int64_t span = (size - 1) * dilation + 1;
    const Size covered = size_multiply(sizes, size_divide_up(sizes, input_sizes[i], stride), stride);
    const Size total =
        size_maximum(sizes, size_add(sizes, size_subtract(sizes, covered, input_sizes[i]), span - stride), 0);
    const int64_t before = given->padding == PADDING_SAME     ? size_floor_divide(sizes, total, 2)
                           : given->padding == PADDING_CAUSAL ? span - 1
                                                              : given->before[i];
    const int64_t after = given->padding == PADDING_SAME     ? size_subtract(sizes, total, before)
                          : given->padding == PADDING_CAUSAL ? 0
                                                             : given->after[i];
    if (max64(span, max64(before, after)) > INT32_MAX || !size_is_valid(sizes, before) || !size_is_valid(sizes, after))
      return fail(KILN_ERROR_LIMIT, "a window or its padding is over the tensor size limit");
    resolved->size[i] = size;
    resolved->stride[i] = stride;
    resolved->dilation[i] = size == 1 ? 1 : dilation;
    resolved->before[i] = before;
    resolved->after[i] = after;
  }
  return KILN_OK;
}

static kiln_status check_window_rank(const Node *x) {
  if (x->shape.rank >= 3 && x->shape.rank <= 5) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "a window needs 3 to 5 axes, but its input is %s", shape_text(&x->shape).text);
}

// Resolves the sliding, and crops the input where the padding is negative.
static Node *prepare(Graph *graph, Node *x, const int64_t *window_sizes, const Sliding *given, Sliding *sliding) {
  SizeTable *sizes = graph->sizes;
  const int axes = x->shape.rank - 2;
  if (check_window_rank(x) != KILN_OK) return NULL;
  if (resolve_sliding(sizes, given, x->shape.dims + 1, window_sizes, axes, sliding) != KILN_OK) return NULL;
  for (int i = 0; i < axes; i++) {
    x = pad_axis(graph, x, 1 + i, size_minimum(sizes, sliding->before[i], 0),
                 size_minimum(sizes, sliding->after[i], 0));
    sliding->before[i] = size_maximum(sizes, sliding->before[i], 0);
    sliding->after[i] = size_maximum(sizes, sliding->after[i], 0);
  }
  return op_cast(graph, x, KILN_FLOAT32);
}

// The window with these spatial axes as its rows and columns; -1 is an axis along which it does not slide.
static Window window_of(const Sliding *sliding, int rows, int columns) {
  Window window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
  for (int i = 0; i < 2; i++) {
    const int axis = i ? columns : rows;
    if (axis < 0) continue;
    window.size[i] = (int32_t)sliding->size[axis];
    window.stride[i] = (int32_t)sliding->stride[axis];
    window.dilation[i] = (int32_t)sliding->dilation[axis];
    window.before[i] = (int32_t)sliding->before[axis];
    window.after[i] = (int32_t)sliding->after[axis];
  }
  return window;
}

// Undoes the merging of a volume's depth into the batch.
static Node *split_depth(Graph *graph, Node *images, Dim batch) {
  if (!images) return NULL;
  const int64_t *d = images->shape.dims;
  return op_reshape(graph, images, (Shape){5, batch.batched, {batch.size, -1, d[1], d[2], d[3]}});
}

// Puts what the window sees along one spatial axis, which is padded already, side by side along the axis `onto`.
static Node *side_by_side(Graph *graph, Node *x, const Sliding *sliding, int axis, int onto) {
  if (!x) return NULL;
  const int64_t size = sliding->size[axis];
  const Size room = size_subtract(graph->sizes, x->shape.dims[1 + axis], (size - 1) * sliding->dilation[axis]);
  if (!size_require_at_least(graph->sizes, room, 1))
    return fail_null(KILN_ERROR_SHAPE, "the window is larger than its input");
  if (size > LIMIT_UNROLLED_STEPS)
    return fail_null(KILN_ERROR_LIMIT, "the window has to be unrolled, and is over the limit of %d steps",
                     LIMIT_UNROLLED_STEPS);
  Node **taps = HEAP_NEW(Node *, size);
  if (!taps) return NULL;
  for (int64_t i = 0; i < size && (i == 0 || taps[i - 1]); i++)
    taps[i] = strided_slice(graph, x, 1 + axis, i * sliding->dilation[axis], sliding->stride[axis],
                            size_divide_up(graph->sizes, room, sliding->stride[axis]));
  x = op_concat(graph, taps, (int)size, onto);
  free(taps);
  return x;
}

Node *op_taps(Graph *graph, Node *x, const Sliding *given, double padding) {
  Sliding sliding;
  if (!x || check_window_rank(x) != KILN_OK) return NULL;
  const int axes = x->shape.rank - 2;
  if (resolve_sliding(graph->sizes, given, x->shape.dims + 1, given->size, axes, &sliding) != KILN_OK) return NULL;
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  for (int i = 0; i < axes; i++) {
    before[1 + i] = sliding.before[i];
    after[1 + i] = sliding.after[i];
  }
  x = op_expand_dims(graph, op_pad(graph, x, before, after, PAD_CONSTANT, padding), -2);
  for (int axis = axes - 1; axis >= 0; axis--) x = side_by_side(graph, x, &sliding, axis, -2);
  return x;
}

// Puts the planes that the window sees along the depth side by side in each group's channels.
static Node *depth_into_channels(Graph *graph, Node *x, const Sliding *sliding, int64_t groups) {
  Shape grouped = x->shape;
  shape_append(&grouped, (Dim){grouped.dims[4] / groups, false});
  grouped.dims[4] = groups;
  x = pad_axis(graph, op_reshape(graph, x, grouped), 1, sliding->before[0], sliding->after[0]);
  return op_merge_axes(graph, op_merge_axes(graph, side_by_side(graph, x, sliding, 0, 5), 4, 6), 0, 2);
}

static Node *conv_2d(Graph *graph, Node *x, Node *kernel, Window window, int64_t groups) {
  Node *inputs[] = {x, op_cast(graph, kernel, KILN_FLOAT32)};
  return op_node(graph, &(Node){OP_CONV, .as.conv = {window, (int32_t)groups}, .inputs = inputs, .input_count = 2});
}

// The taps, as [n, positions..., groups, 1, taps and channels], times one matrix for each group.
static Node *integer_conv(Graph *graph, Node *x, Node *kernel, Sliding sliding, int64_t groups) {
  const int axes = x->shape.rank - 2;
  const int64_t filters = shape_last(&kernel->shape), depth = kernel->shape.dims[axes];
  if (check_window_rank(x) != KILN_OK) return NULL;
  if (filters % groups) return fail_null(KILN_ERROR_SHAPE, "the kernel's filters do not divide into its groups");
  for (int i = 0; i < axes; i++) sliding.size[i] = kernel->shape.dims[i];
  Node *taps = op_taps(graph, x, &sliding, 0);
  if (!taps) return NULL;
  Shape split = taps->shape;
  split.dims[split.rank - 1] = groups;
  shape_append(&split, (Dim){depth, false});
  taps = op_merge_axes(graph, op_move_axis(graph, op_reshape(graph, taps, split), -2, -3), axes + 2, axes + 4);
  Node *matrices = op_move_axis(graph, op_reshape(graph, kernel, SHAPE(-1, groups, filters / groups)), 1, 0);
  return op_merge_axes(graph, op_matmul(graph, op_expand_dims(graph, taps, -2), matrices), axes + 1, axes + 4);
}

static Node *real_conv(Graph *graph, Node *x, Node *kernel, const Sliding *given, int64_t groups) {
  Sliding sliding;
  const int rank = x->shape.rank;
  x = prepare(graph, x, kernel->shape.dims, given, &sliding);
  if (!x) return NULL;
  if (rank == 4) return conv_2d(graph, x, kernel, window_of(&sliding, 0, 1), groups);
  if (rank == 3)
    return op_squeeze(graph,
                      conv_2d(graph, op_expand_dims(graph, x, 1), op_expand_dims(graph, kernel, 0),
                              window_of(&sliding, -1, 0), groups),
                      1);
  Node *flat_kernel = op_merge_axes(graph, op_move_axis(graph, kernel, 0, 2), 2, 4);
  Node *images =
      conv_2d(graph, depth_into_channels(graph, x, &sliding, groups), flat_kernel, window_of(&sliding, 1, 2), groups);
  return split_depth(graph, images, shape_dim(&x->shape, 0));
}

kiln_status check_conv_operands(const Node *x, const Node *kernel) {
  if (!x || !kernel) return error_status();
  if (shape_has_free_size(&kernel->shape)) return fail_needs_fixed_size("a convolution's kernel");
  return size_is_free(shape_last(&x->shape)) ? fail_needs_fixed_size("a convolution's channel axis") : KILN_OK;
}

Node *op_conv(Graph *graph, Node *x, Node *kernel, const Sliding *given) {
  if (check_conv_operands(x, kernel) != KILN_OK) return NULL;
  const int rank = x->shape.rank;
  const int64_t channels = shape_last(&x->shape),
                seen = rank == kernel->shape.rank && rank > 2 ? kernel->shape.dims[rank - 2] : 0;
  if (seen == 0 || channels == 0 || channels % seen)
    return fail_null(KILN_ERROR_SHAPE, "the kernel %s does not fit the input %s", shape_text(&kernel->shape).text,
                     shape_text(&x->shape).text);
  const int64_t groups = channels / seen;
  const kiln_type type = common_type((Node *[]){x, kernel}, 2);
  return type_is_real(type) ? op_cast(graph, real_conv(graph, x, kernel, given, groups), type)
                            : integer_conv(graph, x, kernel, *given, groups);
}

Node *op_depthwise_conv(Graph *graph, Node *x, Node *kernel, const Sliding *sliding) {
  if (check_conv_operands(x, kernel) != KILN_OK) return NULL;
  const int rank = kernel->shape.rank;
  if (rank < 3 || kernel->shape.dims[rank - 2] != shape_last(&x->shape))
    return fail_null(KILN_ERROR_SHAPE, "the depthwise kernel %s does not fit the input %s",
                     shape_text(&kernel->shape).text, shape_text(&x->shape).text);
  return op_conv(graph, x, op_expand_dims(graph, op_merge_axes(graph, kernel, rank - 2, rank), -2), sliding);
}

static Node *pool_2d(Graph *graph, Reduction reduction, Node *x, Window window) {
  if (window_is_pointwise(&window) && reduction != REDUCE_MAX) return x;  // a maximum still replaces NaN and -inf
  return op_node(graph, &(Node){OP_POOL, .as.pool = {window, reduction}, .inputs = &x, .input_count = 1});
}

// For the types that the op does not take. A mean counts only the taps that lie inside.
static Node *pool_by_taps(Graph *graph, Reduction reduction, Node *x, const Sliding *sliding) {
  const uint32_t taps = 1u << x->shape.rank >> 1;
  if (reduction == REDUCE_MAX) return op_reduce(graph, REDUCE_MAX, op_taps(graph, x, sliding, -INFINITY), taps, false);
  Shape plane = x->shape;
  shape_set(&plane, 0, (Dim){1, false});
  plane.dims[plane.rank - 1] = 1;
  Node *inside = op_taps(graph, op_full(graph, KILN_FLOAT64, plane, 1), sliding, 0);
  return op_divide(graph, op_reduce(graph, REDUCE_SUM, op_taps(graph, x, sliding, 0), taps, false),
                   op_reduce(graph, REDUCE_SUM, inside, taps, false));
}

Node *op_pool(Graph *graph, Reduction reduction, Node *x, const Sliding *given) {
  Sliding sliding;
  if (x && exceeds_float32(x)) return check_window_rank(x) == KILN_OK ? pool_by_taps(graph, reduction, x, given) : NULL;
  x = x ? prepare(graph, x, given->size, given, &sliding) : NULL;
  if (!x) return NULL;
  if (x->shape.rank == 4) return pool_2d(graph, reduction, x, window_of(&sliding, 0, 1));
  if (x->shape.rank == 3)
    return op_squeeze(graph, pool_2d(graph, reduction, op_expand_dims(graph, x, 1), window_of(&sliding, -1, 0)), 1);
  // A box is pooled plane by plane, and then along the depth.
  const Dim batch = shape_dim(&x->shape, 0);
  Node *planes =
      split_depth(graph, pool_2d(graph, reduction, op_merge_axes(graph, x, 0, 2), window_of(&sliding, 1, 2)), batch);
  if (!planes) return NULL;
  Shape result = planes->shape;
  result.dims[1] = -1;
  return op_reshape(graph, pool_2d(graph, reduction, op_merge_axes(graph, planes, 2, 4), window_of(&sliding, 0, -1)),
                    result);
}
