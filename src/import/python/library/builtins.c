// Python's own functions and methods, and the helpers that the library's formulas share.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "import/python/library/library.h"

static PyValue *length(Python *python, PyValue **arguments) {
  const PyValue *value = arguments[0];
  if (value->kind == PY_TENSOR && value->tensor->shape.rank)
    return py_size(python, shape_dim(&value->tensor->shape, 0));
  if (py_is_sequence(value)) return py_int(python, (int64_t)value->count);
  if (value->kind == PY_DICT) return py_int(python, (int64_t)value->count / 2);
  return fail_null(KILN_ERROR_UNSUPPORTED, "cannot take the length of this %s", py_kind_name(value));
}

static PyValue *range(Python *python, PyValue **arguments) {
  const bool from_zero = arguments[1]->kind == PY_NONE;
  const int64_t stop = arguments[!from_zero]->integer, step = arguments[2]->integer;
  if (step == 0) return fail_null(KILN_ERROR_UNSUPPORTED, "the step is zero");
  PyValue *list = py_new(python, PY_LIST);
  for (int64_t i = from_zero ? 0 : arguments[0]->integer; list && (step > 0 ? i < stop : i > stop);) {
    list = py_append(python, list, py_int(python, i));
    if (!checked_add(i, step, &i)) break;
  }
  return list;
}

// A free number stays free.
static PyValue *to_int(Python *python, PyValue **arguments) {
  PyValue *value = arguments[0];
  if (py_is_integer(value)) return py_int(python, value->integer);
  if (value->free_number) return py_cast_free_number(python, value, KILN_INT32);
  if (value->kind == PY_TENSOR && !node_is_constant(value->tensor))
    return py_tensor(python, op_cast(python->graph, value->tensor, KILN_INT32));
  int64_t integer;
  if (value->kind == PY_TENSOR && node_is_integer(value->tensor))
    return py_to_integer(value, &integer) ? NULL : py_int(python, integer);
  double real;
  if (py_to_real(value, &real)) return NULL;
  if (fabs(real) < 0x1p63) return py_int(python, (int64_t)real);
  return fail_null(KILN_ERROR_UNSUPPORTED, "%g is too large", real);
}

static PyValue *to_float(Python *python, PyValue **arguments) {
  static const double named[] = {INFINITY, -INFINITY, NAN};
  PyValue *value = arguments[0];
  if (value->free_number) return py_cast_free_number(python, value, KILN_FLOAT64);
  if (value->kind == PY_TENSOR && !node_is_constant(value->tensor))
    return py_tensor(python, op_cast(python->graph, value->tensor, KILN_FLOAT32));
  int choice;
  if (value->kind == PY_STRING)
    return library_choice(value, "inf -inf nan", &choice) ? NULL : py_float(python, named[choice]);
  double real;
  return py_to_real(value, &real) ? NULL : py_float(python, real);
}

static PyValue *to_string(Python *python, PyValue **arguments) {
  if (arguments[0]->kind == PY_STRING) return arguments[0];
  if (arguments[0]->kind != PY_INT) return fail_null(KILN_ERROR_UNSUPPORTED, "only an int can become a string");
  return py_string(python, arena_printf(&python->arena, "%" PRId64, arguments[0]->integer));
}

static PyValue *make_slice(Python *python, PyValue **arguments) { return py_container(python, PY_SLICE, arguments, 3); }

static PyValue *make_record(Python *python, PyValue **arguments) {
  PyValue *record = py_container(python, PY_RECORD, arguments[1]->items, arguments[1]->count);
  if (record) record->string = arguments[0]->string;
  return record;
}

static PyValue *reduce(Python *python, PyValue **arguments) {
  const PyValue *items = py_extend(python, arguments[2], arguments[1]);
  if (!items) return NULL;
  if (items->count == 0) return fail_null(KILN_ERROR_UNSUPPORTED, "the sequence is empty");
  PyValue *result = items->items[0];
  for (size_t i = 1; result && i < items->count; i++)
    result = py_call(python, arguments[0], py_container(python, PY_TUPLE, PY_ITEMS(result, items->items[i])),
                     py_new(python, PY_NONE));
  return result;
}

static PyValue *extend(Python *python, PyValue **arguments) {
  if (arguments[0]->kind != PY_LIST) return fail_null(KILN_ERROR_UNSUPPORTED, "only a list can be changed");
  return py_extend(python, arguments[0], arguments[1]) ? py_new(python, PY_NONE) : NULL;
}

static PyValue *replace_items(Python *python, PyValue **arguments) {
  if (arguments[0]->kind == PY_LIST) arguments[0]->count = 0;
  return extend(python, arguments);
}

static PyValue *kind(Python *python, PyValue **arguments) {
  return py_string(python, arguments[0]->kind == PY_PATH ? "function" : py_kind_name(arguments[0]));
}

static PyValue *is_instance(Python *python, PyValue **arguments) {
  const PyValue *value = arguments[0], *type = arguments[1];
  const char *name = type->kind == PY_PATH ? type->string : "";
  if (py_word_position("tf.Tensor tensorflow.Tensor", ' ', name) >= 0)
    return py_bool(python, value->kind == PY_TENSOR && !value->free_number);
  if (py_word_position("bool int float str tuple list dict slice", ' ', name) < 0)
    return fail_null(KILN_ERROR_UNSUPPORTED, "cannot test for the class %s", py_kind_name(type));
  const char *own = !value->free_number ? py_kind_name(value) : node_is_real(value->tensor) ? "float" : "int";
  const bool counts = value->kind == PY_BOOL ||
                      (value->kind == PY_TENSOR && value->tensor->op == OP_SIZES && !node_is_real(value->tensor));
  return py_bool(python, strcmp(name, own) == 0 || (counts && strcmp(name, "int") == 0));
}

static PyValue *are_free_numbers(Python *python, PyValue **arguments) {
  return py_bool(python, py_have_free_number(arguments[0]->items, arguments[0]->count));
}

static PyValue *require(Python *python, PyValue **arguments) {
  (void)python;
  return arguments[0]->integer ? arguments[0] : fail_null(KILN_ERROR_UNSUPPORTED, "%s", arguments[1]->string);
}

static PyValue *choose(Python *python, PyValue **arguments) {
  int position;
  return library_choice(arguments[0], arguments[1]->string, &position) ? NULL : py_int(python, position);
}

static PyValue *is_python_2(Python *python, PyValue **arguments) {
  (void)arguments;
  return py_bool(python, python->in_python_2);
}

static PyValue *is_keras_3(Python *python, PyValue **arguments) {
  (void)arguments;
  return py_bool(python, python->era == PY_ERA_KERAS_3);
}

static PyValue *is_keras_3_16(Python *python, PyValue **arguments) {
  (void)arguments;
  return py_bool(python, python->keras_3_16);
}

static PyValue *is_tensorflow_1(Python *python, PyValue **arguments) {
  if (python->era == PY_ERA_TENSORFLOW_1_OR_2)
    report(python->callbacks, KILN_LOG_WARNING,
           "layer %s: %s changed after TensorFlow 1, and the file does not say which release saved it; Kiln takes the "
           "newer meaning, and --layer can give the other",
           python->graph->layer ? python->graph->layer : "", arguments[0]->string);
  return py_bool(python, python->era == PY_ERA_TENSORFLOW_1);
}

// clang-format off
const LibraryRow library_builtins[] = {
    {"_kind", "value", .native = kind},
    {"_require", "condition: bool, message: str", .native = require},
    {"_choose", "value: str, choices: str", .native = choose},
    {"_record", "fields: str, *items", .native = make_record},
    {"_slice", "start, stop, step", .native = make_slice},
    {"_replace", "list, items: tuple", .native = replace_items},
    {"_is_instance", "value, type", .native = is_instance},
    {"_are_free_numbers", "*values", .native = are_free_numbers},
    {"_python_2", NULL, .native = is_python_2},
    {"_keras_3", NULL, .native = is_keras_3},
    {"_keras_3_16", NULL, .native = is_keras_3_16},
    {"_tensorflow_1", "what: str", .native = is_tensorflow_1},
    {"_each", "values: each", "values"},
    {"_or", "value, other", "other if value is None else value"},
    {"_called", "value", "value() if callable(value) else value"},
    {"_product", "values", "reduce(lambda a, b: a * b, values, 1)"},
    {"_extreme", "values, replaces, of_tensors, of_free_numbers",
     "reduce(lambda a, b: of_free_numbers(a, b) if _are_free_numbers(a, b)"
     "       else of_tensors(a, b) if 'tensor' in (_kind(a), _kind(b)) else b if replaces(b, a) else a,"
     "       values[0] if len(values) == 1 else values)"},

    {"len", "obj", .native = length},
    {"range xrange", "start: int, stop: int=None, step: int=1", .native = range},
    {"int", "x", .native = to_int},
    {"float", "x", .native = to_float},
    {"str", "object", .native = to_string},
    {"bool", "x: bool", "x"},
    {"tuple", "iterable: tuple=()", "iterable"},
    {"list", "iterable=()", "[*iterable]"},
    {"dict", "**items", "items"},
    {"slice", "*bounds", "_slice(None, *bounds, None) if len(bounds) == 1 else _slice(*(*bounds, None)[:3])"},
    {"Ellipsis", NULL, "..."},
    {"True", NULL, "True"},  // Python 2 looks these two up
    {"False", NULL, "False"},
    {"isinstance", "obj, classes",
     "any(_is_instance(obj, c) for c in (classes if _kind(classes) == 'tuple' else [classes]))"},
    {"callable", "obj", "_kind(obj) == 'function'"},
    {"print", "*values, **options", "None"},
    {"functools.reduce reduce", "function, iterable, *initial", .native = reduce},
    {"sum", "iterable, start=0", "reduce(lambda a, b: a + b, iterable, start)"},
    {"min", "*values", "_extreme(values, lambda a, b: a < b, ops.minimum, np.minimum)"},
    {"max", "*values", "_extreme(values, lambda a, b: a > b, ops.maximum, np.maximum)"},
    {"any", "iterable", "len([1 for item in iterable if item]) > 0"},
    {"all", "iterable", "len([1 for item in iterable if not item]) == 0"},
    {"abs", "x", "np.abs(x)"},
    {"pow", "base, exp", "base ** exp"},
    {"divmod", "x, y", "x // y, x % y"},
    {"round", "number, ndigits: int=None",
     "scale = 10.0 ** _or(ndigits, 0);"
     "np.sign(number) * np.floor(abs(number) * scale + 0.5) / scale if _python_2"
     " else int(np.round(number)) if ndigits is None and (_kind(number) != 'tensor' or _are_free_numbers(number))"
     " else np.round(number, _or(ndigits, 0))"},
    {"zip", "*iterables",
     "lists = [list(i) for i in iterables];"
     "[tuple(items[k] for items in lists) for k in range(min(len(items) for items in lists))]"},
    {"enumerate", "iterable: tuple, start=0", "zip(range(start, start + len(iterable)), iterable)"},
    {"map", "function, *iterables", "[function(*items) for items in zip(*iterables)]"},
    {"filter", "function, iterable", "[item for item in iterable if function(item)]"},
    {"reversed", "sequence: tuple", "list(sequence[::-1])"},
    {"sorted", "iterable, *, reverse=False",
     "items = reduce(lambda done, b: [a for a in done if a <= b] + [b] + [a for a in done if a > b], iterable, []);"
     "items[::-1] if reverse else items"},

    {"list.append", "x, item", "list.extend(x, [item])"},
    {"list.extend", "x, iterable", .native = extend},
    {"list.insert", "x, index, item", "_replace(x, x[:index] + [item] + x[index:])"},
    {"list.pop", "x, index=-1", "item = x[index]; _replace(x, x[:index] + x[index:][1:]); item"},
    {"list.reverse", "x", "_replace(x, x[::-1])"},
    {"list.remove", "x, value", "x.pop(x.index(value)); None"},
    {"list.index", "x, value", "[i for i, item in enumerate(x) if item == value][0]"},
    {"list.{copy,as_list}", "x", "list(x)"},
    {"list.{rank,ndims}", NULL, "len(x)"},
    {"list.num_elements", "x", "_product(x)"},
    {"dict.get", "x, key, default=None", "x[key] if key in x else default"},
    {"dict.keys", "x", "list(x)"},
    {"dict.values", "x", "[x[key] for key in x]"},
    {"dict.items", "x", "[(key, x[key]) for key in x]"},
    {0}};
// clang-format on
