// Element-wise operations, with NumPy's broadcasting and promotion.
#include <math.h>

#include "ops/ops.h"
#include "ops/shared.h"

Node *op_cast(Graph *graph, Node *x, kiln_type type) {
  type = storage_type(type);
  if (!x || x->type == type || (node_is_real(x) && type == KILN_FLOAT32)) return x;
  return op_node(graph, &(Node){OP_CAST, type, .inputs = &x, .input_count = 1});
}

Node *op_wrap(Graph *graph, Node *x, kiln_type type) {
  const double span = type == KILN_INT8 || type == KILN_UINT8     ? 0x100
                      : type == KILN_INT16 || type == KILN_UINT16 ? 0x10000
                                                                  : 0;
  const double low = type == KILN_INT8 || type == KILN_INT16 ? -span / 2 : 0;
  if (!x || span == 0 || x->type == KILN_BOOL || (x->type == KILN_UINT8 && type != KILN_INT8)) return x;
  if (node_is_real(x)) return type == KILN_UINT8 ? x : op_clamp(graph, x, low, low + span - 1);
  Node *lowest = op_scalar(graph, KILN_INT32, low);
  x = op_add(graph, op_binary(graph, MAP_MODULO, op_subtract(graph, x, lowest), op_scalar(graph, KILN_INT32, span)),
             lowest);
  return type == KILN_UINT8 ? op_cast(graph, x, KILN_UINT8) : x;
}

kiln_type promoted_type(kiln_type a, kiln_type b) {
  if (type_is_real(a) || type_is_real(b)) return KILN_FLOAT32;
  return a == b ? a : a == KILN_BOOL ? b : b == KILN_BOOL ? a : KILN_INT32;
}

// Bools and bytes stay what they are only under functions that cannot leave their range.
static kiln_type operand_type(MapFunction function, kiln_type common) {
  if (!function_takes_integers(function)) return KILN_FLOAT32;
  const bool stays_in_range = function_info(function)->gives_bool || function == MAP_COPY || function == MAP_SELECT ||
                              function == MAP_MINIMUM || function == MAP_MAXIMUM;
  return stays_in_range ? common : promoted_type(common, KILN_INT32);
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

// By squaring, since floats cannot hold every result. From the 32nd power on, only the exponent's parity still matters.
static Node *integer_power(Graph *graph, Node *base, Node *exponent) {
  Node *one = op_scalar(graph, KILN_INT32, 1), *size = op_unary(graph, MAP_ABS, exponent), *power = one;
  size = op_binary(graph, MAP_MINIMUM, size,
                   op_add(graph, op_binary(graph, MAP_BIT_AND, size, one), op_scalar(graph, KILN_INT32, 32)));
  for (int bit = 32; bit > 0; bit /= 2) {
    Node *is_set = op_binary(graph, MAP_BIT_AND, size, op_scalar(graph, KILN_INT32, bit));
    power = op_multiply(graph, op_multiply(graph, power, power), op_select(graph, is_set, base, one));
  }
  Node *inverts = op_binary(graph, MAP_LESS, exponent, op_scalar(graph, KILN_INT32, 0));
  return op_select(graph, inverts, op_binary(graph, MAP_DIVIDE, one, power), power);
}

Node *op_map(Graph *graph, Map map, Node *const *operands) {
  const int count = function_info(map.function)->operands, first_value = map.function == MAP_SELECT;
  kiln_type common = KILN_BOOL;
  int rank = 0;
  for (int i = 0; i < count; i++) {
    if (!operands[i]) return NULL;
    if (i >= first_value) common = promoted_type(common, operands[i]->type);
    if (operands[i]->shape.rank > rank) rank = operands[i]->shape.rank;
  }
  if (map.function == MAP_POWER && !type_is_real(common)) return integer_power(graph, operands[0], operands[1]);
  Node *x[3] = {NULL};
  for (int i = 0; i < count; i++) {
    x[i] = with_rank(
        graph, op_cast(graph, operands[i], i < first_value ? KILN_BOOL : operand_type(map.function, common)), rank);
    if (!x[i]) return NULL;
  }
  Node description = {OP_MAP, .as.map = map, .inputs = x, .input_count = count};
  Node *unchanged = unchanged_operand(map, x);
  if (unchanged) return node_infer(&description) == KILN_OK ? op_broadcast(graph, unchanged, description.shape) : NULL;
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
  return op_binary(graph, MAP_DIVIDE, op_cast(graph, x, KILN_FLOAT32), y);
}

Node *op_clamp(Graph *graph, Node *x, double low, double high) {
  if (!x || node_is_real(x)) return op_activate(graph, (Map){MAP_CLAMP, (float)low, (float)high}, x);
  x = op_binary(graph, MAP_MAXIMUM, x, op_scalar(graph, x->type, low));
  return x ? op_binary(graph, MAP_MINIMUM, x, op_scalar(graph, x->type, high)) : NULL;
}

Node *op_relu(Graph *graph, Node *x) { return op_clamp(graph, x, 0, INFINITY); }
Node *op_not(Graph *graph, Node *x) { return x ? op_binary(graph, MAP_EQUAL, x, op_scalar(graph, x->type, 0)) : NULL; }

Node *op_select(Graph *graph, Node *condition, Node *x, Node *y) {
  return op_map(graph, (Map){MAP_SELECT}, (Node *[]){condition, x, y});
}
