// Turns values into nodes, C's numbers, types and tuples.
#include <math.h>
#include <string.h>

#include "base/types.h"
#include "import/python/values.h"

#define fail_kind(expected, value) fail(KILN_ERROR_UNSUPPORTED, "expected %s, not %s", expected, py_kind_name(value))

// An integer too large for a node is a real, so that `x * 10**10` keeps its value.
static kiln_type number_type(const PyValue *number) {
  if (number->kind == PY_BOOL) return KILN_BOOL;
  return number->kind == PY_INT && number->integer == (int32_t)number->integer ? KILN_INT32 : KILN_FLOAT32;
}

static kiln_type wider_type(kiln_type a, kiln_type b) {
  if (type_is_real(a) || type_is_real(b)) return KILN_FLOAT32;
  return a == KILN_BOOL ? b : b == KILN_BOOL || a == b ? a : KILN_INT32;
}

static Node *vector_of_numbers(Python *python, const PyValue *numbers) {
  kiln_type type = numbers->count ? KILN_BOOL : KILN_FLOAT32;
  for (size_t i = 0; i < numbers->count; i++) type = wider_type(type, number_type(numbers->items[i]));
  void *data;
  Node *vector = graph_add_constant(python->graph, type, &SHAPE((int64_t)numbers->count), &data);
  for (size_t i = 0; vector && i < numbers->count; i++) {
    const double number = py_number(numbers->items[i]);
    node_store(vector, &number, i, 1, data);
  }
  return vector;
}

static Node *stack_of_items(Python *python, const PyValue *sequence) {
  Node **parts = ARENA_NEW(&python->arena, Node *, sequence->count);
  if (!parts) return NULL;
  kiln_type type = KILN_BOOL;
  for (size_t i = 0; i < sequence->count; i++) {
    if (!(parts[i] = py_to_node(python, sequence->items[i]))) return NULL;
    type = wider_type(type, parts[i]->type);
  }
  for (size_t i = 0; i < sequence->count; i++) parts[i] = op_cast(python->graph, parts[i], type);
  return op_stack(python->graph, parts, (int)sequence->count, 0);
}

Node *py_to_node(Python *python, const PyValue *value) {
  if (!value) return NULL;
  if (value->kind == PY_TENSOR) return value->tensor;
  if (py_is_number(value)) return op_scalar(python->graph, number_type(value), py_number(value));
  if (!py_is_sequence(value)) return (void)fail_kind("a tensor", value), NULL;

  if (py_spend(python, (int64_t)value->count / 8) || py_enter(python)) return NULL;
  size_t numbers = 0;
  while (numbers < value->count && py_is_number(value->items[numbers])) numbers++;
  Node *node = numbers == value->count ? vector_of_numbers(python, value) : stack_of_items(python, value);
  py_leave(python);
  return node;
}

kiln_status py_to_real(const PyValue *value, double *real) {
  if (value->kind == PY_TENSOR) return known_scalar(value->tensor, real);
  if (!py_is_number(value)) return fail_kind("a number", value);
  *real = py_number(value);
  return KILN_OK;
}

kiln_status py_to_integer(const PyValue *value, int64_t *integer) {
  if (py_is_integer(value)) {
    *integer = value->integer;
    return KILN_OK;
  }
  double real;
  TRY(py_to_real(value, &real));
  if (real != floor(real) || fabs(real) > 0x1p53)
    return fail(KILN_ERROR_UNSUPPORTED, "expected an integer, not %g", real);
  *integer = (int64_t)real;
  return KILN_OK;
}

kiln_status py_to_size(const PyValue *value, Dim *size) {
  int count;
  if (value->kind == PY_TENSOR && value->tensor->slope) return known_sizes(value->tensor, size, 1, &count);
  size->batched = false;
  return py_to_integer(value, &size->size);
}

static kiln_status tensor_truth(const Node *tensor, bool *truth) {
  if (tensor->op != OP_CONSTANT)
    return fail(KILN_ERROR_UNSUPPORTED, "it branches on the values in a tensor, which only `where` can do");
  Dim size;
  int count;
  if (tensor->slope && known_sizes(tensor, &size, 1, &count) == KILN_OK) {
    *truth = size.size != 0;
    return KILN_OK;
  }
  double value;
  TRY(known_scalar(tensor, &value));
  *truth = value != 0;
  return KILN_OK;
}

kiln_status py_to_truth(const PyValue *value, bool *truth) {
  if (value->kind == PY_TENSOR) return tensor_truth(value->tensor, truth);
  if (value->kind == PY_PATH) return fail(KILN_ERROR_UNSUPPORTED, "the value of %s is unknown", value->string);
  if (py_is_number(value)) {
    *truth = py_number(value) != 0;
  } else if (value->kind == PY_STRING) {
    *truth = value->string[0] != 0;
  } else if (py_is_sequence(value) || value->kind == PY_SET || value->kind == PY_DICT) {
    *truth = value->count != 0;
  } else {
    *truth = value->kind != PY_NONE;
  }
  return KILN_OK;
}

kiln_status py_to_type(const PyValue *value, kiln_type *type) {
  static const struct {
    const char *names;
    kiln_type type;
  } spellings[] = {{"float bfloat16 half double", KILN_FLOAT32}, {"int", KILN_INT32}};
  if (value->kind != PY_STRING && value->kind != PY_PATH) return fail_kind("a dtype", value);
  for (*type = KILN_FLOAT32; type_is_known(*type); ++*type)
    if (strcmp(type_name(*type), value->string) == 0) return KILN_OK;
  for (size_t i = 0; i < COUNT_OF(spellings); i++) {
    *type = spellings[i].type;
    if (py_word_position(spellings[i].names, ' ', value->string) >= 0) return KILN_OK;
  }
  return fail(KILN_ERROR_UNSUPPORTED, "the dtype %s is not supported", value->string);
}

static PyValue *rows_of(Python *python, Node *tensor) {
  if (tensor->shape.rank == 0) return fail_null(KILN_ERROR_SHAPE, "a scalar has no items");
  if (shape_is_batched(&tensor->shape, 0)) return (void)fail_needs_fixed_batch("a loop over the batch"), NULL;
  PyValue *rows = py_new(python, PY_TUPLE);
  for (int64_t i = 0; rows && i < tensor->shape.dims[0]; i++)
    rows = py_append(python, rows, py_tensor(python, op_index(python->graph, tensor, 0, i)));
  return rows;
}

PyValue *py_to_tuple(Python *python, PyValue *iterable) {
  if (!iterable) return NULL;
  if (py_is_sequence(iterable)) return py_container(python, PY_TUPLE, iterable->items, iterable->count);
  if (iterable->kind == PY_TENSOR) return rows_of(python, iterable->tensor);
  PyValue *tuple = py_new(python, PY_TUPLE);
  if (iterable->kind == PY_ITERATOR) {
    const PyValue *source = iterable->items[0];
    while (tuple && (size_t)iterable->integer < source->count)
      tuple = py_append(python, tuple, source->items[iterable->integer++]);
    return tuple;
  }
  if (iterable->kind != PY_DICT) return (void)fail_kind("a sequence", iterable), NULL;
  for (size_t i = 0; tuple && i < iterable->count; i += 2) tuple = py_append(python, tuple, iterable->items[i]);
  return tuple;
}
