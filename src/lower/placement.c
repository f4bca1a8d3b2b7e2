// Offsets, pitches and sizes.
#include "lower/placement.h"

#include "base/types.h"

bool placement_is_aligned(Placement placement, const Node *node, int64_t bytes) {
  const int64_t size = (int64_t)type_size(node->type);
  if (placement.offset * size % bytes) return false;
  return placement_is_dense(placement, node) ||
         (placement.pitch * size % bytes == 0 && shape_last(&node->shape) * size % bytes == 0);
}

size_t placement_offset_bytes(Placement placement) {
  return (size_t)placement.offset * type_size(placement.owner->type);
}

size_t placement_span_bytes(Placement placement, const Node *node) {
  const int64_t rows = shape_product(&node->shape, 0, node->shape.rank - 1).size;
  return (size_t)(rows * placement.pitch) * type_size(node->type);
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
static bool place_box(const Shape *whole, Placement outer, const Shape *part, const int64_t *start, const int64_t *step,
                      Placement *inner) {
  const int last = whole->rank - 1;
  if (last < 0 || step[last] != 1) return false;
  *inner = (Placement){outer.owner, outer.offset + start[last], part->dims[last]};
  int64_t stride = outer.pitch, rows = 1;
  for (int axis = last - 1; axis >= 0; stride *= whole->dims[axis--]) {
    inner->offset += start[axis] * stride;
    if (part->dims[axis] == 1) continue;
    if (rows == 1) inner->pitch = step[axis] * stride;
    if (step[axis] < 1 || step[axis] * stride != rows * inner->pitch) return false;
    rows *= part->dims[axis];
  }
  return true;
}

bool placement_of_slice(const Node *slice, Placement input, Placement *placement) {
  int64_t start[MAX_RANK] = {0}, step[MAX_RANK] = {0};
  for (int axis = 0; axis < slice->shape.rank; axis++) {
    start[axis] = slice->as.slice.start[axis];
    step[axis] = slice->as.slice.step[axis];
  }
  return place_box(&slice->inputs[0]->shape, input, &slice->shape, start, step, placement);
}

bool placement_of_concat_input(const Node *concat, Placement whole, int32_t input, int64_t *cursor,
                               Placement *placement) {
  const Shape *part = &concat->inputs[input]->shape;
  int64_t start[MAX_RANK] = {0}, step[MAX_RANK];
  for (int axis = 0; axis < MAX_RANK; axis++) step[axis] = 1;
  start[concat->as.concat.axis] = *cursor;
  *cursor += part->dims[concat->as.concat.axis];
  return place_box(&concat->shape, whole, part, start, step, placement);
}

bool stored_alike(const Node *a, const Node *b) {
  const Quantization *p = &a->quantization, *q = &b->quantization;
  if (a->type != b->type) return false;
  if (!node_is_quantized(a) && !node_is_quantized(b)) return true;
  return p->scale_count == 1 && q->scale_count == 1 && p->scales[0] == q->scales[0] && p->zero_point == q->zero_point;
}
