// Transposed convolution as an ordinary one, so that it gets every backend's best kernels and multiplies no zeros
// between pixels. With stride s, the results at positions s * q + r, for one r, see only the taps s * t + r. So a
// convolution with s times the filters computes all s phases for each q, and a transpose then interleaves them.
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/shared.h"

// Writes out an axis's dilation as zeros.
static Node *spread(Graph *graph, Node *kernel, int axis, int64_t dilation) {
  Node *spaced = pad_axis(graph, op_expand_dims(graph, kernel, axis + 1), axis + 1, 0, dilation - 1);
  return pad_axis(graph, op_merge_axes(graph, spaced, axis, axis + 2), axis, 0, 1 - dilation);
}

// From [sizes..., filters, channels] to [taps..., channels, phases * filters], with the taps reversed.
static Node *phase_kernel(Graph *graph, Node *kernel, const Sliding *sliding, int axes) {
  Shape split = SCALAR_SHAPE;
  int order[MAX_RANK] = {0};
  for (int i = 0; kernel && i < axes; i++) {
    const int64_t stride = sliding->stride[i];
    if (stride > 1 && sliding->dilation[i] > 1) kernel = spread(graph, kernel, i, sliding->dilation[i]);
    if (!kernel) return NULL;
    const int64_t size = kernel->shape.dims[i];
    kernel = pad_axis(graph, kernel, i, 0, round_up(size, stride) - size);
    shape_append(&split, (Dim){divide_up(size, stride), false});
    shape_append(&split, (Dim){stride, false});
    order[i] = 2 * i;
    order[axes + 1 + i] = 2 * i + 1;
  }
  if (!kernel) return NULL;
  shape_append(&split, shape_dim(&kernel->shape, axes));
  shape_append(&split, shape_dim(&kernel->shape, axes + 1));
  order[axes] = 2 * axes + 1;
  order[2 * axes + 1] = 2 * axes;
  kernel = op_merge_axes(graph, op_transpose(graph, op_reshape(graph, kernel, split), order), axes + 1, 2 * axes + 2);
  for (int i = 0; i < axes; i++) kernel = op_reverse(graph, kernel, i);
  return kernel;
}

// From [n, positions..., phases * filters] to [n, positions * phases..., filters].
static Node *interleave(Graph *graph, Node *y, const Sliding *sliding, int axes) {
  if (!y) return NULL;
  Shape split = y->shape, joined = y->shape;
  int order[MAX_RANK] = {0};
  split.rank--;
  for (int i = 0; i < axes; i++) {
    shape_append(&split, (Dim){sliding->stride[i], false});
    joined.dims[1 + i] = size_multiply(graph->sizes, joined.dims[1 + i], sliding->stride[i]);
    joined.dims[1 + axes] /= sliding->stride[i];
    order[1 + 2 * i] = 1 + i;
    order[2 + 2 * i] = 1 + axes + i;
  }
  shape_append(&split, shape_dim(&joined, 1 + axes));
  order[1 + 2 * axes] = 1 + 2 * axes;
  return op_reshape(graph, op_transpose(graph, op_reshape(graph, y, split), order), joined);
}

// A grouped convolution gives each group's phases side by side, and they are then put in the order of a plain one's.
static Node *conv_phases(Graph *graph, Node *x, Node *kernel, int64_t groups, int64_t filters, const Sliding *sliding) {
  const int last = x->shape.rank - 1;
  if (groups == 1) return op_conv(graph, x, kernel, sliding);
  kernel = op_move_axis(graph, op_split_axis(graph, kernel, last - 1, groups, true), last - 1, last);
  Node *y = op_conv(graph, x, op_merge_axes(graph, kernel, last, last + 2), sliding);
  y = op_split_axis(graph, op_split_axis(graph, y, last, filters, false), last, groups, true);
  return op_merge_axes(graph, op_move_axis(graph, y, last, last + 1), last, last + 3);
}

Node *op_grouped_conv_transpose(Graph *graph, Node *x, Node *kernel, int64_t groups, const Sliding *given,
                                const int64_t *out_sizes) {
  if (check_conv_operands(x, kernel) != KILN_OK) return NULL;
  const int axes = x->shape.rank - 2;
  if (axes < 1 || axes > 3 || kernel->shape.rank != x->shape.rank ||
      shape_last(&kernel->shape) != shape_last(&x->shape))
    return fail_null(KILN_ERROR_SHAPE, "the transposed kernel %s does not fit the input %s",
                     shape_text(&kernel->shape).text, shape_text(&x->shape).text);
  SizeTable *sizes = graph->sizes;
  for (int i = 0; i < axes; i++)
    if (!size_require_at_least(sizes, out_sizes[i], 1) || out_sizes[i] > INT32_MAX)
      return fail_null(KILN_ERROR_SHAPE, "a transposed convolution's result cannot have size %s",
                       size_text(sizes, out_sizes[i]).text);
  Sliding forward, phases = {0};
  if (resolve_sliding(sizes, given, out_sizes, kernel->shape.dims, axes, &forward) != KILN_OK) return NULL;
  const int64_t filters = kernel->shape.dims[axes];
  kernel = phase_kernel(graph, kernel, &forward, axes);
  if (!kernel) return NULL;
  for (int i = 0; i < axes; i++) {
    if (!size_require_at_least(sizes, forward.before[i], 0))
      return fail_null(KILN_ERROR_SHAPE, "a transposed convolution's padding cannot be negative");
    const Size first = size_floor_divide(sizes, forward.before[i], forward.stride[i]);
    const Size end = size_divide_up(sizes, size_add(sizes, forward.before[i], out_sizes[i]), forward.stride[i]);
    phases.dilation[i] = forward.stride[i] == 1 ? forward.dilation[i] : 1;
    phases.before[i] = size_subtract(sizes, (kernel->shape.dims[i] - 1) * phases.dilation[i], first);
    phases.after[i] = size_subtract(sizes, end, x->shape.dims[1 + i]);
  }
  Node *y = interleave(graph, conv_phases(graph, x, kernel, groups, filters, &phases), &forward, axes);
  for (int i = 0; i < axes; i++)
    y = op_slice(graph, y, 1 + i, size_modulo(sizes, forward.before[i], forward.stride[i]), out_sizes[i]);
  return y;
}

Node *op_conv_transpose(Graph *graph, Node *x, Node *kernel, const Sliding *sliding, const int64_t *out_sizes) {
  return op_grouped_conv_transpose(graph, x, kernel, 1, sliding, out_sizes);
}
