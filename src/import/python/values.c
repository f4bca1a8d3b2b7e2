// Makes and compares values, and keeps the evaluation within its limits.
#include "import/python/values.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

void python_free(Python *python) {
  table_free(&python->functions);
  free(python->tensors.items);
  arena_free(&python->arena);
}

kiln_status py_spend(Python *python, int64_t steps) {
  if (steps < 0 || steps > LIMIT_PYTHON_STEPS - python->steps)
    return fail(KILN_ERROR_LIMIT, "it takes more than the limit of %d steps to evaluate", LIMIT_PYTHON_STEPS);
  python->steps += steps;
  return KILN_OK;
}

kiln_status py_spend_on_text(Python *python, const char *text) {
  return py_spend(python, (int64_t)strlen(text) / PY_BYTES_PER_STEP);
}

kiln_status py_enter(Python *python) {
  if (python->depth >= LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "it nests deeper than the limit of %d levels", LIMIT_NESTING);
  TRY(py_spend(python, 1));
  python->depth++;
  return KILN_OK;
}

static PyValue *make(Python *python, PyValue content) {
  PyValue *value = ARENA_NEW(&python->arena, PyValue, 1);
  if (value) *value = content;
  return value;
}

PyValue *py_new(Python *python, PyKind kind) { return make(python, (PyValue){kind}); }
PyValue *py_bool(Python *python, bool value) { return make(python, (PyValue){PY_BOOL, .integer = value}); }
PyValue *py_int(Python *python, int64_t value) { return make(python, (PyValue){PY_INT, .integer = value}); }
PyValue *py_float(Python *python, double value) { return make(python, (PyValue){PY_FLOAT, .real = value}); }

PyValue *py_string(Python *python, const char *text) {
  if (!text || py_spend_on_text(python, text)) return NULL;
  const char *copy = arena_string(&python->arena, text);
  return copy ? make(python, (PyValue){PY_STRING, .string = copy}) : NULL;
}

PyValue *py_tensor(Python *python, Node *node) {
  PyValue *value = node ? make(python, (PyValue){PY_TENSOR, .tensor = node}) : NULL;
  return value && LIST_PUSH(&python->tensors, value) == KILN_OK ? value : NULL;
}

PyValue *py_append(Python *python, PyValue *container, PyValue *item) {
  if (!container || !item || py_spend(python, 1)) return NULL;
  if (container->count == container->capacity) {
    const size_t capacity = container->capacity ? 2 * container->capacity : 4;
    PyValue **items = ARENA_NEW(&python->arena, PyValue *, capacity);
    if (!items) return NULL;
    for (size_t i = 0; i < container->count; i++) items[i] = container->items[i];
    container->items = items;
    container->capacity = capacity;
  }
  container->items[container->count++] = item;
  return container;
}

PyValue *py_container(Python *python, PyKind kind, PyValue *const *items, size_t count) {
  PyValue *container = py_new(python, kind);
  for (size_t i = 0; container && i < count; i++) container = py_append(python, container, items[i]);
  return container;
}

kiln_status py_find(Python *python, const PyValue *dict, const PyValue *key, PyValue ***place) {
  *place = NULL;
  for (size_t i = 0; i + 1 < dict->count && !*place; i += 2) {
    bool equal;
    TRY(py_equal(python, dict->items[i], key, &equal));
    if (equal) *place = &dict->items[i + 1];
  }
  return KILN_OK;
}

PyValue *py_store(Python *python, PyValue *dict, PyValue *key, PyValue *value) {
  PyValue **place;
  if (!dict || !key || !value || py_find(python, dict, key, &place)) return NULL;
  if (!place) return py_append(python, py_append(python, dict, key), value);
  *place = value;
  return dict;
}

PyValue *py_extend(Python *python, PyValue *container, PyValue *iterable) {
  if (!container || !iterable) return NULL;
  if (container->kind == PY_DICT) {
    if (iterable->kind != PY_DICT)
      return fail_null(KILN_ERROR_UNSUPPORTED, "expected a dict, not %s", py_kind_name(iterable));
    for (size_t i = 0; container && i + 1 < iterable->count; i += 2)
      container = py_store(python, container, iterable->items[i], iterable->items[i + 1]);
    return container;
  }
  const PyValue *items = py_to_tuple(python, iterable);
  if (!items) return NULL;
  for (size_t i = 0; container && i < items->count; i++) container = py_append(python, container, items->items[i]);
  return container;
}

static kiln_status items_equal(Python *python, const PyValue *a, const PyValue *b, bool *equal) {
  *equal = a->count == b->count;
  for (size_t i = 0; *equal && i < a->count; i++) TRY(py_equal(python, a->items[i], b->items[i], equal));
  return KILN_OK;
}

static bool is_numeric(const PyValue *value) { return py_is_number(value) || value->kind == PY_TENSOR; }
static bool is_plain(const PyValue *value) { return value->kind <= PY_LIST || value->kind == PY_RECORD; }

// A saved model turns tuples into lists, and a shape equals both, so the two are not told apart.
static kiln_status compare(Python *python, const PyValue *a, const PyValue *b, bool *equal) {
  if (py_is_sequence(a) && py_is_sequence(b)) return items_equal(python, a, b, equal);
  if (a->kind == PY_STRING && b->kind == PY_STRING) {
    TRY(py_spend_on_text(python, a->string));
    *equal = strcmp(a->string, b->string) == 0;
  } else if (py_is_integer(a) && py_is_integer(b)) {
    *equal = a->integer == b->integer;
  } else if (py_have_free_number((PyValue *[]){(PyValue *)a, (PyValue *)b}, 2)) {
    const PyValue *same = py_map_free_numbers(python, (Map){MAP_EQUAL}, (PyValue *[]){(PyValue *)a, (PyValue *)b});
    return same ? py_to_truth(python, same, equal) : error_status();
  } else if (is_numeric(a) && is_numeric(b)) {
    double x, y;
    TRY(py_to_real(a, &x));
    TRY(py_to_real(b, &y));
    *equal = x == y;
  } else if ((is_plain(a) && is_plain(b)) || a->kind == PY_NONE || b->kind == PY_NONE) {
    *equal = a->kind == b->kind;
  } else {
    return fail(KILN_ERROR_UNSUPPORTED, "cannot compare %s with %s", py_kind_name(a), py_kind_name(b));
  }
  return KILN_OK;
}

kiln_status py_equal(Python *python, const PyValue *a, const PyValue *b, bool *equal) {
  TRY(py_enter(python));
  const kiln_status status = compare(python, a, b, equal);
  py_leave(python);
  return status;
}

const char *py_kind_name(const PyValue *value) {
  static const char *const names[] = {
      [PY_NONE] = "None",        [PY_ELLIPSIS] = "ellipsis", [PY_BOOL] = "bool",         [PY_INT] = "int",
      [PY_FLOAT] = "float",      [PY_STRING] = "str",        [PY_TUPLE] = "tuple",       [PY_LIST] = "list",
      [PY_SET] = "set",          [PY_DICT] = "dict",         [PY_SLICE] = "slice",       [PY_RECORD] = "tuple",
      [PY_CELL] = "cell",        [PY_TENSOR] = "tensor",     [PY_ITERATOR] = "iterator", [PY_CODE] = "code",
      [PY_FUNCTION] = "function"};
  return value->kind == PY_PATH ? value->string : names[value->kind];
}

int py_word_position(const char *list, char separator, const char *word) {
  const size_t length = strlen(word);
  for (int position = 0; list; position++) {
    const char *end = strchr(list, separator);
    if ((end ? (size_t)(end - list) : strlen(list)) == length && memcmp(list, word, length) == 0) return position;
    list = end ? end + 1 : NULL;
  }
  return -1;
}
