// Compaction and suppression in ONNX, whose ops give only what they select, and so are padded to Kiln's fixed sizes.
#include "export/onnx/onnx.h"
#include "graph/overlap.h"

static Entry *integer(Onnx *onnx, int64_t value) { return emit_vector(&onnx->emitter, KILN_INT64, &value, 1); }

static Entry *join(Onnx *onnx, Entry *a, Entry *b) {
  return onnx_integer(EMIT(&onnx->emitter, "Concat", a, b), "axis", 0);
}

// Of a vector. Any other mask is decomposed.
Form onnx_compact(Onnx *onnx, const Node *node, kiln_type type) {
  (void)type;
  Emitter *emitter = &onnx->emitter;
  Entry *found = EMIT(emitter, "NonZero", onnx_value(onnx, node->inputs[0], layout_plain(), KILN_BOOL));
  Entry *length = onnx_sizes(onnx, node->shape);
  Entry *padded = join(onnx, EMIT(emitter, "Reshape", found, integer(onnx, -1)),
                       EMIT(emitter, "Expand", integer(onnx, -1), length));
  return (Form){EMIT(emitter, "Slice", padded, integer(onnx, 0), length), layout_plain(), KILN_INT64};
}

static Entry *classes_first(Onnx *onnx, const Node *node, SuppressInput input, Dim images, Dim middle, Size last) {
  Layout layout = layout_plain();
  if (node->as.suppress.classes_last) layout.axes[1] = 2, layout.axes[2] = 1;
  Shape shape = SCALAR_SHAPE;
  shape_append(&shape, images);
  shape_append(&shape, middle);
  shape_append(&shape, (Dim){last, false});
  return onnx_reshape(onnx, onnx_value(onnx, node->inputs[input], layout, KILN_FLOAT32), shape);
}

static Entry *setting(Onnx *onnx, const Node *node, SuppressInput input) {
  return onnx_reshape(onnx, onnx_value(onnx, node->inputs[input], layout_plain(), KILN_FLOAT32), SHAPE(1));
}

static Entry *column(Onnx *onnx, Entry *table, int64_t index) {
  return onnx_integer(EMIT(&onnx->emitter, "Gather", table, emit_scalar(&onnx->emitter, KILN_INT64, (double)index)),
                      "axis", 1);
}

// For each number in a column, how many of the sorted `rows` are below it.
static Entry *count_below(Onnx *onnx, Entry *rows, Entry *numbers) {
  Entry *is_below = onnx_cast(onnx, EMIT(&onnx->emitter, "Less", rows, numbers), KILN_BOOL, KILN_INT32);
  return onnx_cast(onnx, onnx_sum(onnx, is_below, (const int64_t[]){1}, 1), KILN_INT32, KILN_INT64);
}

// ONNX's op lists an image, a class and a box for each selection, in that order. Its classes share their boxes, so
// those that have their own count as images.
Form onnx_suppress(Onnx *onnx, const Node *node, kiln_type type) {
  (void)type;
  Emitter *emitter = &onnx->emitter;
  const bool shares_boxes = node->inputs[SUPPRESS_BOXES]->shape.dims[suppress_class_axis(node)] == 1;
  const Dim all_rows = shape_count(onnx->graph->sizes, &node->shape, 0, 2);
  const Dim images = shares_boxes ? shape_dim(&node->shape, 0) : all_rows;
  const Size classes = shares_boxes ? node->shape.dims[1] : 1, boxes = suppress_box_count(node);
  Entry *selections =
      EMIT(emitter, "NonMaxSuppression", classes_first(onnx, node, SUPPRESS_BOXES, images, (Dim){boxes}, 4),
           classes_first(onnx, node, SUPPRESS_SCORES, images, (Dim){classes}, boxes),
           onnx_size_list(onnx, &node->shape.dims[2], 1), setting(onnx, node, SUPPRESS_IOU_THRESHOLD),
           setting(onnx, node, SUPPRESS_SCORE_THRESHOLD));
  Entry *rows =
      EMIT(emitter, "Add", EMIT(emitter, "Mul", column(onnx, selections, 0), onnx_size_list(onnx, &classes, 1)),
           column(onnx, selections, 1));
  const Shape one_for_each = {1, all_rows.batched, {all_rows.size}};
  Entry *numbers = EMIT(emitter, "Reshape", onnx_range(onnx, one_for_each),
                        emit_vector(emitter, KILN_INT64, (const int64_t[]){-1, 1}, 2));
  Entry *places = EMIT(emitter, "Add", count_below(onnx, rows, numbers), onnx_range(onnx, SHAPE(node->shape.dims[2])));
  Entry *ends = count_below(onnx, rows, EMIT(emitter, "Add", numbers, integer(onnx, 1)));
  // An index of -1 reads the last element, which is the padding.
  Entry *indices = EMIT(emitter, "Where", EMIT(emitter, "Less", places, ends), places, integer(onnx, -1));
  Entry *result = EMIT(emitter, "Gather", join(onnx, column(onnx, selections, 2), integer(onnx, -1)), indices);
  return (Form){onnx_reshape(onnx, result, node->shape), layout_plain(), KILN_INT64};
}
