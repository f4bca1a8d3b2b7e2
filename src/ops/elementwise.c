// Element-wise operations, with NumPy's broadcasting and promotion.
#include <math.h>

#include "ops/counts.h"
#include "ops/shared.h"

// Arithmetic counts bools as int32. A small literal wraps round to the tensor's type, as x + -1 does for bytes.
static kiln_type operand_type(MapFunction function, Node *const *values, int count) {
  const kiln_type common = common_type(values, count);
  if (type_is_real(common)) return common;
  if (function != MAP_POWER && !function_takes_integers(function)) return real_type_for(values, count);
  const bool stays_in_range = function_info(function)->gives_bool || function == MAP_COPY || function == MAP_SELECT ||
                              function == MAP_MINIMUM || function == MAP_MAXIMUM;
  if (common == KILN_BOOL && !stays_in_range) return KILN_INT32;
  for (int i = 0; i < count && (function == MAP_ADD || function == MAP_SUBTRACT || function == MAP_MULTIPLY); i++)
    if (values[i]->literal && values[i]->type == KILN_INT32 && !values[1 - i]->literal &&
        node_is_integer(values[1 - i]))
      return values[1 - i]->type;
  return common;
}

// The operand that the function would return unchanged, as in x + 0, or NULL.
static Node *unchanged_operand(Map map, Node *const *x) {
  double value;
  switch (map.function) {
    case MAP_COPY: return x[0];
    case MAP_CLAMP: return map.a == -INFINITY && map.b == INFINITY ? x[0] : NULL;
    case MAP_SELECT: return is_uniform(x[0], &value) ? x[value != 0 ? 1 : 2] : NULL;
    case MAP_SUBTRACT: return is_uniform(x[1], &value) && value == 0 ? x[0] : NULL;
    case MAP_DIVIDE:
    case MAP_POWER: return is_uniform(x[1], &value) && value == 1 ? x[0] : NULL;
    case MAP_ADD:
    case MAP_MULTIPLY:
      for (int i = 0; i < 2; i++)
        if (is_uniform(x[i], &value) && value == (map.function == MAP_MULTIPLY)) return x[1 - i];
      return NULL;
    default: return NULL;
  }
}

Node *op_map(Graph *graph, Map map, Node *const *operands) {
  const int count = function_info(map.function)->operands, first_value = map.function == MAP_SELECT;
  int rank = 0;
  for (int i = 0; i < count; i++) {
    if (!operands[i]) return NULL;
    if (operands[i]->shape.rank > rank) rank = operands[i]->shape.rank;
  }
  const kiln_type type = operand_type(map.function, operands + first_value, count - first_value);
  Node *x[3] = {NULL};
  for (int i = 0; i < count; i++) {
    x[i] = with_rank(graph, op_cast(graph, operands[i], i < first_value ? KILN_BOOL : type), rank);
    if (!x[i]) return NULL;
  }
  TRY_OR_NULL(broadcast_counts_together(graph, x, count));
  if (map.function == MAP_POWER && !type_is_real(type)) return integer_power(graph, x[0], x[1]);
  Node description = {OP_MAP, .as.map = map, .inputs = x, .input_count = count};
  Node *unchanged = unchanged_operand(map, x);
  if (unchanged)
    return node_infer(graph->sizes, &description) == KILN_OK ? op_broadcast(graph, unchanged, description.shape) : NULL;
  return op_node(graph, &description);
}

Node *op_activate(Graph *graph, Map map, Node *x) { return op_map(graph, map, (Node *[]){x, NULL, NULL}); }
Node *op_unary(Graph *graph, MapFunction function, Node *x) { return op_activate(graph, (Map){function}, x); }

Node *op_binary(Graph *graph, MapFunction function, Node *x, Node *y) {
  return op_map(graph, (Map){function}, (Node *[]){x, y, NULL});
}

Node *op_add(Graph *graph, Node *x, Node *y) { return op_binary(graph, MAP_ADD, x, y); }
Node *op_subtract(Graph *graph, Node *x, Node *y) { return op_binary(graph, MAP_SUBTRACT, x, y); }
Node *op_multiply(Graph *graph, Node *x, Node *y) { return op_binary(graph, MAP_MULTIPLY, x, y); }
Node *op_divide(Graph *graph, Node *x, Node *y) {
  if (x && y && !node_is_real(x) && !node_is_real(y)) x = op_cast(graph, x, real_type_for((Node *[]){x, y}, 2));
  return op_binary(graph, MAP_DIVIDE, x, y);
}

// A map's parameters are floats, which are too coarse for float64 unless they are exact.
static bool map_holds_parameters(const Node *x, double a, double b) {
  return x->type != KILN_FLOAT64 || (a == (float)a && b == (float)b);
}

Node *op_activate_with(Graph *graph, MapFunction function, double a, double b, Node *x) {
  if (function == MAP_CLAMP) return op_clamp(graph, x, a, b);
  if (!x || map_holds_parameters(x, a, b)) return op_activate(graph, (Map){function, (float)a, (float)b}, x);
  Node *slope = op_real(graph, a);
  if (function == MAP_HARD_SIGMOID)
    return op_clamp(graph, op_add(graph, op_multiply(graph, x, slope), op_real(graph, b)), 0, 1);
  if (function == MAP_LEAKY_RELU) return op_binary(graph, MAP_PRELU, x, slope);
  return op_multiply(graph, op_binary(graph, MAP_PRELU, op_activate(graph, (Map){MAP_ELU, 1, 1}, x), slope),
                     op_real(graph, b));
}

Node *op_clamp(Graph *graph, Node *x, double low, double high) {
  if (!x || (node_is_real(x) && map_holds_parameters(x, low, high)))
    return op_activate(graph, (Map){MAP_CLAMP, (float)low, (float)high}, x);
  x = op_binary(graph, MAP_MAXIMUM, x, op_scalar(graph, x->type, low));
  return x ? op_binary(graph, MAP_MINIMUM, x, op_scalar(graph, x->type, high)) : NULL;
}

Node *op_relu(Graph *graph, Node *x) { return op_clamp(graph, x, 0, INFINITY); }
Node *op_not(Graph *graph, Node *x) { return x ? op_binary(graph, MAP_EQUAL, x, op_scalar(graph, x->type, 0)) : NULL; }

Node *op_select(Graph *graph, Node *condition, Node *x, Node *y) {
  return op_map(graph, (Map){MAP_SELECT}, (Node *[]){condition, x, y});
}
