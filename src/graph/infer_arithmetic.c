// Inference for the ops that compute. It is also the proof that samples stay apart.
#include <inttypes.h>

#include "base/types.h"
#include "graph/infer.h"

static kiln_status infer_real(Node *node, int operands) {
  for (int i = 0; i < operands; i++)
    if (!node_is_narrow_real(node->inputs[i]))
      return fail(KILN_ERROR_SHAPE, "it needs real numbers of up to 32 bits, not %s", type_name(node->inputs[i]->type));
  infer_type_like(node, node->inputs[0]);
  return KILN_OK;
}

// Broadcasts the first `axes` axes of `other` into `shape`. A free size never broadcasts, even when it turns out to
// be 1.
static kiln_status broadcast_into(SizeTable *sizes, Shape *shape, const Shape *other, int axes) {
  const Shape original = *shape;
  if (shape->rank != other->rank) return fail_shapes(sizes, "the ranks differ", shape, other);
  for (int axis = 0; axis < axes; axis++) {
    const Dim mine = shape_dim(shape, axis), theirs = shape_dim(other, axis);
    if (dim_is_one(mine)) {
      shape_set(shape, axis, theirs);
    } else if (!dim_is_one(theirs)) {
      if (!dims_agree(sizes, mine, theirs))
        return fail_shapes(sizes, "these shapes do not broadcast", &original, other);
      shape->dims[axis] = size_simpler(mine.size, theirs.size);
    }
  }
  return KILN_OK;
}

kiln_status infer_map(SizeTable *sizes, Node *node) {
  const MapFunction function = node->as.map.function;
  const FunctionInfo *info = function_info(function);
  if (node->input_count != info->operands)
    return fail(KILN_ERROR_SHAPE, "%s takes %d operands, not %d", info->name, info->operands, node->input_count);
  const Node *last = node->inputs[node->input_count - 1];
  if (node_is_real(last) && (function == MAP_BIT_AND || function == MAP_BIT_OR || function == MAP_BIT_XOR))
    return fail(KILN_ERROR_SHAPE, "a bitwise operation cannot take real numbers");
  node->shape = node->inputs[0]->shape;
  for (int i = 0; i < node->input_count; i++) {
    const Node *operand = node->inputs[i];
    if (!(function == MAP_SELECT && i == 0 ? operand->type == KILN_BOOL : types_agree(operand, last)) ||
        (!node_is_real(operand) && !function_takes_integers(function)))
      return fail(KILN_ERROR_SHAPE, "%s cannot take %s as operand %d", info->name, type_name(operand->type), i);
    TRY(broadcast_into(sizes, &node->shape, &operand->shape, node->shape.rank));
  }
  infer_type_like(node, last);
  if (info->gives_bool) node->type = KILN_BOOL;
  return KILN_OK;
}

kiln_status infer_cast(SizeTable *sizes, Node *node) {
  (void)sizes;
  if (node->as.cast.wraps && !(node_is_integer(node) && node_is_integer(node->inputs[0])))
    return fail(KILN_ERROR_SHAPE, "only a cast between integers can wrap round");
  node->shape = node->inputs[0]->shape;
  return KILN_OK;
}

kiln_status infer_quantize(SizeTable *sizes, Node *node) {
  TRY(infer_real(node, node->input_count));
  node->shape = node->inputs[QUANTIZE_X]->shape;
  for (int i = 1; i < node->input_count; i++)
    TRY(broadcast_into(sizes, &node->shape, &node->inputs[i]->shape, node->shape.rank));
  return KILN_OK;
}

kiln_status infer_reduce(SizeTable *sizes, Node *node) {
  const ReduceAttributes *reduce = &node->as.reduce;
  const Node *x = node->inputs[0];
  (void)sizes;
  if (reduce->axis_count < 1 || reduce->axis_count > MAX_RANK)
    return fail(KILN_ERROR_SHAPE, "a reduction needs an axis");
  node->shape = x->shape;
  for (int i = 0; i < reduce->axis_count; i++) {
    TRY(check_axis(&x->shape, reduce->first_axis + i, "a reduction over the batch"));
    node->shape.dims[reduce->first_axis + i] = 1;
  }
  infer_type_like(node, x);
  if (reduce->reduction == REDUCE_ARG_MIN || reduce->reduction == REDUCE_ARG_MAX) node->type = KILN_INT32;
  return KILN_OK;
}

kiln_status infer_scan(SizeTable *sizes, Node *node) {
  (void)sizes;
  if (node->as.scan.reduction != REDUCE_SUM && node->as.scan.reduction != REDUCE_PRODUCT)
    return fail(KILN_ERROR_UNSUPPORTED, "a scan is a sum or a product");
  node->shape = node->inputs[0]->shape;
  infer_type_like(node, node->inputs[0]);
  return check_axis(&node->shape, node->as.scan.axis, "a scan along the batch");
}

kiln_status infer_top_k(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape;
  TRY(check_axis(from, from->rank - 1, "sorting the batch"));
  Shape expected = *from;
  expected.dims[from->rank - 1] = shape_last(&node->shape);
  if (!shape_equal(&node->shape, &expected) || !size_require_at_least(sizes, shape_last(from), shape_last(&expected)))
    return fail_shapes(sizes, "top-k cannot turn the first shape into the second", from, &node->shape);
  node->type = KILN_INT32;
  return KILN_OK;
}

static kiln_status check_image(const Shape *shape) {
  if (shape->rank != 4) return fail(KILN_ERROR_SHAPE, "it needs 4 axes, but its input is %s", shape_text(shape).text);
  return shape->batched > 1 ? fail_needs_fixed_batch("an image whose pixels come from several samples") : KILN_OK;
}

static kiln_status slide(SizeTable *sizes, Node *node, const Window *window) {
  const Shape *from = &node->inputs[0]->shape;
  TRY(check_image(from));
  Shape with_padding = node->shape = *from;
  for (int i = 0; i < 2; i++) {
    if (window->size[i] < 1 || window->stride[i] < 1 || window->dilation[i] < 1 ||
        !size_require_at_least(sizes, window->before[i], 0) || !size_require_at_least(sizes, window->after[i], 0))
      return fail(KILN_ERROR_SHAPE,
                  "a window's size, stride and dilation must be positive, and its padding not negative");
    const int64_t span = (int64_t)(window->size[i] - 1) * window->dilation[i] + 1;
    const Size padded = size_add(sizes, from->dims[1 + i], size_add(sizes, window->before[i], window->after[i]));
    if (!size_require_at_least(sizes, padded, span) || padded > INT32_MAX)
      return fail(KILN_ERROR_SHAPE, "a window that spans %" PRId64 " does not fit axis %d of %s", span, 1 + i,
                  shape_text_in(sizes, from).text);
    node->shape.dims[1 + i] =
        size_add(sizes, size_floor_divide(sizes, size_subtract(sizes, padded, span), window->stride[i]), 1);
    with_padding.dims[1 + i] = padded;
  }
  // A backend may write the padding out.
  if (shape_check_free(sizes, &with_padding) != KILN_OK) return error_context("the padded image");
  return infer_real(node, node->input_count);
}

static kiln_status check_bias(SizeTable *sizes, const Node *node) {
  if (node->input_count < 3) return KILN_OK;
  const Shape *bias = &node->inputs[2]->shape, expected = SHAPE(shape_last(&node->shape));
  if (shapes_agree(sizes, bias, &expected) && !shape_is_batched(&node->shape, node->shape.rank - 1)) return KILN_OK;
  return fail_shapes(sizes, "the bias does not fit the result", bias, &node->shape);
}

kiln_status infer_conv(SizeTable *sizes, Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  const Shape *kernel = &node->inputs[1]->shape;
  TRY(slide(sizes, node, &conv->window));
  if (kernel->batched) return fail_needs_fixed_batch("a kernel made from the samples");
  if (shape_has_free_size(kernel)) return fail_needs_fixed_size("a convolution's kernel");
  if (kernel->rank != 4 || kernel->dims[0] != conv->window.size[0] || kernel->dims[1] != conv->window.size[1])
    return fail(KILN_ERROR_SHAPE, "the kernel %s does not fit the window", shape_text(kernel).text);
  if (conv->groups < 1 || !size_require_equal(sizes, kernel->dims[2] * conv->groups, node->shape.dims[3]))
    return fail(KILN_ERROR_SHAPE, "the kernel has %" PRId64 " channels, but the input has %s",
                kernel->dims[2] * conv->groups, size_text(sizes, node->shape.dims[3]).text);
  if (kernel->dims[3] % conv->groups)
    return fail(KILN_ERROR_SHAPE, "%" PRId64 " filters do not divide into %d groups", kernel->dims[3], conv->groups);
  node->shape.dims[3] = kernel->dims[3];
  return check_bias(sizes, node);
}

kiln_status infer_matmul(SizeTable *sizes, Node *node) {
  const Shape *x = &node->inputs[0]->shape, *y = &node->inputs[1]->shape;
  if (x->rank < 2 || y->rank < 2 || !dims_agree(sizes, shape_dim(x, x->rank - 1), shape_dim(y, y->rank - 2)))
    return fail_shapes(sizes, "these shapes cannot be multiplied as matrices", x, y);
  TRY(check_axis(x, x->rank - 1, "a product over the batch"));
  node->shape = *x;
  if (y->rank > 2) TRY(broadcast_into(sizes, &node->shape, y, x->rank - 2));
  shape_set(&node->shape, x->rank - 1, shape_dim(y, y->rank - 1));
  TRY(infer_real(node, node->input_count));
  return check_bias(sizes, node);
}

kiln_status infer_pool(SizeTable *sizes, Node *node) {
  if (node->as.pool.reduction != REDUCE_MAX && node->as.pool.reduction != REDUCE_MEAN)
    return fail(KILN_ERROR_UNSUPPORTED, "a pool takes the maximum or the mean");
  return slide(sizes, node, &node->as.pool.window);
}

kiln_status infer_along_last_axis(SizeTable *sizes, Node *node) {
  (void)sizes;
  node->shape = node->inputs[0]->shape;
  TRY(check_axis(&node->shape, node->shape.rank - 1, "normalising over the batch"));
  return infer_real(node, 1);
}

kiln_status infer_moments(SizeTable *sizes, Node *node) {
  const Shape *x = &node->inputs[0]->shape;
  const int32_t groups = node->as.moments.groups;
  if (x->rank != 3 || groups < 1 || x->dims[2] < 1 || x->dims[2] % groups)
    return fail(KILN_ERROR_SHAPE, "%s is not samples of pixels whose channels make %d groups",
                shape_text_in(sizes, x).text, groups);
  if (x->batched > 1) return fail_needs_fixed_batch("normalising over the batch");
  node->shape = *x;
  node->shape.dims[1] = 2;
  return infer_real(node, 1);
}

kiln_status infer_resize(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape;
  TRY(check_image(from));
  Shape expected = *from;
  expected.dims[1] = node->shape.dims[1];
  expected.dims[2] = node->shape.dims[2];
  if (!shape_equal(&node->shape, &expected) || !size_require_at_least(sizes, from->dims[1], 1) ||
      !size_require_at_least(sizes, from->dims[2], 1))
    return fail_shapes(sizes, "a resize cannot turn the first shape into the second", from, &node->shape);
  return infer_real(node, 1);
}

kiln_status infer_taps(SizeTable *sizes, Node *node) {
  const Shape *shape = &node->shape;
  if (shape->rank != 2 || shape->batched || !size_require_at_least(sizes, node->as.taps.from, 1) ||
      !size_require_at_least(sizes, shape->dims[0], 1) || !size_require_at_least(sizes, shape->dims[1], 1))
    return fail(KILN_ERROR_SHAPE, "a resize needs at least one pixel before and after it");
  if (!node->as.taps.gives_weights)
    node->type = KILN_INT32;
  else if (!node_is_narrow_real(node))
    node->type = KILN_FLOAT32;
  return KILN_OK;
}

kiln_status infer_recurrent(SizeTable *sizes, Node *node) {
  const RecurrentAttributes *recurrent = &node->as.recurrent;
  const Shape *projected = &node->inputs[RECURRENT_PROJECTED]->shape;
  if (projected->rank != 3)
    return fail(KILN_ERROR_SHAPE, "a sequence has 3 axes, unlike %s", shape_text(projected).text);
  if (projected->batched > 1) return fail_needs_fixed_batch("a recurrence along the batch");
  if (size_is_free(projected->dims[2])) return fail_needs_fixed_size("a recurrent layer's state");
  if (function_info(recurrent->activation.function)->operands != 1 ||
      function_info(recurrent->gate.function)->operands != 1)
    return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer's activations take one operand");
  const int64_t rows = projected->dims[0], steps = projected->dims[1];
  if (size_is_free(steps) && !size_require_at_least(sizes, steps, 1))
    return fail(KILN_ERROR_SHAPE, "a sequence needs at least one step");
  const int64_t units = projected->dims[2] / cell_gates(recurrent->cell), width = units * cell_gates(recurrent->cell);
  const Shape expected[] = {[RECURRENT_PROJECTED] = {3, projected->batched, {rows, steps, width}},
                            [RECURRENT_KERNEL] = SHAPE(units, width),
                            [RECURRENT_BIAS] = SHAPE(width),
                            [RECURRENT_STATE] = {3, projected->batched, {rows, cell_states(recurrent->cell), units}},
                            [RECURRENT_MASK] = {2, projected->batched, {rows, steps}}};
  for (int i = 0; i < node->input_count; i++)
    if (!shapes_agree(sizes, &node->inputs[i]->shape, &expected[i]))
      return fail_shapes(sizes, "a recurrent layer has a tensor of the first shape where it needs the second",
                         &node->inputs[i]->shape, &expected[i]);
  if (node->input_count > RECURRENT_MASK && node->inputs[RECURRENT_MASK]->type != KILN_BOOL)
    return fail(KILN_ERROR_SHAPE, "a mask must be bool");
  node->shape = (Shape){3, projected->batched, {rows, size_add(sizes, steps, cell_states(recurrent->cell) - 1), units}};
  return infer_real(node, RECURRENT_MASK);
}
