// Powers and shifts of integers, decomposed into arithmetic that wraps round.
#include <math.h>

#include "ops/shared.h"

// By squaring, from the exponent's lowest bit up. The steps of a known exponent fold away.
Node *integer_power(Graph *graph, Node *base, Node *exponent) {
  if (!base || !exponent) return NULL;
  const kiln_type type = base->type;
  Node *zero = op_scalar(graph, type, 0), *one = op_scalar(graph, type, 1), *two = op_scalar(graph, type, 2);
  Node *power = one, *square = base, *rest = exponent;
  double left = 1;
  for (int bit = 0; power && bit < type_traits(type)->digits && (bit == 0 || !is_uniform(rest, &left) || left != 0);
       bit++) {
    power = op_multiply(graph, power, op_select(graph, op_binary(graph, MAP_MODULO, rest, two), square, one));
    rest = op_binary(graph, MAP_FLOOR_DIVIDE, rest, two);
    square = op_multiply(graph, square, square);
  }
  // Of a negative power, only those of 1 and -1 are whole.
  Node *is_whole = op_binary(graph, MAP_EQUAL, op_unary(graph, MAP_ABS, base), one);
  return op_select(graph, op_binary(graph, MAP_LESS, exponent, zero), op_select(graph, is_whole, power, zero), power);
}

Node *op_invert(Graph *graph, Node *x) {
  return x ? op_subtract(graph, op_cast(graph, op_scalar(graph, KILN_INT8, -1), x->type), x) : NULL;
}

// Looks up 2 to the power of `count`, wrapped round to the type.
static Node *power_of_two(Graph *graph, kiln_type type, Node *count) {
  uint64_t powers[64];
  for (size_t i = 0; i < COUNT_OF(powers); i++) powers[i] = UINT64_C(1) << i;
  Node *table = op_cast(graph, op_constant(graph, KILN_UINT64, SHAPE(type_traits(type)->bits), powers), type);
  return op_gather(graph, table, count, 0, 0);
}

static Node *shift_count(Graph *graph, const Node *x, Node *count) {
  if (!x || !count) return NULL;
  if (!node_is_integer(x) || !node_is_integer(count))
    return fail_null(KILN_ERROR_SHAPE, "only integers can be shifted");
  return op_cast(graph, op_clamp(graph, count, 0, type_traits(x->type)->bits - 1), KILN_INT32);
}

Node *op_shift_left(Graph *graph, Node *x, Node *count) {
  count = shift_count(graph, x, count);
  return count ? op_multiply(graph, x, power_of_two(graph, x->type, count)) : NULL;
}

// In two steps, since the highest power of two is negative in a signed type.
Node *op_shift_right(Graph *graph, Node *x, Node *count) {
  if (!(count = shift_count(graph, x, count))) return NULL;
  const kiln_type type = x->type;
  Node *first = op_clamp(graph, count, -INFINITY, type_traits(type)->digits - 1);
  x = op_binary(graph, MAP_FLOOR_DIVIDE, x, power_of_two(graph, type, first));
  return op_binary(graph, MAP_FLOOR_DIVIDE, x, power_of_two(graph, type, op_subtract(graph, count, first)));
}
