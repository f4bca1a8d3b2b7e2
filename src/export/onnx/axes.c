// Reductions, scans, top-k and softmax in ONNX.
#include "export/onnx/onnx.h"

// Positions are counted through the axes as one.
static Form find_position(Onnx *onnx, const Node *node, kiln_type type) {
  const ReduceAttributes *reduce = &node->as.reduce;
  const Node *source = node->inputs[0];
  const Layout layout = reduce->axis_count == 1 ? onnx_layout(onnx, source) : layout_plain();
  Entry *x = onnx_value(onnx, source, layout, type);
  if (reduce->axis_count > 1) x = onnx_reshape(onnx, x, reduction_view(onnx->graph->sizes, node));
  Entry *y = EMIT(&onnx->emitter, reduce->reduction == REDUCE_ARG_MIN ? "ArgMin" : "ArgMax", x);
  return (Form){onnx_integer(y, "axis", layout_place(layout, reduce->first_axis)), layout, KILN_INT64};
}

Entry *onnx_sum(Onnx *onnx, Entry *x, const int64_t *axes, int count) {
  Emitter *emitter = &onnx->emitter;
  if (onnx->opset >= 13) return EMIT(emitter, "ReduceSum", x, emit_vector(emitter, KILN_INT64, axes, count));
  return onnx_integers(EMIT(emitter, "ReduceSum", x), "axes", axes, count);
}

Form onnx_reduce(Onnx *onnx, const Node *node, kiln_type type) {
  static const char *const ops[] = {[REDUCE_MEAN] = "ReduceMean",
                                    [REDUCE_PRODUCT] = "ReduceProd",
                                    [REDUCE_MIN] = "ReduceMin",
                                    [REDUCE_MAX] = "ReduceMax"};
  Emitter *emitter = &onnx->emitter;
  const ReduceAttributes *reduce = &node->as.reduce;
  if (reduce->reduction == REDUCE_ARG_MIN || reduce->reduction == REDUCE_ARG_MAX)
    return find_position(onnx, node, type);
  const Layout layout = onnx_layout(onnx, node->inputs[0]);
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  int64_t axes[MAX_RANK];
  bool spatial = node_is_real(node) && node->shape.rank == 4 && reduce->axis_count == 2;
  for (int i = 0; i < reduce->axis_count; i++) spatial &= (axes[i] = layout_place(layout, reduce->first_axis + i)) >= 2;

  if (spatial && reduce->reduction == REDUCE_MEAN) return (Form){EMIT(emitter, "GlobalAveragePool", x), layout, type};
  if (spatial && reduce->reduction == REDUCE_MAX) return (Form){EMIT(emitter, "GlobalMaxPool", x), layout, type};
  if (reduce->reduction == REDUCE_SUM) return (Form){onnx_sum(onnx, x, axes, reduce->axis_count), layout, type};
  return (Form){onnx_integers(EMIT(emitter, ops[reduce->reduction], x), "axes", axes, reduce->axis_count), layout,
                type};
}

// CumSum takes no FP16 before opset 14.
Form onnx_scan(Onnx *onnx, const Node *node, kiln_type type) {
  const ScanAttributes *scan = &node->as.scan;
  const Layout layout = onnx_layout(onnx, node->inputs[0]);
  if (type == KILN_FLOAT16) type = KILN_FLOAT32;
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  Entry *y =
      EMIT(&onnx->emitter, "CumSum", x, emit_scalar(&onnx->emitter, KILN_INT32, layout_place(layout, scan->axis)));
  return (Form){onnx_integer(onnx_integer(y, "exclusive", scan->exclusive), "reverse", scan->reverse), layout, type};
}

Form onnx_top_k(Onnx *onnx, const Node *node, kiln_type type) {
  Emitter *emitter = &onnx->emitter;
  const int last = node->shape.rank - 1;
  const Layout layout = onnx_layout(onnx, node->inputs[0]);
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  Entry *y = EMIT(emitter, "TopK", x, onnx_size_list(onnx, &node->shape.dims[last], 1));
  return (Form){emitter_result(emitter, onnx_integer(y, "axis", layout_place(layout, last)), 1), layout, KILN_INT64};
}

// Before opset 13 a softmax also takes in the axes after its own.
Form onnx_softmax(Onnx *onnx, const Node *node, kiln_type type) {
  const Layout layout = onnx->opset >= 13 ? onnx_layout(onnx, node->inputs[0]) : layout_plain();
  Entry *x = onnx_value(onnx, node->inputs[0], layout, type);
  Entry *y = EMIT(&onnx->emitter, node->as.softmax.logarithm ? "LogSoftmax" : "Softmax", x);
  return (Form){onnx_integer(y, "axis", layout_place(layout, node->shape.rank - 1)), layout, type};
}
