// Sizes that are known only at run time, standing in for Python's own numbers.
//
// x.shape[1] is an int in Python, whose arithmetic has 64 bits: int(0.29 * 100) is 28 there, and 29 in float32.
#include "import/python/values.h"
#include "ops/checked.h"

// The result of arithmetic, as a plain number if it has come out as one.
static PyValue *number_of(Python *python, Node *exact) {
  if (!exact) return NULL;
  if (node_is_constant(exact)) {
    const double value = constant_at(exact, 0);
    if (node_is_real(exact)) return py_float(python, value);
    return exact->type == KILN_BOOL ? py_bool(python, value != 0) : py_int(python, (int64_t)value);
  }
  PyValue *number = py_tensor(python, node_is_real(exact) ? op_cast(python->graph, exact, KILN_FLOAT32) : exact);
  if (number) number->free_number = exact;
  return number;
}

PyValue *py_size(Python *python, Dim size) {
  if (!size.batched && !size_is_free(size.size)) return py_int(python, size.size);
  return number_of(python, op_reshape(python->graph, op_sizes(python->graph, &size, 1), SCALAR_SHAPE));
}

PyValue *py_cast_free_number(Python *python, const PyValue *number, kiln_type type) {
  return number_of(python, op_cast(python->graph, number->free_number, type));
}

bool py_have_free_number(PyValue *const *values, size_t count) {
  bool has_free = false;
  for (size_t i = 0; i < count; i++) {
    if (!values[i]->free_number && !py_is_number(values[i])) return false;
    has_free |= values[i]->free_number != NULL;
  }
  return has_free;
}

static bool is_real(const PyValue *number) {
  return number->free_number ? node_is_real(number->free_number) : number->kind == PY_FLOAT;
}

PyValue *py_map_free_numbers(Python *python, Map map, PyValue *const *numbers) {
  Graph *graph = python->graph;
  const int count = function_info(map.function)->operands;
  bool reals = map.function == MAP_POWER ? py_is_integer(numbers[1]) && numbers[1]->integer < 0
                                         : map.function == MAP_DIVIDE || !function_takes_integers(map.function);
  for (int i = 0; i < count; i++) reals |= is_real(numbers[i]);
  Node *operands[3] = {NULL};
  for (int i = 0; i < count; i++) {
    operands[i] = numbers[i]->free_number ? numbers[i]->free_number : py_to_node(python, numbers[i]);
    if (reals) operands[i] = op_cast(graph, operands[i], KILN_FLOAT64);
  }
  if (count == 2) operands[1] = op_checked_divisor(graph, map.function, operands[0], operands[1], NULL);
  return number_of(python, op_map(graph, map, operands));
}

Node *py_operand_beside(Python *python, const PyValue *value, const PyValue *other) {
  if (!value->free_number || other->kind != PY_TENSOR || other->tensor->literal) return py_to_node(python, value);
  const Node *tensor = other->tensor;
  const bool converts = tensor->type == KILN_FLOAT64 || (node_is_integer(tensor) && !is_real(value));
  return converts ? op_cast(python->graph, value->free_number, tensor->type) : value->tensor;
}
