// Turns values into nodes, C's numbers, types and tuples.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "import/python/values.h"
#include "ops/counts.h"

#define fail_kind(expected, value) fail(KILN_ERROR_UNSUPPORTED, "expected %s, not %s", expected, py_kind_name(value))

// A scalar or a vector.
static Node *literal_of(Python *python, const PyValue *const *numbers, Shape shape) {
  const size_t count = (size_t)shape_elements(&shape);
  PyKind kind = count ? PY_BOOL : PY_FLOAT;
  for (size_t i = 0; i < count; i++)
    if (numbers[i]->kind > kind) kind = numbers[i]->kind;
  void *values = heap_array(count, sizeof(double));
  if (!values) return NULL;
  for (size_t i = 0; i < count; i++) {
    if (kind == PY_FLOAT)
      ((double *)values)[i] = py_number(numbers[i]);
    else
      ((int64_t *)values)[i] = numbers[i]->integer;
  }
  Node *node = kind == PY_FLOAT ? op_real_literal(python->graph, shape, values)
                                : op_integer_literal(python->graph, shape, values);
  free(values);
  return kind == PY_BOOL ? op_cast(python->graph, node, KILN_BOOL) : node;
}

// Nested lists of plain numbers are a literal too.
static Node *stack_of_items(Python *python, const PyValue *sequence) {
  Graph *graph = python->graph;
  Node **parts = ARENA_NEW(&python->arena, Node *, sequence->count);
  if (!parts) return NULL;
  bool literals = true;
  for (size_t i = 0; i < sequence->count; i++) {
    if (!(parts[i] = py_to_node(python, sequence->items[i]))) return NULL;
    literals &= parts[i]->literal != NULL;
  }
  Node *stack = op_stack(graph, parts, (int)sequence->count, 0);
  if (!stack || !literals || !node_is_constant(stack)) return stack;
  const size_t each = (size_t)node_elements(parts[0]);
  double *values = ARENA_NEW(&graph->arena, double, node_elements(stack));
  for (size_t i = 0; values && i < sequence->count; i++)
    memcpy(values + i * each, parts[i]->literal, each * sizeof *values);
  return values ? op_with_literal(graph, stack, values) : NULL;
}

Node *py_map_nodes(Python *python, MapFunction function, Node *const *operands) {
  Graph *graph = python->graph;
  const int count = function_info(function)->operands;
  Node *result = op_map(graph, (Map){function}, operands), *wide[3] = {NULL};
  for (int i = 0; i < count; i++)
    if (!result || !node_is_constant(result) || result->type == KILN_BOOL || !operands[i]->literal) return result;
  for (int i = 0; i < count; i++)
    wide[i] = op_cast(graph, operands[i], node_is_real(result) ? KILN_FLOAT64 : KILN_INT64);
  const Node *exact = op_map(graph, (Map){function}, wide);
  if (!exact || !node_is_constant(exact)) return exact ? result : NULL;
  return node_is_real(exact) ? op_real_literal(graph, exact->shape, exact->data)
                             : op_integer_literal(graph, exact->shape, exact->data);
}

static bool converts_to_type_of(const Node *array, const Node *tensor) {
  if (array->op != OP_CONSTANT || array->literal || type_traits(array->type)->bits < 64) return false;
  if (node_is_real(array)) return node_is_real(tensor);
  return node_is_integer(tensor) && constant_fits(array, tensor->type);
}

// From 3.16 on, keras.ops gives 64 bits only if an operand has them, so uint32 meets int32 as int32.
static void keep_to_32_bits(Python *python, Node **operands, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (!operands[i] || type_traits(operands[i]->type)->bits == 64) return;
  if (common_type(operands, (int)count) != KILN_INT64) return;
  for (size_t i = 0; i < count; i++) operands[i] = op_cast(python->graph, operands[i], KILN_INT32);
}

void py_match_arrays(Python *python, Node **operands, size_t count) {
  if (python->promotes && python->keras_3_16) keep_to_32_bits(python, operands, count);
  const Node *tensor = NULL;
  for (size_t i = 0; i < count && !python->promotes; i++)
    if (operands[i] && operands[i]->op != OP_CONSTANT) tensor = operands[i];
  for (size_t i = 0; i < count && tensor; i++)
    if (operands[i] && converts_to_type_of(operands[i], tensor))
      operands[i] = op_cast(python->graph, operands[i], tensor->type);
}

Node *py_to_node(Python *python, const PyValue *value) {
  if (!value) return NULL;
  if (value->kind == PY_TENSOR) return value->tensor;
  if (py_is_number(value)) return literal_of(python, &value, SCALAR_SHAPE);
  if (!py_is_sequence(value)) return (void)fail_kind("a tensor", value), NULL;

  if (py_spend(python, (int64_t)value->count / 8) || py_enter(python)) return NULL;
  size_t numbers = 0;
  while (numbers < value->count && py_is_number(value->items[numbers])) numbers++;
  Node *node = numbers == value->count
                   ? literal_of(python, (const PyValue *const *)value->items, SHAPE((int64_t)numbers))
                   : stack_of_items(python, value);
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
  if (value->kind == PY_TENSOR && value->tensor->type == KILN_INT64) {
    elements_to_integers(KILN_INT64, value->tensor->data, 1, integer);
    return KILN_OK;
  }
  if (real != floor(real) || fabs(real) > 0x1p53)
    return fail(KILN_ERROR_UNSUPPORTED, "expected an integer, not %g", real);
  *integer = (int64_t)real;
  return KILN_OK;
}

kiln_status py_to_size(Python *python, const PyValue *value, Dim *size) {
  if (value->kind == PY_TENSOR && value->tensor->op == OP_SIZES)
    return known_sizes(python->graph, value->free_number ? value->free_number : value->tensor, size, 1, &(int){0});
  if (value->kind == PY_TENSOR && !node_is_known(value->tensor) && node_is_integer(value->tensor))
    return computed_sizes(python->graph, value->tensor, size, 1, &(int){0});
  size->batched = false;
  TRY(py_to_integer(value, &size->size));
  size->size = plain_size(size->size);
  return KILN_OK;
}

static kiln_status tensor_truth(const Graph *graph, const Node *tensor, bool *truth) {
  if (!node_is_known(tensor))
    return fail(KILN_ERROR_UNSUPPORTED, "it branches on the values in a tensor, which only `where` can do");
  *truth = true;
  if (tensor->op == OP_SIZES && node_elements(tensor) == 1 && size_least(graph->sizes, tensor->sizes[0]) > 0)
    return KILN_OK;
  double value;
  TRY(known_scalar(tensor, &value));
  *truth = value != 0;
  return KILN_OK;
}

kiln_status py_to_truth(Python *python, const PyValue *value, bool *truth) {
  if (value->kind == PY_TENSOR) return tensor_truth(python->graph, value->tensor, truth);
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
  } spellings[] = {{"float bfloat16 half", KILN_FLOAT32}, {"double", KILN_FLOAT64}, {"int", KILN_INT32}};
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
  if (size_is_free(tensor->shape.dims[0])) return (void)fail_needs_fixed_size("a loop along an axis"), NULL;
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
