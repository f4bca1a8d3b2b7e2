// The ops that make a tensor from settings and shapes.
#include <math.h>

#include "import/onnx/ops/lowering.h"

static kiln_status step_constant(OnnxCall *call) {
  if (call->attributes.count != 1 || call->result_count != 1)
    return fail(KILN_ERROR_FORMAT, "it needs one value and one output");
  return attr_value(call, call->attributes.items[0].name, &call->results[0]);
}

static Node *lower_dropout(OnnxCall *call) {
  double training = 0, ratio = 0.5;
  if (call->in[2]) TRY_OR_NULL(known_scalar(call->in[2], &training));
  if (training != 0 && call->in[1]) TRY_OR_NULL(known_scalar(call->in[1], &ratio));
  if (training != 0 && ratio != 0)
    return fail_null(KILN_ERROR_UNSUPPORTED, "it is in training mode, and so random; export the model for inference");
  Node *x = call->in[0];
  if (onnx_wants(call, 1))
    TRY_OR_NULL(onnx_give(call, 1, op_full(call->graph, call->opset < 10 ? x->type : KILN_BOOL, x->shape, 1)));
  return x;
}

static Node *lower_shape(OnnxCall *call) {
  const Subscript range = {
      SUBSCRIPT_RANGE, true, true, {attr_int(call, "start", 0)}, {attr_int(call, "end", MAX_RANK)}};
  return op_cast(call->graph, op_subscript(call->graph, op_shape_of(call->graph, call->in[0]), &range, 1), KILN_INT64);
}

static Node *lower_size(OnnxCall *call) {
  Graph *graph = call->graph;
  const Shape *shape = &call->in[0]->shape;
  const Dim count = shape_count(graph->sizes, shape, 0, shape->rank);
  return op_cast(graph, onnx_scalar(graph, op_sizes(graph, &count, 1)), KILN_INT64);
}

static Node *lower_constant_of_shape(OnnxCall *call) {
  Graph *graph = call->graph;
  Shape shape;
  OnnxValue value;
  TRY_OR_NULL(computed_shape(graph, call->in[0], &shape));
  TRY_OR_NULL(attr_value(call, "value", &value));
  onnx_declare_type(call, 0, value.tensor ? value.type : ONNX_FLOAT);
  return value.tensor ? op_broadcast(graph, onnx_scalar(graph, value.tensor), shape)
                      : op_full(graph, KILN_FLOAT32, shape, 0);
}

static Node *lower_range(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *start = onnx_scalar(graph, call->in[0]), *step = onnx_scalar(graph, call->in[2]);
  Node *span = op_subtract(graph, onnx_scalar(graph, call->in[1]), start);
  double known;
  if (!span || !step) return NULL;
  if (is_uniform(step, &known) && known == 0) return fail_null(KILN_ERROR_SHAPE, "its step is 0");
  Node *steps =
      node_is_real(span)
          ? op_unary(graph, MAP_CEIL, op_divide(graph, span, step))
          : op_unary(graph, MAP_NEGATE, op_binary(graph, MAP_FLOOR_DIVIDE, op_unary(graph, MAP_NEGATE, span), step));
  const Size count = op_count(graph, op_cast(graph, steps, KILN_INT64), NO_BOUND);
  if (count == SIZE_UNKNOWN) return NULL;
  return op_add(graph, op_multiply(graph, op_cast(graph, op_iota(graph, count), span->type), step), start);
}

// How far each element of a matrix lies to the right of the main diagonal.
static Node *diagonals(Graph *graph, const Node *x) {
  return op_subtract(graph, op_positions(graph, x, -1), op_positions(graph, x, -2));
}

static Node *lower_eye(OnnxCall *call) {
  Graph *graph = call->graph;
  const int64_t target = attr_int(call, "dtype", call->operands[0].type);
  kiln_type type;
  TRY_OR_NULL(require_rank(call->in[0], 2, 2));
  TRY_OR_NULL(onnx_computed_type(target, &type));
  onnx_declare_type(call, 0, target);
  return op_cast(graph, op_compare(graph, diagonals(graph, call->in[0]), MAP_EQUAL, (double)attr_int(call, "k", 0)),
                 type);
}

static Node *lower_triangle(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *diagonal = diagonals(graph, x);
  Node *k = call->in[1] ? op_as_indices(graph, onnx_scalar(graph, call->in[1])) : op_size(graph, 0);
  Node *is_kept = attr_int(call, "upper", 1) ? op_binary(graph, MAP_LESS_EQUAL, k, diagonal)
                                             : op_binary(graph, MAP_LESS_EQUAL, diagonal, k);
  return op_select(graph, is_kept, x, op_zero_like(graph, x));
}

// Before opset 11 a negative index is out of range, and gives no hot element.
static Node *lower_one_hot(OnnxCall *call) {
  Graph *graph = call->graph;
  Size depth;
  TRY_OR_NULL(onnx_computed_size(graph, call->in[1], &depth));
  Node *hot = op_one_hot(graph, call->opset < 11 ? call->in[0] : op_from_start(graph, call->in[0], depth), depth);
  onnx_declare_type(call, 0, call->operands[2].type);
  return op_select(graph, op_move_axis(graph, hot, -1, attr_int(call, "axis", -1)), op_index(graph, call->in[2], 0, 1),
                   op_index(graph, call->in[2], 0, 0));
}

const OnnxOp onnx_source_ops[] = {
    {"Constant", 7, 0, 0, .step = step_constant,
     .attributes = "value sparse_value value_float value_floats value_int value_ints value_string value_strings"},
    {"Dropout", 7, 1, 3, lower_dropout, "ratio seed"},
    {"Shape", 7, 1, 1, lower_shape, "start end"},
    {"Size", 7, 1, 1, lower_size},
    {"ConstantOfShape", 9, 1, 1, lower_constant_of_shape, "value"},
    {"Range", 11, 3, 3, lower_range, "stash_type"},
    {"EyeLike", 9, 1, 1, lower_eye, "dtype k"},
    {"Trilu", 14, 1, 2, lower_triangle, "upper"},
    {"OneHot", 9, 3, 3, lower_one_hot, "axis"},
    {0}};
