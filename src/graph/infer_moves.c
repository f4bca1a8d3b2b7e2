// Inference for the ops that hold or move data. It is also the proof that samples stay apart.
#include "base/numbers.h"
#include "base/types.h"
#include "graph/infer.h"

kiln_status fail_shapes(const SizeTable *sizes, const char *problem, const Shape *a, const Shape *b) {
  return fail(status_unless_batched(a->batched || b->batched, KILN_ERROR_SHAPE), "%s: %s and %s", problem,
              shape_text_in(sizes, a).text, shape_text_in(sizes, b).text);
}

bool dims_agree(SizeTable *sizes, Dim a, Dim b) {
  return a.batched == b.batched && size_require_equal(sizes, a.size, b.size);
}

bool shapes_agree(SizeTable *sizes, const Shape *a, const Shape *b) {
  bool agree = a->rank == b->rank;
  for (int axis = 0; agree && axis < a->rank; axis++) agree = dims_agree(sizes, shape_dim(a, axis), shape_dim(b, axis));
  return agree;
}

kiln_status check_axis(const Shape *shape, int32_t axis, const char *action) {
  if (axis < 0 || axis >= shape->rank)
    return fail(KILN_ERROR_SHAPE, "the shape %s has no axis %d", shape_text(shape).text, axis);
  return shape_is_batched(shape, axis) ? fail_needs_fixed_batch(action) : KILN_OK;
}

kiln_status infer_input(SizeTable *sizes, Node *node) {
  (void)sizes, (void)node;
  return KILN_OK;
}

kiln_status infer_constant(SizeTable *sizes, Node *node) {
  (void)sizes;
  if (node_elements(node) == 0) return KILN_OK;
  if (shape_has_free_size(&node->shape)) return fail_needs_fixed_size("a constant");
  if (node->shape.batched) return fail_needs_fixed_batch("a constant with a batch axis");
  return node->data ? KILN_OK : fail(KILN_ERROR_FORMAT, "a constant has no data");
}

kiln_status infer_sizes(SizeTable *sizes, Node *node) {
  TRY(shape_check(&node->shape));
  bool sound = node->sizes && !node->shape.batched && node->type != KILN_FLOAT16 && !node_is_quantized(node);
  for (int64_t i = 0; sound && i < node_elements(node); i++) sound = size_is_valid(sizes, node->sizes[i]);
  return sound ? KILN_OK : fail_needs_fixed_size("this arithmetic on sizes");
}

kiln_status infer_iota(SizeTable *sizes, Node *node) {
  (void)sizes;
  node->type = KILN_INT32;
  if (node->shape.rank != 1) return fail(KILN_ERROR_SHAPE, "a range has one axis");
  return check_axis(&node->shape, 0, "a range over the batch");
}

// The product of the axes before the batch's.
static Size outside_batch(SizeTable *sizes, const Shape *shape) {
  return shape->batched ? shape_count(sizes, shape, 0, __builtin_ctz(shape->batched)).size : 0;
}

kiln_status infer_reshape(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape, *to = &node->shape;
  infer_type_like(node, node->inputs[0]);
  if (shape_elements(from) == 0 && shape_elements(to) == 0) return KILN_OK;
  if (!dims_agree(sizes, shape_count(sizes, from, 0, from->rank), shape_count(sizes, to, 0, to->rank)))
    return fail_shapes(sizes, "a reshape must keep the number of elements", from, to);
  return outside_batch(sizes, from) == outside_batch(sizes, to)
             ? KILN_OK
             : fail_needs_fixed_batch("a reshape that interleaves samples");
}

kiln_status infer_broadcast(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape, *to = &node->shape;
  infer_type_like(node, node->inputs[0]);
  bool fits = from->rank == to->rank;
  for (int axis = 0; fits && axis < to->rank; axis++)
    fits = dim_is_one(shape_dim(from, axis)) || dims_agree(sizes, shape_dim(from, axis), shape_dim(to, axis));
  return fits ? KILN_OK : fail_shapes(sizes, "the first shape does not broadcast to the second", from, to);
}

kiln_status infer_transpose(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape;
  uint32_t seen = 0;
  (void)sizes;
  node->shape = SCALAR_SHAPE;
  for (int axis = 0; axis < from->rank; axis++) {
    const int32_t source = node->as.transpose.order[axis];
    if (source < 0 || source >= from->rank || seen >> source & 1)
      return fail(KILN_ERROR_SHAPE, "the order of a transpose must name each of the %d axes once", from->rank);
    seen |= 1u << source;
    shape_append(&node->shape, shape_dim(from, source));
  }
  infer_type_like(node, node->inputs[0]);
  return KILN_OK;
}

static bool lies_inside(SizeTable *sizes, Size position, Size size) {
  return size_require_at_least(sizes, position, 0) && size_require_at_least(sizes, size, size_add(sizes, position, 1));
}

// A backend may run a graph without binding its counts, so a slice by one needs rules that hold if it is empty too.
static bool fits_inside(SizeTable *sizes, Size start, Size count, Size size) {
  const Size is_empty = size_apply(sizes, SIZE_LESS, KILN_INT64, count, 1, 0), end = size_add(sizes, start, count);
  if (size_is_at_least(sizes, start, 0) && size_is_at_least(sizes, size, end)) return true;
  return size_require_at_least(sizes, size_apply(sizes, SIZE_SELECT, KILN_INT64, is_empty, 0, start), 0) &&
         size_require_at_least(sizes, size, size_apply(sizes, SIZE_SELECT, KILN_INT64, is_empty, 0, end));
}

kiln_status infer_slice(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape, *to = &node->shape;
  infer_type_like(node, node->inputs[0]);
  if (from->rank != to->rank) return fail_shapes(sizes, "a slice must keep the rank", from, to);
  if (shape_elements(to) == 0) return KILN_OK;
  for (int axis = 0; axis < to->rank; axis++) {
    const int64_t start = node->as.slice.start[axis], step = node->as.slice.step[axis];
    const Size last = size_add(sizes, start, size_multiply(sizes, size_subtract(sizes, to->dims[axis], 1), step));
    if ((shape_is_batched(from, axis) || shape_is_batched(to, axis)) &&
        (start != 0 || step != 1 || !dim_equal(shape_dim(from, axis), shape_dim(to, axis))))
      return fail_needs_fixed_batch("slicing the batch");
    // An empty slice may start anywhere, so one that may be empty is checked only once its sizes are bound.
    if (step == 1 && size_depends_on_data(sizes, last) && !fits_inside(sizes, start, to->dims[axis], from->dims[axis]))
      return fail(KILN_ERROR_SHAPE, "a slice leaves axis %d of %s", axis, shape_text_in(sizes, from).text);
    if (step == 0 || (size_is_at_least(sizes, to->dims[axis], 1) &&
                      !(lies_inside(sizes, start, from->dims[axis]) && lies_inside(sizes, last, from->dims[axis]))))
      return fail(KILN_ERROR_SHAPE, "a slice leaves axis %d of %s", axis, shape_text_in(sizes, from).text);
  }
  return KILN_OK;
}

static bool can_pad(SizeTable *sizes, PadMode mode, Size size, Size amount) {
  if (!size_require_at_least(sizes, amount, 0)) return false;
  if (amount == 0 || mode == PAD_CONSTANT) return true;
  return size_require_at_least(sizes, size, mode == PAD_EDGE ? 1 : size_add(sizes, amount, mode == PAD_REFLECT));
}

kiln_status infer_pad(SizeTable *sizes, Node *node) {
  const PadAttributes *pad = &node->as.pad;
  const Shape *from = &node->inputs[0]->shape;
  node->shape = *from;
  for (int axis = 0; axis < from->rank; axis++) {
    const int64_t before = pad->before[axis], after = pad->after[axis], size = from->dims[axis];
    if (before == 0 && after == 0) continue;
    TRY(check_axis(from, axis, "padding the batch"));
    if (!can_pad(sizes, pad->mode, size, before) || !can_pad(sizes, pad->mode, size, after))
      return fail(KILN_ERROR_SHAPE, "axis %d of %s cannot be padded by %s and %s", axis,
                  shape_text_in(sizes, from).text, size_text(sizes, before).text, size_text(sizes, after).text);
    node->shape.dims[axis] = size_add(sizes, size, size_add(sizes, before, after));
  }
  infer_type_like(node, node->inputs[0]);
  return KILN_OK;
}

kiln_status infer_concat(SizeTable *sizes, Node *node) {
  const Node *first = node->inputs[0];
  const int32_t axis = node->as.concat.axis;
  node->shape = first->shape;
  for (int i = 0; i < node->input_count; i++) {
    const Node *part = node->inputs[i];
    TRY(check_axis(&part->shape, axis, "joining along the batch"));
    Shape rest = part->shape;
    rest.dims[axis] = first->shape.dims[axis];
    if (!shapes_agree(sizes, &rest, &first->shape))
      return fail_shapes(sizes, "these shapes cannot be joined", &first->shape, &part->shape);
    if (!types_agree(first, part))
      return fail(KILN_ERROR_SHAPE, "%s cannot be joined to %s", type_name(part->type), type_name(first->type));
    for (int j = 0; i > 0 && j < rest.rank; j++)
      node->shape.dims[j] = j == axis ? size_add(sizes, node->shape.dims[j], part->shape.dims[j])
                                      : size_simpler(node->shape.dims[j], part->shape.dims[j]);
  }
  infer_type_like(node, first);
  return KILN_OK;
}

static kiln_status check_indices(const Node *indices) {
  if (indices->type == KILN_INT32) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "indices must be int32, not %s", type_name(indices->type));
}

kiln_status infer_gather(SizeTable *sizes, Node *node) {
  const Shape *from = &node->inputs[0]->shape, *indices = &node->inputs[1]->shape;
  const int32_t axis = node->as.gather.axis, paired = node->as.gather.batch_axes;
  TRY(check_indices(node->inputs[1]));
  TRY(check_axis(from, axis, "gathering along the batch"));
  bool fits = paired >= 0 && paired <= axis && paired <= indices->rank;
  for (int i = 0; fits && i < paired; i++) fits = dims_agree(sizes, shape_dim(from, i), shape_dim(indices, i));
  if (!fits) return fail_shapes(sizes, "the leading axes of a gather's data and indices do not pair up", from, indices);
  node->shape = SCALAR_SHAPE;
  for (int i = 0; i < axis; i++) shape_append(&node->shape, shape_dim(from, i));
  for (int i = paired; i < indices->rank; i++) shape_append(&node->shape, shape_dim(indices, i));
  for (int i = axis + 1; i < from->rank; i++) shape_append(&node->shape, shape_dim(from, i));
  infer_type_like(node, node->inputs[0]);
  return KILN_OK;
}

kiln_status infer_scatter(SizeTable *sizes, Node *node) {
  const Node *x = node->inputs[0], *indices = node->inputs[1], *updates = node->inputs[2];
  const MapFunction combine = node->as.scatter.combine;
  if (combine != MAP_COPY && combine != MAP_ADD && combine != MAP_MULTIPLY && combine != MAP_MINIMUM &&
      combine != MAP_MAXIMUM)
    return fail(KILN_ERROR_UNSUPPORTED, "a scatter cannot combine by %s", function_info(combine)->name);
  TRY(check_indices(indices));
  TRY(check_axis(&x->shape, 0, "scattering along the batch"));
  TRY(check_axis(&indices->shape, 0, "scattering from every sample"));
  Shape expected = x->shape;
  expected.dims[0] = indices->shape.dims[0];
  if (indices->shape.rank != 1 || !shapes_agree(sizes, &updates->shape, &expected) || !types_agree(x, updates))
    return fail_shapes(sizes, "a scatter's updates do not fit its target", &updates->shape, &x->shape);
  node->shape = x->shape;
  infer_type_like(node, x);
  return KILN_OK;
}
