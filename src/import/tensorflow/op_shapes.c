// Ops that read shapes, change them, or make tensors from them. The batch stays a symbol throughout.
#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/evaluator.h"
#include "ops/counts.h"

static Node *lower_shape(TfCall *call) {
  if (call->result >= call->count) return fail_null(KILN_ERROR_FORMAT, "it has no result number %d", call->result);
  return op_shape_of(call->graph, call->in[call->result]);
}

static Node *lower_size(TfCall *call) {
  const Dim size = shape_count(call->graph->sizes, &call->in[0]->shape, 0, call->in[0]->shape.rank);
  return op_reshape(call->graph, op_sizes(call->graph, &size, 1), SCALAR_SHAPE);
}

static Node *lower_rank(TfCall *call) { return op_scalar(call->graph, KILN_INT32, call->in[0]->shape.rank); }

static Node *lower_reshape(TfCall *call) {
  Shape shape;
  TRY_OR_NULL(computed_shape(call->graph, call->in[1], &shape));
  return op_reshape(call->graph, call->in[0], shape);
}

static Node *lower_expand_dims(TfCall *call) {
  int64_t axis;
  TRY_OR_NULL(tf_known_integer(call->in[1], &axis));
  return op_expand_dims(call->graph, call->in[0], axis);
}

// With no axes named, TensorFlow drops the batch too when it is 1. Here it stays, unless the data at hand is such.
static Node *lower_squeeze(TfCall *call) {
  Node *x = call->in[0];
  int64_t axes[MAX_RANK];
  int count;
  uint32_t chosen;
  TRY_OR_NULL(tf_integers(call->node, "squeeze_dims", axes, MAX_RANK, &count));
  TRY_OR_NULL(resolve_axes(axes, count, x->shape.rank, &chosen));
  const bool has_one_sample = call->evaluator && call->evaluator->importer->likely_batch == 1;
  for (int axis = 0; count == 0 && axis < x->shape.rank; axis++) {
    const Size size = x->shape.dims[axis];
    const bool may_be_one = size_is_free(size) && !size_is_at_least(call->graph->sizes, size, 2);
    if (may_be_one && size_depends_on_data(call->graph->sizes, size))
      return fail_null(KILN_ERROR_UNSUPPORTED, "with no axes named, the rank of its result depends on the data");
    if (may_be_one) TRY_OR_NULL(fail_needs_fixed_size("dropping whichever axes have size 1"));
    if (size == 1 && (has_one_sample || !shape_is_batched(&x->shape, axis))) chosen |= 1u << axis;
  }
  for (int axis = x->shape.rank - 1; axis >= 0; axis--)
    if (chosen >> axis & 1) x = op_squeeze(call->graph, x, axis);
  return x;
}

// The variant is the operand that holds the shape; the other holds the values.
static Node *lower_broadcast(TfCall *call) {
  Shape shape;
  TRY_OR_NULL(computed_shape(call->graph, call->in[call->variant], &shape));
  return op_broadcast(call->graph, call->in[!call->variant], shape);
}

static Node *lower_like(TfCall *call) {
  return op_full(call->graph, call->in[0]->type, call->in[0]->shape, call->variant);
}

static Node *lower_empty(TfCall *call) {
  Shape shape;
  kiln_type type;
  TRY_OR_NULL(computed_shape(call->graph, call->in[0], &shape));
  TRY_OR_NULL(tf_element_type(tf_dtype(call->node, "dtype", TF_FLOAT), &type));
  return op_full(call->graph, type, shape, 0);
}

// A free size may turn out to be 1, and then yields to the other.
static Dim broadcast_size(SizeTable *sizes, Dim a, Dim b) {
  if (dim_is_one(a) || dim_is_one(b)) return dim_is_one(a) ? b : a;
  if (!size_is_free(a.size) || a.batched) return a;
  if (!size_is_free(b.size) || b.batched) return b;
  const Size is_one = size_apply(sizes, SIZE_EQUAL, KILN_INT64, a.size, 1, 0);
  return (Dim){size_apply(sizes, SIZE_SELECT, KILN_INT64, is_one, b.size, a.size), false};
}

static Node *lower_broadcast_args(TfCall *call) {
  Shape a, b;
  TRY_OR_NULL(computed_shape(call->graph, call->in[0], &a));
  TRY_OR_NULL(computed_shape(call->graph, call->in[1], &b));
  const int rank = a.rank > b.rank ? a.rank : b.rank;
  Dim sizes[MAX_RANK];
  for (int axis = 0; axis < rank; axis++) {
    const int in_a = axis - (rank - a.rank), in_b = axis - (rank - b.rank);
    sizes[axis] = broadcast_size(call->graph->sizes, in_a < 0 ? (Dim){1, false} : shape_dim(&a, in_a),
                                 in_b < 0 ? (Dim){1, false} : shape_dim(&b, in_b));
  }
  return op_sizes(call->graph, sizes, rank);
}

static Node *range_of(const TfCall *call, Size count) {
  return op_add(call->graph, op_multiply(call->graph, op_iota(call->graph, count), call->in[2]), call->in[0]);
}

// The span and the step must be whole numbers, though their type may be real.
static Node *free_range(const TfCall *call, double step) {
  SizeTable *sizes = call->graph->sizes;
  Node *span = op_subtract(call->graph, call->in[step > 0], call->in[step <= 0]);
  Size length;
  if (!span) return NULL;
  TRY_OR_NULL(tf_known_sizes(call->graph, span, 1, &length));
  const bool is_whole =
      span->op == OP_SIZES ? size_is_whole(sizes, span->sizes[0]) : constant_at(span, 0) == (double)length;
  if (!is_whole || step != trunc(step) || step == 0 || fabs(step) > INT32_MAX)
    TRY_OR_NULL(fail_needs_fixed_size("a range with fractions"));
  return range_of(call, size_maximum(sizes, size_divide_up(sizes, length, (Size)fabs(step)), 0));
}

// It has the span over the step, rounded up, which for integers is minus the floor of its opposite.
static Node *computed_range(const TfCall *call) {
  Graph *graph = call->graph;
  Node *span = op_subtract(graph, call->in[1], call->in[0]), *steps = span;
  double step;
  if (span && node_is_real(span))
    steps = op_unary(graph, MAP_CEIL, op_divide(graph, span, call->in[2]));
  else if (!is_uniform(call->in[2], &step) || step != 1)
    steps =
        op_unary(graph, MAP_NEGATE, op_binary(graph, MAP_FLOOR_DIVIDE, op_unary(graph, MAP_NEGATE, span), call->in[2]));
  const Size count = op_count(graph, steps, NO_BOUND);
  return count == SIZE_UNKNOWN ? NULL : range_of(call, count);
}

static Node *lower_range(TfCall *call) {
  double start, limit, step;
  if (!node_is_known(call->in[0]) || !node_is_known(call->in[1]) || !node_is_known(call->in[2]))
    return computed_range(call);
  TRY_OR_NULL(known_scalar(call->in[2], &step));
  // TensorFlow fails where Python would give an empty range.
  if (node_is_known(call->in[0]) && node_is_known(call->in[1]) &&
      !tf_checked(call, call->in[2], op_binary(call->graph, MAP_LESS_EQUAL, call->in[step < 0], call->in[step >= 0]),
                  CHECKED_RANGE))
    return NULL;
  if (call->in[0]->op == OP_SIZES || call->in[1]->op == OP_SIZES) return free_range(call, step);
  TRY_OR_NULL(known_scalar(call->in[0], &start));
  TRY_OR_NULL(known_scalar(call->in[1], &limit));
  double span = limit - start;
  if (call->in[0]->type == KILN_INT64 && fabs(span) < 0x1p62)  // the ends may have more digits than a double
    TRY_OR_NULL(known_scalar(op_subtract(call->graph, call->in[1], call->in[0]), &span));
  const double steps = span / step;
  const double count = fmax(ceil(node_is_narrow_real(call->in[0]) ? (float)span / (float)step : steps), 0);
  if (!isfinite(steps) || count > (double)LIMIT_TENSOR_ELEMENTS)
    return fail_null(KILN_ERROR_SHAPE, "there is no range from %g to %g in steps of %g", start, limit, step);
  return range_of(call, (Size)count);
}

static Node *lower_linear_space(TfCall *call) {
  Graph *graph = call->graph;
  int64_t count;
  TRY_OR_NULL(tf_known_integer(call->in[2], &count));
  Node *step = op_scale(graph, op_subtract(graph, call->in[1], call->in[0]), count > 1 ? 1.0 / (double)(count - 1) : 0);
  return op_add(graph, op_multiply(graph, op_iota(graph, count), step), call->in[0]);
}

// ---- Orders of axes

static Node *lower_invert_permutation(TfCall *call) {
  Graph *graph = call->graph;
  int64_t count;
  TRY_OR_NULL(fixed_axis_size(call->in[0], 0, &count));
  Node *positions = op_iota(graph, count);
  return op_scatter_nd(graph, positions, op_expand_dims(graph, call->in[0], -1), positions, MAP_COPY);
}

static void read_format(const TfNode *node, const char *name, const char *otherwise, bool spatial_only, char *format) {
  Span text = tf_attribute(node, name, TF_ATTR_STRING);
  if (text.size == 0) text = tf_span(otherwise);
  for (size_t i = 0; i < text.size && i < MAX_RANK; i++)
    if (!spatial_only || (text.data[i] != 'N' && text.data[i] != 'C')) *format++ = (char)text.data[i];
  *format = '\0';
}

// For each letter of the format `from`, where it is in `to`.
static Node *places_in_format(const TfCall *call, bool from_source, bool spatial_only) {
  char formats[2][MAX_RANK + 1];
  read_format(call->node, "src_format", "NHWC", spatial_only, formats[!from_source]);
  read_format(call->node, "dst_format", "NCHW", spatial_only, formats[from_source]);
  int64_t places[MAX_RANK];
  int count = 0;
  for (; formats[0][count]; count++) {
    const char *found = strchr(formats[1], formats[0][count]);
    if (!found) return fail_null(KILN_ERROR_FORMAT, "%s is not a reordering of %s", formats[1], formats[0]);
    places[count] = found - formats[1];
  }
  return op_integers(call->graph, places, count);
}

static Node *lower_map_axes(TfCall *call) {
  Graph *graph = call->graph;
  Node *places = places_in_format(call, true, false);
  if (!places) return NULL;
  Node *axes = op_binary(graph, MAP_MODULO, call->in[0], op_scalar(graph, KILN_INT32, (double)node_elements(places)));
  return op_gather(graph, places, axes, 0, 0);
}

static Node *lower_permute_sizes(TfCall *call) {
  Node *places = places_in_format(call, false, false);
  if (places && call->in[0]->shape.dims[0] != node_elements(places)) places = places_in_format(call, false, true);
  return op_gather(call->graph, call->in[0], places, 0, 0);
}

const TfOp tf_shape_ops[] = {
    {"Shape", 1, lower_shape},
    {"ShapeN", 1, lower_shape, .results = TF_LIST_OF_RESULTS},
    {"VariableShape", 1, lower_shape},
    {"Size", 1, lower_size},
    {"Rank", 1, lower_rank},
    {"Reshape", 2, lower_reshape},
    {"ExpandDims", 2, lower_expand_dims},
    {"Squeeze", 1, lower_squeeze},
    {"Fill", 2, lower_broadcast, 0},
    {"BroadcastTo", 2, lower_broadcast, 1},
    {"BroadcastArgs", 2, lower_broadcast_args},
    {"ZerosLike", 1, lower_like, 0},
    {"OnesLike", 1, lower_like, 1},
    {"Empty", 1, lower_empty},
    {"Range", 3, lower_range},
    {"LinSpace", 3, lower_linear_space},
    {"InvertPermutation", 1, lower_invert_permutation},
    {"DataFormatDimMap", 1, lower_map_axes},
    {"DataFormatVecPermute", 1, lower_permute_sizes},
    {0},
};
