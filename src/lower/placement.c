// Offsets, pitches and sizes.
#include "lower/placement.h"

#include "base/numbers.h"
#include "base/types.h"
#include "graph/bind.h"

static bool fills_units(SizeTable *sizes, Size elements, const Node *node, int64_t bytes) {
  return size_divide_exactly(sizes, size_multiply(sizes, elements, (Size)type_size(node->type)), bytes, &(Size){0});
}

bool placement_is_aligned(SizeTable *sizes, Placement placement, const Node *node, int64_t bytes) {
  if (!fills_units(sizes, placement.offset, node, bytes)) return false;
  return placement_is_dense(placement, node) || (fills_units(sizes, placement.pitch, node, bytes) &&
                                                 fills_units(sizes, shape_last(&node->shape), node, bytes));
}

size_t placement_offset_bytes(Placement placement, const double *values) {
  return (size_t)size_value(values, placement.offset) * type_size(placement.owner->type);
}

size_t placement_span_bytes(Placement placement, const Node *node, const double *values) {
  const Shape shape = shape_bind(&node->shape, values);
  const int64_t rows = shape_product(&shape, 0, shape.rank - 1).size;
  return (size_t)max64(rows * size_value(values, placement.pitch), 0) * type_size(node->type);
}

Size placement_span_size(SizeTable *sizes, Placement placement, const Node *node) {
  const Size rows = shape_count(sizes, &node->shape, 0, node->shape.rank - 1).size;
  return size_multiply(sizes, rows, size_multiply(sizes, placement.pitch, (Size)type_size(node->type)));
}

bool placement_of_reshape(const Node *reshape, Placement input, Placement *placement) {
  const int64_t width = shape_last(&reshape->shape);
  const bool dense = placement_is_dense(input, reshape->inputs[0]);
  *placement = (Placement){input.owner, input.offset, dense ? width : input.pitch};
  return dense || width == shape_last(&reshape->inputs[0]->shape);
}

// The box of shape `part` that takes index `start + i * step` of each axis of a tensor of shape `whole`. It has a
// placement when its columns are neighbours and its rows are evenly spaced: a range of channels, a range of the
// outermost axis that is longer than 1, one index of an inner axis, or several of these at once.
static bool place_box(SizeTable *sizes, const Shape *whole, Placement outer, const Shape *part, const Size *start,
                      const int64_t *step, Placement *inner) {
  const int last = whole->rank - 1;
  if (last < 0 || step[last] != 1) return false;
  *inner = (Placement){outer.owner, size_add(sizes, outer.offset, start[last]), part->dims[last]};
  Size stride = outer.pitch, rows = 1;
  for (int axis = last - 1; axis >= 0; stride = size_multiply(sizes, stride, whole->dims[axis--])) {
    inner->offset = size_add(sizes, inner->offset, size_multiply(sizes, start[axis], stride));
    if (part->dims[axis] == 1) continue;
    const Size spacing = size_multiply(sizes, step[axis], stride);
    if (rows == 1) inner->pitch = spacing;
    if (step[axis] < 1 || spacing == SIZE_UNKNOWN || spacing != size_multiply(sizes, rows, inner->pitch)) return false;
    rows = size_multiply(sizes, rows, part->dims[axis]);
  }
  return inner->offset != SIZE_UNKNOWN;
}

bool placement_of_slice(SizeTable *sizes, const Node *slice, Placement input, Placement *placement) {
  int64_t start[MAX_RANK] = {0}, step[MAX_RANK] = {0};
  for (int axis = 0; axis < slice->shape.rank; axis++) {
    start[axis] = slice->as.slice.start[axis];
    step[axis] = slice->as.slice.step[axis];
  }
  return place_box(sizes, &slice->inputs[0]->shape, input, &slice->shape, start, step, placement);
}

// Along the other axes the part takes the concat's own sizes, since only a rule may say that its own are the same.
bool placement_of_concat_input(SizeTable *sizes, const Node *concat, Placement whole, int32_t input, Size *cursor,
                               Placement *placement) {
  const int along = concat->as.concat.axis;
  Shape part = concat->shape;
  part.dims[along] = concat->inputs[input]->shape.dims[along];
  int64_t start[MAX_RANK] = {0}, step[MAX_RANK];
  for (int axis = 0; axis < MAX_RANK; axis++) step[axis] = 1;
  start[along] = *cursor;
  *cursor = size_add(sizes, *cursor, part.dims[along]);
  return place_box(sizes, &concat->shape, whole, &part, start, step, placement);
}

bool node_broadcasts(const Node *node, const Node *input) {
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (input->shape.dims[axis] == 1 && node->shape.dims[axis] != 1) return true;
  return false;
}

float node_elements_ratio(const Node *a, const Node *b, const double *values) {
  const Shape above = shape_bind(&a->shape, values), below = shape_bind(&b->shape, values);
  return (float)shape_elements(&above) / (float)max64(shape_elements(&below), 1);
}

bool stored_alike(const Node *a, const Node *b) {
  const Quantization *p = &a->quantization, *q = &b->quantization;
  if (a->type != b->type) return false;
  if (!node_is_quantized(a) && !node_is_quantized(b)) return true;
  return p->scale_count == 1 && q->scale_count == 1 && p->scales[0] == q->scales[0] && p->zero_point == q->zero_point;
}
