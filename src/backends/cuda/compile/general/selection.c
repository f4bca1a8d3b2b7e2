// The forms that give a whole block to each row: suppression, compaction, and top-k and running sums along long rows.
#include "backends/cuda/compile/general/forms.h"
#include "graph/overlap.h"

enum {
  SHORTEST_LONG_ROW = 64,  // along a shorter one, a thread for each element or for each row is as quick
  MOST_THREADS = 512,      // on an H100, 1,024 spend longer at their barriers, and 256 on their loads
  SUMS_PER_THREAD = 8,     // as kernels/general_long_rows.cuh takes them
  BOX_BYTES = 20           // of a CornerBox, the larger of the two kinds
};

// The kernels are right with any power of two, which need only suit a typical row.
static void launch_rows(Generator *generator, Size rows, Size length, int items_per_thread) {
  Kernel *kernel = generator->kernel;
  const int64_t items = typical_size(generator->network, length) * (size_is_free(length) ? 4 : 1);
  for (kernel->threads = 32; kernel->threads < min64(form_most_threads(generator), MOST_THREADS);) {
    if ((int64_t)kernel->threads * items_per_thread >= items) break;
    kernel->threads *= 2;
  }
  kernel->blocks = rows;
  FORM_SIZES(generator, {"rows", rows}, {"length", length});
}

static void form_along_row(Generator *generator, const Node *node, int axis, int items_per_thread) {
  const Extents x = extents_around(generator, &node->inputs[0]->shape, axis, axis + 1);
  launch_rows(generator, x.outer, x.length, items_per_thread);
  expression_operand(generator, "x", node->inputs[0], 1);
  expression_epilogue(generator, 1);
}

// A row that only the data bounds may be long, however short it usually is.
static bool is_long(const Network *network, Size length) {
  return size_depends_on_data(sizes_of(network), length) || typical_size(network, length) >= SHORTEST_LONG_ROW;
}

bool has_long_rows(const Generator *generator, const Node *node) {
  const Node *x = node->input_count ? node->inputs[0] : NULL;
  if (node->op == OP_TOP_K)
    return (node_is_narrow_real(x) || type_holds(KILN_INT32, x->type)) &&
           is_long(generator->network, shape_last(&x->shape));
  if (node->op != OP_SCAN || node->as.scan.reduction != REDUCE_SUM) return false;
  const Extents extents = extents_around(generator, &x->shape, node->as.scan.axis, node->as.scan.axis + 1);
  return extents.inner == 1 && is_long(generator->network, extents.length);
}

void form_long_top_k(Generator *generator, const Node *node) {
  FORM_SIZES(generator, {"k", shape_last(&node->shape)});
  form_along_row(generator, node, node->shape.rank - 1, 1);
}

void form_long_scan(Generator *generator, const Node *node) {
  emit(generator->kernel, "typedef %s Number;\n", arithmetic_type_name(node_arithmetic(node)));
  FORM_CONSTANTS(generator, {"EXCLUSIVE", node->as.scan.exclusive}, {"REVERSE", node->as.scan.reverse});
  form_along_row(generator, node, node->as.scan.axis, SUMS_PER_THREAD);
}

void form_compact(Generator *generator, const Node *node) {
  form_along_row(generator, node, node->shape.rank - 1, SUMS_PER_THREAD);
}

// An axis of size 1 is shared by all the classes.
static Size stride_of(const Generator *generator, const Node *input, int axis) {
  return input->shape.dims[axis] == 1 ? 0 : extents_around(generator, &input->shape, axis, axis + 1).inner;
}

void form_suppress(Generator *generator, const Node *node) {
  static const char *const operands[] = {"boxes", "scores", "iou_threshold", "score_threshold", "sigma"};
  const SuppressAttributes *suppress = &node->as.suppress;
  const Node *boxes = node->inputs[SUPPRESS_BOXES], *scores = node->inputs[SUPPRESS_SCORES];
  const int class_axis = suppress_class_axis(node), box_axis = 3 - class_axis;
  const Size rows = times(generator, node->shape.dims[0], node->shape.dims[1]), length = suppress_box_count(node);
  const Size most = node->shape.dims[2];
  const Size row_bytes =
      node->input_count > SUPPRESS_SIGMA ? times(generator, length, sizeof(float)) : times(generator, most, BOX_BYTES);
  launch_rows(generator, rows, length, 1);
  emit(generator->kernel, "typedef %s Box;\ntypedef %s Result;\n", suppress->takes_overlaps ? "TabledBox" : "CornerBox",
       expression_type(node));
  emit(generator->kernel, "static DEVICE void *scratch(const Arguments &a) { return (void *)a.p%d; }\n",
       kernel_scratch(generator->kernel, times(generator, rows, row_bytes)));
  FORM_CONSTANTS(generator, {"GIVES_SCORES", suppress->gives_scores});
  FORM_SIZES(generator, {"classes", node->shape.dims[1]}, {"most", most}, {"box_image", stride_of(generator, boxes, 0)},
             {"box_class", stride_of(generator, boxes, class_axis)}, {"box_box", stride_of(generator, boxes, box_axis)},
             {"score_image", stride_of(generator, scores, 0)},
             {"score_class", stride_of(generator, scores, class_axis)},
             {"score_box", stride_of(generator, scores, box_axis)});
  for (int i = 0; i < node->input_count; i++)
    expression_operand(generator, operands[i], node->inputs[i],
                       i == SUPPRESS_BOXES && !suppress->takes_overlaps ? 4 : 1);
  expression_epilogue(generator, 1);
}
