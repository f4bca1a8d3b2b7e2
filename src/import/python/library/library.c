// The library as values: its global names, paths and attributes, and calls of its functions.
#include "import/python/library/library.h"

#include <stdio.h>
#include <string.h>

#include "import/python/formula/formula.h"

// What programs call the libraries. Any other global name is the program's own, and its value is not in the file.
static const char modules[] =
    "tf tensorflow ktf K k KB kb backend keras tf_keras ops activations layers applications imagenet_utils np numpy "
    "math functools";

// ---- Names

static const LibraryRow *row_named(Python *python, const char *name) {
  const LibraryRow *row;
  return library_find(python, name, &row) == KILN_OK ? row : NULL;
}

bool py_is_known_function(Python *python, const PyValue *path) {
  return path && path->kind == PY_PATH && row_named(python, path->string);
}

bool py_is_library_module(const char *name) {
  char package[16];
  snprintf(package, sizeof package, "%.*s", (int)strcspn(name, "."), name);
  return py_word_position("tensorflow keras tf_keras numpy math functools", ' ', package) >= 0;
}

bool py_is_global(Python *python, const char *name) {
  return py_word_position(modules, ' ', name) >= 0 || (*name != '_' && !strchr(name, '.') && row_named(python, name));
}

PyValue *py_global(Python *python, const char *name) {
  if (py_is_global(python, name)) return py_path(python, name);
  return fail_null(KILN_ERROR_UNSUPPORTED, "it uses the global name %s, whose value the file does not hold", name);
}

// ---- Calls

static PyValue *run_native(Python *python, const PyFunction *function, PyValue **arguments) {
  return ((const LibraryRow *)function->body)->native(python, arguments);
}

// An evaluation parses each row once.
static PyValue *function_of(Python *python, const LibraryRow *row, const char *parameters) {
  PyValue *value = table_find(&python->functions, &row, sizeof(LibraryRow *));
  if (value) return value;
  value = formula_evaluate_in_library(python, formula_parse_function(python, parameters, row->formula));
  if (!value) return NULL;
  value->function->in_library = true;
  if (row->native) {
    value->function->run = run_native;
    value->function->body = row;
  }
  return table_store(&python->functions, &row, sizeof(LibraryRow *), value) ? NULL : value;
}

PyValue *library_function(Python *python, const char *name) {
  const LibraryRow *row;
  if (library_find(python, name, &row)) return NULL;
  if (row && row->parameters) return function_of(python, row, row->parameters);
  if (strstr(name, "random") || strstr(name, "dropout") || strstr(name, "truncated_normal"))
    return fail_null(KILN_ERROR_UNSUPPORTED, "%s gives random results, even in inference", name);
  return fail_null(KILN_ERROR_UNSUPPORTED, "the function %s is not supported", name);
}

kiln_status py_check_function(Python *python, const PyValue *path) {
  return library_function(python, path->string) ? KILN_OK : error_status();
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

PyValue *py_call_library(Python *python, const PyValue *path, PyValue *positional, PyValue *keywords) {
  PyValue *function = library_function(python, path->string);
  if (!function) return NULL;
  if (path->count) positional = py_extend(python, py_container(python, PY_TUPLE, path->items, 1), positional);

  const bool was_in_library = python->in_library, was_in_numpy = python->in_numpy, promoted = python->promotes;
  python->in_library = true;
  python->in_numpy |=
      starts_with(path->string, "np.") || starts_with(path->string, "numpy.") || starts_with(path->string, "math.");
  python->promotes |= !was_in_library && strstr(path->string, "ops.");
  PyValue *result = py_call(python, function, positional, keywords);
  python->promotes = promoted;
  python->in_library = was_in_library;
  python->in_numpy = was_in_numpy;
  // Only the function that the model called is worth naming.
  if (!result && !was_in_library) error_prefix("%s", path->string);
  return result;
}

// A constant or a property is evaluated at once. `object` is NULL but for a method or a property.
static PyValue *value_of(Python *python, const char *name, const LibraryRow *row, PyValue *object) {
  if (row && !row->parameters)
    return py_call(python, function_of(python, row, "x=None"), py_container(python, PY_TUPLE, &object, object != NULL),
                   py_new(python, PY_NONE));
  PyValue *path = py_string(python, name);
  if (path) path->kind = PY_PATH;
  return object ? py_append(python, path, object) : path;
}

PyValue *py_path(Python *python, const char *name) {
  const LibraryRow *row;
  return !name || library_find(python, name, &row) ? NULL : value_of(python, name, row, NULL);
}

PyValue *py_attribute(Python *python, PyValue *object, const char *name) {
  if (!object) return NULL;
  if (object->kind == PY_PATH) return py_path(python, arena_printf(&python->arena, "%s.%s", object->string, name));
  const int field = object->kind == PY_RECORD ? py_word_position(object->string, ' ', name) : -1;
  if (field >= 0 && (size_t)field < object->count) return object->items[field];

  // What NumPy and TensorFlow make of plain numbers may stay plain here, so numbers have the methods of tensors.
  const char *kind = py_is_sequence(object) ? "list" : py_is_number(object) ? "tensor" : py_kind_name(object);
  const char *method = arena_printf(&python->arena, "%s.%s", kind, name);
  const LibraryRow *row;
  if (!method || library_find(python, method, &row)) return NULL;
  if (row) return value_of(python, method, row, object);
  return fail_null(KILN_ERROR_UNSUPPORTED, "the attribute %s of a %s is not supported", name, py_kind_name(object));
}
