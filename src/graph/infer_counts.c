// Inference for the op that binds a count, and for those whose padded results are then cut to one.
#include "graph/infer.h"
#include "graph/overlap.h"

kiln_status infer_bind_count(SizeTable *sizes, Node *node) {
  const Node *value = node->inputs[0];
  if (value->type != KILN_INT32 || value->shape.rank || size_count_number(sizes, node->as.bind_count.count) < 0)
    return fail(KILN_ERROR_SHAPE, "a count takes its value from an int32 scalar");
  node->type = KILN_INT32;
  node->shape = SCALAR_SHAPE;
  return KILN_OK;
}

kiln_status infer_compact(SizeTable *sizes, Node *node) {
  (void)sizes;
  if (node->inputs[0]->type != KILN_BOOL) return fail(KILN_ERROR_SHAPE, "a mask must be bool");
  node->type = KILN_INT32;
  node->shape = node->inputs[0]->shape;
  return check_axis(&node->shape, node->shape.rank - 1, "a mask along the batch");
}

static bool boxes_fit_scores(SizeTable *sizes, const Node *node) {
  const SuppressAttributes *suppress = &node->as.suppress;
  const Shape *boxes = &node->inputs[SUPPRESS_BOXES]->shape, *scores = &node->inputs[SUPPRESS_SCORES]->shape;
  if (boxes->rank != 4 || scores->rank != 3 || (suppress->takes_overlaps && suppress->classes_last)) return false;
  const int class_axis = suppress_class_axis(node);
  Shape expected = *scores;
  shape_append(&expected, (Dim){suppress->takes_overlaps ? shape_last(scores) : 4, false});
  if (suppress->takes_overlaps || boxes->dims[class_axis] == 1) expected.dims[class_axis] = 1;
  return shapes_agree(sizes, boxes, &expected);
}

kiln_status infer_suppress(SizeTable *sizes, Node *node) {
  const Shape *boxes = &node->inputs[SUPPRESS_BOXES]->shape, *scores = &node->inputs[SUPPRESS_SCORES]->shape;
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]->type != KILN_FLOAT32)
      return fail(KILN_ERROR_SHAPE, "suppression needs float32, not %s", type_name(node->inputs[i]->type));
    if (i > SUPPRESS_SCORES && node->inputs[i]->shape.rank)
      return fail(KILN_ERROR_SHAPE, "a setting of suppression must be a scalar");
  }
  if (scores->batched > 1) return fail_needs_fixed_batch("suppression among several samples");
  if (!boxes_fit_scores(sizes, node)) return fail_shapes(sizes, "these boxes and scores do not fit", boxes, scores);
  node->type = node->as.suppress.gives_scores ? KILN_FLOAT32 : KILN_INT32;
  node->shape =
      (Shape){3, scores->batched, {scores->dims[0], scores->dims[suppress_class_axis(node)], shape_last(&node->shape)}};
  return KILN_OK;
}
