// Slicing, joining and padding.
#include "import/onnx/ops/lowering.h"

static Node *lower_slice(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *starts, *ends;
  int64_t steps[MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
  int axes[MAX_RANK], count;
  TRY_OR_NULL(onnx_setting(call, 1, "starts", &starts));
  TRY_OR_NULL(onnx_setting(call, 2, "ends", &ends));
  if (!starts || !ends || node_elements(starts) > MAX_RANK)
    return fail_null(KILN_ERROR_FORMAT, "it needs a start and an end for each of its axes");
  TRY_OR_NULL(onnx_axis_list(call, 3, x->shape.rank, (int)node_elements(starts), axes, &count));
  int step_count = count;
  if (call->in[4]) TRY_OR_NULL(known_integers(call->in[4], steps, MAX_RANK, &step_count));
  if (node_elements(starts) != count || node_elements(ends) != count || step_count != count)
    return fail_null(KILN_ERROR_SHAPE, "its starts, ends, axes and steps differ in number");
  Subscript ranges[MAX_RANK] = {{0}};
  for (int i = 0; i < count; i++) {
    Subscript *range = &ranges[axes[i]];
    if (!steps[i] || range->has_start) return fail_null(KILN_ERROR_SHAPE, "it has a step of 0, or names an axis twice");
    *range = (Subscript){SUBSCRIPT_RANGE, true, true, .step = steps[i]};
    TRY_OR_NULL(
        computed_slice_bound(graph, op_element(graph, starts, i), x->shape.dims[axes[i]], steps[i], &range->start));
    TRY_OR_NULL(
        computed_slice_bound(graph, op_element(graph, ends, i), x->shape.dims[axes[i]], steps[i], &range->stop));
  }
  return op_subscript(graph, x, ranges, x->shape.rank);
}

// Parts are equal unless their sizes are given. From opset 18 on, the last of equal ones may be smaller.
static Node *lower_split(OnnxCall *call) {
  Graph *graph = call->graph;
  SizeTable *sizes = graph->sizes;
  Node *x = call->in[0], *given;
  const int parts = call->result_count;
  int axis;
  Size total, start = 0;
  TRY_OR_NULL(onnx_axis(call, 0, x->shape.rank, &axis));
  TRY_OR_NULL(axis_size(x, axis, &total));
  TRY_OR_NULL(onnx_setting(call, 1, "split", &given));
  if (given && !node_elements(given)) given = NULL;
  if ((given ? node_elements(given) : attr_int(call, "num_outputs", parts)) != parts)
    return fail_null(KILN_ERROR_SHAPE, "its sizes do not match its %d outputs", parts);
  for (int i = 0; i < parts; i++) {
    Size size = size_divide_up(sizes, total, parts);
    if (call->opset >= 18) size = size_minimum(sizes, size, size_subtract(sizes, total, start));
    if (given) TRY_OR_NULL(onnx_computed_size(graph, op_element(graph, given, i), &size));
    TRY_OR_NULL(onnx_give(call, i, op_slice(graph, x, axis, start, size)));
    start = size_add(sizes, start, size);
  }
  if (size_require_equal(sizes, start, total)) return call->results[0].tensor;
  return fail_null(KILN_ERROR_SHAPE, "its parts do not add up to the axis's size of %s", size_text(sizes, total).text);
}

// PyTorch joins an empty vector to tensors of any rank.
static Node *lower_concat(OnnxCall *call) {
  int kept = 0;
  for (int i = 0; i < call->count; i++)
    if (!shape_equal(&call->in[i]->shape, &SHAPE(0)) || (i == call->count - 1 && !kept)) call->in[kept++] = call->in[i];
  return op_concat(call->graph, call->in, kept, attr_required_int(call, "axis"));
}

// ---- Padding

enum { MODE_CONSTANT, MODE_REFLECT, MODE_EDGE, MODE_WRAP };

// For padding that goes round the axis, or is reflected more than once.
static Node *pad_by_gather(Graph *graph, Node *x, int axis, Size before, Size after, bool reflects) {
  SizeTable *sizes = graph->sizes;
  Size size;
  TRY_OR_NULL(axis_size(x, axis, &size));
  if (size == 0) return fail_null(KILN_ERROR_SHAPE, "an empty axis can be padded only with a constant");
  Node *period =
      op_size(graph, reflects ? size_maximum(sizes, size_multiply(sizes, size_subtract(sizes, size, 1), 2), 1) : size);
  Node *positions = op_iota(graph, size_add(sizes, size, size_add(sizes, before, after)));
  Node *phase = op_binary(graph, MAP_MODULO, op_subtract(graph, positions, op_size(graph, before)), period);
  return op_gather(graph, x, reflects ? op_binary(graph, MAP_MINIMUM, phase, op_subtract(graph, period, phase)) : phase,
                   axis, 0);
}

static Node *pad_from_itself(Graph *graph, Node *x, int64_t *before, int64_t *after, int mode) {
  SizeTable *sizes = graph->sizes;
  for (int axis = 0; x && axis < x->shape.rank; axis++) {
    const Size most = size_maximum(sizes, before[axis], after[axis]);
    const bool is_long = mode == MODE_REFLECT && size_is_at_least(sizes, most, x->shape.dims[axis]);
    if (!most || !(mode == MODE_WRAP || is_long)) continue;
    x = pad_by_gather(graph, x, axis, before[axis], after[axis], mode == MODE_REFLECT);
    before[axis] = after[axis] = 0;
  }
  return op_pad(graph, x, before, after, mode == MODE_EDGE ? PAD_EDGE : PAD_REFLECT, 0);
}

static Node *lower_pad(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *pads, *value;
  int axes[MAX_RANK], count, mode;
  Size amounts[2 * MAX_RANK], before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  TRY_OR_NULL(attr_choice(call, "mode", (const char *const[]){"constant", "reflect", "edge", "wrap", NULL}, &mode));
  TRY_OR_NULL(onnx_axis_list(call, 3, x->shape.rank, x->shape.rank, axes, &count));
  TRY_OR_NULL(onnx_setting(call, 1, "pads", &pads));
  TRY_OR_NULL(onnx_setting(call, 2, "value", &value));
  if (!pads) return fail_null(KILN_ERROR_FORMAT, "it has no pads");
  TRY_OR_NULL(onnx_computed_sizes(graph, pads, 2 * count, amounts));
  Size cut_before[MAX_RANK] = {0}, cut_after[MAX_RANK] = {0};
  for (int i = 0; i < count; i++) {
    before[axes[i]] = size_maximum(graph->sizes, amounts[i], 0);
    after[axes[i]] = size_maximum(graph->sizes, amounts[count + i], 0);
    cut_before[axes[i]] = size_minimum(graph->sizes, amounts[i], 0);
    cut_after[axes[i]] = size_minimum(graph->sizes, amounts[count + i], 0);
  }
  // A negative amount crops. What is cropped is not repeated, but a constant on the other side may be cropped too.
  if (mode != MODE_CONSTANT)
    return pad_from_itself(graph, op_pad(graph, x, cut_before, cut_after, PAD_CONSTANT, 0), before, after, mode);
  value = value && node_elements(value) ? op_cast(graph, onnx_scalar(graph, value), x->type) : op_zero_like(graph, x);
  return op_pad(graph, op_pad_with(graph, x, before, after, value), cut_before, cut_after, PAD_CONSTANT, 0);
}

// Whether it crops or pads, an odd element is at the end.
static Node *lower_centre_crop(OnnxCall *call) {
  SizeTable *sizes = call->graph->sizes;
  Node *x = call->in[0];
  int axes[MAX_RANK], count;
  Size wanted[MAX_RANK], before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  TRY_OR_NULL(onnx_axis_list(call, 2, x->shape.rank, x->shape.rank, axes, &count));
  TRY_OR_NULL(known_unbatched_sizes(call->graph, call->in[1], count, wanted));
  for (int i = 0; i < count; i++) {
    const Size growth = size_subtract(sizes, wanted[i], x->shape.dims[axes[i]]);
    before[axes[i]] = size_add(sizes, size_floor_divide(sizes, size_maximum(sizes, growth, 0), 2),
                               size_divide_up(sizes, size_minimum(sizes, growth, 0), 2));
    after[axes[i]] = size_subtract(sizes, growth, before[axes[i]]);
  }
  return op_pad(call->graph, x, before, after, PAD_CONSTANT, 0);
}

static Node *lower_reverse_sequence(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  int batch, time;
  TRY_OR_NULL(resolve_axis(attr_int(call, "batch_axis", 1), x->shape.rank, &batch));
  TRY_OR_NULL(resolve_axis(attr_int(call, "time_axis", 0), x->shape.rank, &time));
  Node *end = op_size(graph, size_add(graph->sizes, x->shape.dims[time], 1));
  return op_reverse_sequences(graph, x, op_checked_indices(graph, call->in[1], 0, end, call->scope->only_if), batch,
                              time);
}

const OnnxOp onnx_movement_ops[] = {{"Slice", 7, 1, 5, lower_slice, "starts ends axes"},
                                    {"Split", 7, 1, 2, lower_split, "axis split num_outputs"},
                                    {"Concat", 7, 1, ONNX_ANY, lower_concat, "axis"},
                                    {"Pad", 7, 1, 4, lower_pad, "mode pads value"},
                                    {"CenterCropPad", 18, 2, 2, lower_centre_crop, "axes"},
                                    {"ReverseSequence", 10, 2, 2, lower_reverse_sequence, "batch_axis time_axis"},
                                    {0}};
