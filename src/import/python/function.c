// Calls: binds arguments to parameters, converts them, and runs the function.
#include "import/python/function.h"

#include <string.h>

#include "import/python/library/library.h"

static PyValue *as_tensor(Python *python, PyValue *value) {
  return value->kind == PY_TENSOR && !value->free_number ? value : py_tensor(python, py_to_node(python, value));
}

static PyValue *as_real_tensor(Python *python, PyValue *value) {
  return py_tensor(python, op_as_real(python->graph, py_to_node(python, value)));
}

static PyValue *as_int(Python *python, PyValue *value) {
  int64_t integer;
  return py_to_integer(value, &integer) ? NULL : py_int(python, integer);
}

static PyValue *as_float(Python *python, PyValue *value) {
  double real;
  return py_to_real(value, &real) ? NULL : py_float(python, real);
}

static PyValue *as_bool(Python *python, PyValue *value) {
  bool truth;
  return py_to_truth(python, value, &truth) ? NULL : py_bool(python, truth);
}

static PyValue *as_string(Python *python, PyValue *value) {
  if (value->kind == PY_STRING) return py_spend_on_text(python, value->string) ? NULL : value;
  return fail_null(KILN_ERROR_UNSUPPORTED, "expected a string, not %s", py_kind_name(value));
}

static PyValue *as_data_format(Python *python, PyValue *value) {
  return value->kind == PY_NONE ? py_string(python, "global") : as_string(python, value);
}

static PyValue *as_each(Python *python, PyValue *value) {
  const bool single = py_is_number(value) || (value->kind == PY_TENSOR && value->tensor->shape.rank == 0);
  return single ? py_container(python, PY_TUPLE, &value, 1) : py_to_tuple(python, value);
}

static PyValue *as_ints(Python *python, PyValue *value) {
  PyValue *tuple = as_each(python, value);
  for (size_t i = 0; tuple && i < tuple->count; i++)
    if (!(tuple->items[i] = as_int(python, tuple->items[i]))) return NULL;
  return tuple;
}

kiln_status py_annotate(PyParameter *parameter, const char *annotation) {
  static const struct {
    const char *name;
    PyValue *(*convert)(Python *python, PyValue *value);
  } conversions[] = {{"tensor", as_tensor},  {"real", as_real_tensor},
                     {"int", as_int},        {"float", as_float},
                     {"bool", as_bool},      {"str", as_string},
                     {"tuple", py_to_tuple}, {"each", as_each},
                     {"ints", as_ints},      {"data_format", as_data_format}};
  for (size_t i = 0; i < COUNT_OF(conversions); i++)
    if (strcmp(conversions[i].name, annotation) == 0) parameter->convert = conversions[i].convert;
  return parameter->convert ? KILN_OK : fail(KILN_ERROR_INTERNAL, "unknown annotation %s", annotation);
}

PyValue *py_function(Python *python, PyFunction function) {
  PyValue *value = py_new(python, PY_FUNCTION);
  if (!value || !(value->function = ARENA_NEW(&python->arena, PyFunction, 1))) return NULL;
  *value->function = function;
  return value;
}

// These two give `parameter_count` when there is none.
static size_t parameter_named(const PyFunction *function, const char *name) {
  size_t i = 0;
  while (i < function->parameter_count && (function->parameters[i].kind > PY_KEYWORD_ONLY ||
                                           py_word_position(function->parameters[i].names, '|', name) < 0))
    i++;
  return i;
}

static size_t parameter_of_kind(const PyFunction *function, PyParameterKind kind) {
  size_t i = 0;
  while (i < function->parameter_count && function->parameters[i].kind != kind) i++;
  return i;
}

const char *py_function_name(const PyValue *function) { return function->function->name; }

bool py_function_takes(const PyValue *function, const char *parameter) {
  return function->kind == PY_FUNCTION &&
         parameter_named(function->function, parameter) < function->function->parameter_count;
}

static kiln_status bind_keyword(Python *python, const PyFunction *function, PyValue *key, PyValue *value,
                                PyValue **arguments) {
  if (!as_string(python, key)) return error_status();
  TRY(py_spend(python, (int64_t)(function->parameter_count * strlen(key->string) / MAX_NAME_BYTES)));
  const size_t named = parameter_named(function, key->string), more = parameter_of_kind(function, PY_MORE_KEYWORDS);
  if (named < function->parameter_count) {
    // TensorFlow passes None for the names of a parameter that the caller did not use.
    if (!arguments[named] || value->kind != PY_NONE) arguments[named] = value;
    return KILN_OK;
  }
  if (more < function->parameter_count) return py_store(python, arguments[more], key, value) ? KILN_OK : error_status();
  if (function->in_library && strcmp(key->string, "name") == 0) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED, "the argument %s is not supported", key->string);
}

static kiln_status bind_positional(Python *python, const PyFunction *function, const PyValue *positional,
                                   PyValue **arguments) {
  size_t used = 0;
  for (size_t i = 0; i < function->parameter_count && used < positional->count; i++)
    if (function->parameters[i].kind == PY_PLAIN && !arguments[i]) arguments[i] = positional->items[used++];
  const size_t more = parameter_of_kind(function, PY_MORE_POSITIONAL);
  if (used < positional->count && more == function->parameter_count)
    return fail(KILN_ERROR_UNSUPPORTED, "it is given %zu arguments, and takes %zu", positional->count, used);
  for (; used < positional->count; used++)
    if (!py_append(python, arguments[more], positional->items[used])) return error_status();
  return KILN_OK;
}

static kiln_status complete(Python *python, const PyParameter *parameter, PyValue **argument) {
  if (!*argument && !(*argument = parameter->fallback)) return fail(KILN_ERROR_UNSUPPORTED, "it is missing");
  if ((*argument)->kind == PY_NONE && parameter->fallback && parameter->fallback->kind == PY_NONE) return KILN_OK;
  if (parameter->convert && !(*argument = parameter->convert(python, *argument))) return error_status();
  bool is_fallback = true;
  if (parameter->only_fallback) TRY(py_equal(python, *argument, parameter->fallback, &is_fallback));
  return is_fallback ? KILN_OK : fail(KILN_ERROR_UNSUPPORTED, "only its default value is supported");
}

static kiln_status bind(Python *python, const PyFunction *function, const PyValue *positional, const PyValue *keywords,
                        PyValue **arguments) {
  for (size_t i = 0; i < function->parameter_count; i++) {
    const PyParameterKind kind = function->parameters[i].kind;
    if (kind > PY_KEYWORD_ONLY && !(arguments[i] = py_new(python, kind == PY_MORE_KEYWORDS ? PY_DICT : PY_TUPLE)))
      return error_status();
  }
  for (size_t i = 0; i + 1 < keywords->count; i += 2)
    TRY(bind_keyword(python, function, keywords->items[i], keywords->items[i + 1], arguments));
  TRY(bind_positional(python, function, positional, arguments));
  for (size_t i = 0; i < function->parameter_count; i++)
    if (complete(python, &function->parameters[i], &arguments[i]))
      return error_context("argument %s", function->parameters[i].names);
  return KILN_OK;
}

PyValue *py_call(Python *python, PyValue *callee, PyValue *positional, PyValue *keywords) {
  if (!callee || !positional || !keywords) return NULL;
  if (!py_is_sequence(positional) || (keywords->kind != PY_DICT && keywords->kind != PY_NONE))
    return fail_null(KILN_ERROR_FORMAT, "a call's arguments are not a list and a dict");
  if (callee->kind == PY_PATH) return py_call_library(python, callee, positional, keywords);
  if (callee->kind != PY_FUNCTION) return fail_null(KILN_ERROR_UNSUPPORTED, "cannot call a %s", py_kind_name(callee));

  const PyFunction *function = callee->function;
  const size_t count = function->parameter_count;
  PyValue **arguments = ARENA_NEW(&python->arena, PyValue *, count + 1);
  if (!arguments || py_spend(python, (int64_t)(count * (keywords->count / 8 + 1))) || py_enter(python)) return NULL;
  PyValue *result =
      bind(python, function, positional, keywords, arguments) ? NULL : function->run(python, function, arguments);
  py_leave(python);
  return result;
}
