// Python's operators, on numbers, sequences and tensors.
#include <math.h>

#include "base/numbers.h"
#include "import/python/values.h"
#include "ops/checked.h"

typedef struct OperatorInfo {
  const char *symbol;
  MapFunction function;  // MAP_COPY where there is none
  bool swapped, only_bools;
} OperatorInfo;

static const OperatorInfo operators[PY_OPERATOR_COUNT] = {
    [PY_ADD] = {"+", MAP_ADD},
    [PY_SUBTRACT] = {"-", MAP_SUBTRACT},
    [PY_MULTIPLY] = {"*", MAP_MULTIPLY},
    [PY_DIVIDE] = {"/", MAP_DIVIDE},
    [PY_FLOOR_DIVIDE] = {"//", MAP_FLOOR_DIVIDE},
    [PY_MODULO] = {"%", MAP_MODULO},
    [PY_POWER] = {"**", MAP_POWER},
    [PY_MATMUL] = {"@"},
    [PY_SHIFT_LEFT] = {"<<"},
    [PY_SHIFT_RIGHT] = {">>"},
    [PY_AND] = {"&", MAP_MINIMUM, .only_bools = true},
    [PY_OR] = {"|", MAP_MAXIMUM, .only_bools = true},
    [PY_XOR] = {"^", MAP_NOT_EQUAL, .only_bools = true},
    [PY_LESS] = {"<", MAP_LESS},
    [PY_LESS_EQUAL] = {"<=", MAP_LESS_EQUAL},
    [PY_EQUAL] = {"==", MAP_EQUAL},
    [PY_NOT_EQUAL] = {"!=", MAP_NOT_EQUAL},
    [PY_GREATER] = {">", MAP_LESS, .swapped = true},
    [PY_GREATER_EQUAL] = {">=", MAP_LESS_EQUAL, .swapped = true},
};

static PyValue *refuse(PyOperator operation, const PyValue *a, const PyValue *b) {
  return fail_null(KILN_ERROR_UNSUPPORTED, "%s %s %s is not supported", py_kind_name(a), operators[operation].symbol,
                   py_kind_name(b));
}

static PyValue *operate_on_reals(Python *python, PyOperator operation, const PyValue *a, const PyValue *b) {
  const double x = py_number(a), y = py_number(b);
  if (y == 0 && (operation == PY_DIVIDE || operation == PY_FLOOR_DIVIDE || operation == PY_MODULO))
    return fail_null(KILN_ERROR_UNSUPPORTED, "it divides by zero");
  const double remainder = fmod(x, y), modulo = remainder != 0 && (x < 0) != (y < 0) ? remainder + y : remainder;
  switch (operation) {
    case PY_ADD: return py_float(python, x + y);
    case PY_SUBTRACT: return py_float(python, x - y);
    case PY_MULTIPLY: return py_float(python, x * y);
    case PY_DIVIDE: return py_float(python, x / y);
    case PY_FLOOR_DIVIDE: return py_float(python, rint((x - modulo) / y));
    case PY_MODULO: return py_float(python, modulo);
    case PY_POWER: return py_float(python, pow(x, y));
    case PY_LESS: return py_bool(python, x < y);
    case PY_LESS_EQUAL: return py_bool(python, x <= y);
    case PY_GREATER: return py_bool(python, x > y);
    case PY_GREATER_EQUAL: return py_bool(python, x >= y);
    default: return refuse(operation, a, b);
  }
}

static bool checked_power(int64_t base, int64_t exponent, int64_t *result) {
  for (*result = 1; exponent > 0; exponent >>= 1)
    if ((exponent & 1 && !checked_multiply(*result, base, result)) ||
        (exponent > 1 && !checked_multiply(base, base, &base)))
      return false;
  return exponent == 0;
}

// False where the result is no 64-bit integer.
static bool integer_result(PyOperator operation, int64_t x, int64_t y, int64_t *result) {
  const bool divisible = y != 0 && x != INT64_MIN, rounds_down = divisible && x % y && (x < 0) != (y < 0);
  switch (operation) {
    case PY_ADD: return checked_add(x, y, result);
    case PY_SUBTRACT: return !__builtin_sub_overflow(x, y, result);
    case PY_MULTIPLY: return checked_multiply(x, y, result);
    case PY_POWER: return checked_power(x, y, result);
    case PY_SHIFT_LEFT: return checked_power(2, y, result) && checked_multiply(x, *result, result);
    case PY_SHIFT_RIGHT: *result = y < 0 ? 0 : x >> min64(y, 63); return y >= 0;
    case PY_FLOOR_DIVIDE: *result = divisible ? x / y - rounds_down : 0; return divisible;
    case PY_MODULO: *result = divisible ? x % y + (rounds_down ? y : 0) : 0; return divisible;
    case PY_AND: *result = x & y; return true;
    case PY_OR: *result = x | y; return true;
    case PY_XOR: *result = x ^ y; return true;
    default: return false;
  }
}

static PyValue *operate_on_numbers(Python *python, PyOperator operation, const PyValue *a, const PyValue *b) {
  int64_t result;
  if (!py_is_integer(a) || !py_is_integer(b) || !integer_result(operation, a->integer, b->integer, &result))
    return operate_on_reals(python, operation, a, b);
  const bool logical = operators[operation].only_bools && a->kind == PY_BOOL && b->kind == PY_BOOL;
  return logical ? py_bool(python, result) : py_int(python, result);
}

static bool holds_reals(const PyValue *value) {
  return value->kind == PY_FLOAT || (value->kind == PY_TENSOR && node_is_real(value->tensor));
}

// TensorFlow's `/` gives float64 for integers of 32 bits too.
static Node *true_quotient(Python *python, Node *x, Node *y) {
  const kiln_type type = common_type((Node *[]){x, y}, 2);
  const bool is_known = node_is_known(x) && node_is_known(y);
  if (!python->in_library && !is_known && type_is_integer(type) && type_traits(type)->bits >= 32)
    x = op_cast(python->graph, x, KILN_FLOAT64);
  if (!x || !x->literal || !y->literal) return op_divide(python->graph, x, y);
  Node *real = op_real_literal(python->graph, x->shape, x->literal);
  return py_map_nodes(python, MAP_DIVIDE, (Node *[]){real, y});
}

// The parser reads an integer beyond 63 bits as a real, which has lost its last digits.
static bool is_rounded_integer(const PyValue *number, const Node *other) {
  return number->kind == PY_FLOAT && number->real >= 0x1p63 && other->type == KILN_UINT64;
}

static PyValue *operate_on_tensors(Python *python, PyOperator operation, PyValue *a, PyValue *b) {
  const OperatorInfo *info = &operators[operation];
  Graph *graph = python->graph;
  PyValue *const ordered[] = {info->swapped ? b : a, info->swapped ? a : b};
  if (py_have_free_number(ordered, 2) && info->function != MAP_COPY && !info->only_bools)
    return py_map_free_numbers(python, (Map){info->function}, ordered);
  if (a->free_number && py_is_integer(b) && (operation == PY_SHIFT_LEFT || operation == PY_SHIFT_RIGHT))
    return py_operate(python, operation == PY_SHIFT_LEFT ? PY_MULTIPLY : PY_FLOOR_DIVIDE, a,
                      py_operate(python, PY_SHIFT_LEFT, py_int(python, 1), b));
  Node *operands[2] = {py_operand_beside(python, a, b)};
  operands[1] = operands[0] ? py_operand_beside(python, b, a) : NULL;
  py_match_arrays(python, operands, 2);
  Node *x = operands[info->swapped], *y = operands[!info->swapped];
  if (!x || !y) return NULL;
  if (is_rounded_integer(a, operands[1]) || is_rounded_integer(b, operands[0]))
    return fail_null(KILN_ERROR_UNSUPPORTED, "a Python integer of 2^63 or more is not supported");
  if (operation == PY_MATMUL) return py_tensor(python, op_matmul(graph, x, y));
  if (operation == PY_DIVIDE) return py_tensor(python, true_quotient(python, x, y));
  if (info->function == MAP_COPY || (info->only_bools && (x->type != KILN_BOOL || y->type != KILN_BOOL)))
    return refuse(operation, a, b);
  y = op_checked_divisor(graph, info->function, x, y, NULL);
  return py_tensor(python, py_map_nodes(python, info->function, (Node *[]){x, y}));
}

static PyValue *repeated(Python *python, PyValue *sequence, const PyValue *count) {
  int64_t times;
  if (py_to_integer(count, &times)) return NULL;
  PyValue *result = py_new(python, sequence->kind == PY_LIST ? PY_LIST : PY_TUPLE);
  for (int64_t i = 0; result && sequence->count && i < times; i++) result = py_extend(python, result, sequence);
  return result;
}

static PyValue *contains(Python *python, PyValue *container, const PyValue *item) {
  if (container->kind != PY_SET && !(container = py_to_tuple(python, container))) return NULL;
  bool found = false;
  for (size_t i = 0; !found && i < container->count; i++)
    if (py_equal(python, container->items[i], item, &found)) return NULL;
  return py_bool(python, found);
}

// CPython shares None, the bools, small integers and short strings, and programs rely on it.
static PyValue *identical(Python *python, const PyValue *a, const PyValue *b) {
  bool same = a == b || (a->kind == PY_TENSOR && b->kind == PY_TENSOR && a->tensor == b->tensor);
  if (!same && a->kind == b->kind && a->kind <= PY_STRING && py_equal(python, a, b, &same)) return NULL;
  return py_bool(python, same);
}

static PyValue *operate_on_objects(Python *python, PyOperator operation, PyValue *a, PyValue *b) {
  bool equal;
  if (operation == PY_EQUAL || operation == PY_NOT_EQUAL)
    return py_equal(python, a, b, &equal) ? NULL : py_bool(python, equal == (operation == PY_EQUAL));
  if (py_is_number(a) && py_is_number(b)) return operate_on_numbers(python, operation, a, b);
  if (operation == PY_ADD && py_is_sequence(a) && py_is_sequence(b))
    return py_extend(python, py_container(python, a->kind == PY_LIST ? PY_LIST : PY_TUPLE, a->items, a->count), b);
  if (operation == PY_ADD && a->kind == PY_STRING && b->kind == PY_STRING)
    return py_string(python, arena_printf(&python->arena, "%s%s", a->string, b->string));
  if (operation == PY_MULTIPLY && py_is_sequence(a)) return repeated(python, a, b);
  if (operation == PY_MULTIPLY && py_is_sequence(b)) return repeated(python, b, a);
  return refuse(operation, a, b);
}

PyValue *py_operate(Python *python, PyOperator operation, PyValue *a, PyValue *b) {
  if (!a || !b) return NULL;
  if (operation == PY_IN_PLACE + PY_ADD && a->kind == PY_LIST) return py_extend(python, a, b);
  if (operation >= PY_IN_PLACE && operation < PY_SUBSCRIPT) operation -= PY_IN_PLACE;
  switch (operation) {
    case PY_SUBSCRIPT: return py_subscript(python, a, b);
    case PY_IN: return contains(python, b, a);
    case PY_NOT_IN: return py_unary(python, PY_NOT, contains(python, b, a));
    case PY_IS: return identical(python, a, b);
    case PY_IS_NOT: return py_unary(python, PY_NOT, identical(python, a, b));
    case PY_CLASSIC_DIVIDE: operation = holds_reals(a) || holds_reals(b) ? PY_DIVIDE : PY_FLOOR_DIVIDE; break;
    default: break;
  }
  // A list times a free number is repeated, as it is for any other number.
  const bool repeats =
      operation == PY_MULTIPLY && ((a->free_number && py_is_sequence(b)) || (b->free_number && py_is_sequence(a)));
  const bool on_tensors =
      (a->kind == PY_TENSOR || b->kind == PY_TENSOR) && a->kind != PY_NONE && b->kind != PY_NONE && !repeats;
  return on_tensors ? operate_on_tensors(python, operation, a, b) : operate_on_objects(python, operation, a, b);
}

PyValue *py_unary(Python *python, PyUnary operation, PyValue *a) {
  if (!a) return NULL;
  bool truth;
  if (operation == PY_NOT) return py_to_truth(python, a, &truth) ? NULL : py_bool(python, !truth);
  if (operation == PY_POSITIVE) return a;
  if (operation == PY_INVERT && a->kind == PY_TENSOR && a->tensor->type == KILN_BOOL)
    return py_tensor(python, op_not(python->graph, a->tensor));
  if (operation == PY_INVERT && a->kind == PY_TENSOR) return py_tensor(python, op_invert(python->graph, a->tensor));
  if (operation == PY_INVERT) return py_operate(python, PY_SUBTRACT, py_int(python, -1), a);
  if (a->kind == PY_FLOAT) return py_float(python, -a->real);
  if (a->free_number) return py_operate(python, PY_MULTIPLY, a, py_int(python, -1));
  if (holds_reals(a)) return py_tensor(python, op_unary(python->graph, MAP_NEGATE, a->tensor));
  return py_operate(python, PY_SUBTRACT, py_int(python, 0), a);
}
