// Turns a layer's JSON into Python's values. The depth of its recursion is that of the JSON text.
#include "import/keras/python_values.h"

#include <stdio.h>
#include <string.h>

#include "formats/base64.h"

static PyEra era_of(const Dialect *dialect) {
  if (dialect->major >= 3) return PY_ERA_KERAS_3;
  if (dialect->standalone)
    return dialect->major == 2 && dialect->minor == 3 ? PY_ERA_TENSORFLOW_1_OR_2 : PY_ERA_TENSORFLOW_1;
  return dialect->minor <= 2 && dialect->tensorflow_1 ? PY_ERA_TENSORFLOW_1 : PY_ERA_TENSORFLOW_2;
}

Python keras_python(const KerasLayer *layer, Graph *graph, const kiln_callbacks *callbacks) {
  const Dialect *dialect = layer->dialect;
  const PyEra era = era_of(dialect);
  return (Python){graph, callbacks, era, dialect->standalone || (era == PY_ERA_TENSORFLOW_1 && dialect->lacks_ragged),
                  dialect_is_at_least(dialect, 3, 16)};
}

// ---- Functions

// Old Keras decodes the bytes as raw_unicode_escape: each is a code point, but the six of "\u1234" are one.
static void write_raw_bytes(Writer *bytes, Span text) {
  for (size_t i = 0; i < text.size;) {
    const uint8_t lead = text.data[i++];
    const int more = (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
    unsigned point = more ? lead & 0x3fu >> more : lead;
    for (int k = 0; k < more && i < text.size; k++) point = point << 6 | (text.data[i++] & 0x3f);
    if (point < 0x100) {
      write_bytes(bytes, &(uint8_t){(uint8_t)point}, 1);
    } else {
      write_format(bytes, point < 0x10000 ? "\\u%04x" : "\\U%08x", point);
    }
  }
}

static PyValue *function_from_code(Python *python, const Json *code, const Json *defaults, const Json *closure) {
  const Span text = json_span(code);
  Writer bytes = {0};
  // A code object always holds zero bytes, and base64 never does.
  if (text.size && (memchr(text.data, 0, text.size) || !base64_decode(json_text(code), &bytes))) {
    bytes.size = 0;
    write_raw_bytes(&bytes, text);
  }
  PyValue *function = writer_status(&bytes)
                          ? NULL
                          : py_function_from_bytecode(python, writer_span(&bytes), keras_python_value(python, defaults),
                                                      keras_python_value(python, closure));
  writer_free(&bytes);
  return function;
}

// NULL, with no error, unless Kiln knows the function. Somebody's own module may be called "ops" or "layers" too.
static PyValue *library_function_named(Python *python, const char *module, const char *name) {
  if (!module || !name || !py_is_library_module(module)) return NULL;
  PyValue *path = py_path(python, arena_printf(&python->arena, "%s.%s", module, name));
  return py_is_known_function(python, path) ? path : NULL;
}

static PyValue *function_named(Python *python, const char *module, const char *name) {
  PyValue *path = library_function_named(python, module, name);
  if (path) return path;
  if (module && py_is_library_module(module))
    return fail_null(KILN_ERROR_UNSUPPORTED, "the function %s.%s is not supported", module, name ? name : "");
  return fail_null(KILN_ERROR_UNSUPPORTED, "it calls the function %s, of which the file holds only the name",
                   name ? name : "");
}

// Keras 2 stores the bytecode even of a library's function, or that of a wrapper whose closure has the name.
static PyValue *dumped_function(Python *python, const Json *dump, const char *module) {
  const Json *closure = keras_unwrap(json_at(dump, 2));
  for (size_t i = 0; i < json_count(closure); i++) {
    PyValue *wrapped = library_function_named(python, module, json_text(json_at(closure, i)));
    if (wrapped) return wrapped;
  }
  PyValue *function = function_from_code(python, json_text(dump) ? dump : json_at(dump, 0), json_at(dump, 1), closure);
  if (function && module && py_is_library_module(module) && strcmp(py_function_name(function), "error_handler") == 0)
    return fail_null(KILN_ERROR_UNSUPPORTED, "it is a function of %s, but the file does not say which", module);
  PyValue *known = function ? library_function_named(python, module, py_function_name(function)) : NULL;
  return known ? known : function;
}

PyValue *keras_python_function(Python *python, const Json *config, const char *key) {
  const Json *saved = keras_unwrap(json_get(config, key));
  if (json_has(saved, "class_name")) return keras_python_value(python, saved);
  char type_key[32], module_key[32];
  snprintf(type_key, sizeof type_key, "%s_type", key);
  snprintf(module_key, sizeof module_key, "%s_module", key);
  const char *module = json_text(json_get(config, strcmp(key, "function") == 0 ? "module" : module_key));
  if (json_is(json_get(config, type_key), "function")) return function_named(python, module, json_text(saved));
  return dumped_function(python, saved, module);
}

// ---- Values

// Keras 2 stores a slice as a plain dict. The dict's keys and values alternate.
static PyValue *dict_or_slice(Python *python, PyValue *dict) {
  static const char *const keys[] = {"start", "stop", "step"};
  PyValue *bounds[COUNT_OF(keys)] = {NULL};
  for (size_t i = 0; dict && dict->count == 2 * COUNT_OF(keys) && i < dict->count; i += 2)
    for (size_t k = 0; k < COUNT_OF(keys); k++)
      if (strcmp(dict->items[i]->string, keys[k]) == 0) bounds[k] = dict->items[i + 1];
  return bounds[0] && bounds[1] && bounds[2] ? py_container(python, PY_SLICE, bounds, COUNT_OF(keys)) : dict;
}

static PyValue *list_value(Python *python, const Json *array, PyKind kind) {
  PyValue *list = py_new(python, kind);
  for (size_t i = 0; list && i < json_count(array); i++)
    list = py_append(python, list, keras_python_value(python, json_at(array, i)));
  return list;
}

static PyValue *dict_value(Python *python, const Json *object) {
  PyValue *dict = py_new(python, PY_DICT);
  for (JsonMember member = json_first(object); dict && member.key; member = json_next(member))
    dict = py_store(python, dict, py_string(python, member.key), keras_python_value(python, member.value));
  return dict_or_slice(python, dict);
}

// The oldest files give no type, and the first number then tells it.
static PyValue *array_value(Python *python, const Json *array) {
  const Json *declared = json_get(json_get(array, "config"), "dtype"), *first = keras_unwrap(array);
  while (json_count(first)) first = json_at(first, 0);
  kiln_type type = json_kind(first) == JSON_BOOL      ? KILN_BOOL
                   : json_kind(first) == JSON_INTEGER ? KILN_INT32
                                                      : KILN_FLOAT32;
  if (declared && !keras_type(declared, &type))
    return fail_null(KILN_ERROR_UNSUPPORTED, "the dtype %.40s is not supported", json_describe(declared));
  return py_tensor(python, keras_constant(python->graph, array, type));
}

static PyValue *object_value(Python *python, const Json *object) {
  const Json *config = json_get(object, "config");
  const char *class_name = json_text(json_get(object, "class_name"));
  if (json_is(json_get(object, "type"), "ndarray")) return array_value(python, object);
  if (!class_name) return dict_value(python, object);
  if (words_contain("__numpy__ __tensor__", class_name)) return array_value(python, object);
  if (words_contain("__tuple__ TensorShape", class_name)) return list_value(python, keras_unwrap(object), PY_TUPLE);
  if (words_contain("__slice__", class_name)) return dict_value(python, config);
  if (words_contain("__ellipsis__", class_name)) return py_new(python, PY_ELLIPSIS);
  if (words_contain("__lambda__", class_name)) {
    const Json *dump = keras_unwrap(json_get(config, "value"));
    if (dump) return dumped_function(python, dump, NULL);
    return function_from_code(python, json_get(config, "code"), json_get(config, "defaults"),
                              json_get(config, "closure"));
  }
  if (words_contain("function", class_name))
    return function_named(python, json_text(json_get(object, "module")), json_text(config));
  return dict_value(python, object);
}

PyValue *keras_python_value(Python *python, const Json *json) {
  bool flag;
  int64_t integer;
  double real;
  if (json_to_bool(json, &flag)) return py_bool(python, flag);
  if (json_kind(json) == JSON_INTEGER && json_to_integer(json, &integer)) return py_int(python, integer);
  if (json_to_real(json, &real)) return py_float(python, real);
  if (json_text(json)) return py_string(python, json_text(json));
  if (json_kind(json) == JSON_ARRAY) return list_value(python, json, PY_LIST);
  return json ? object_value(python, json) : py_new(python, PY_NONE);
}

PyValue *keras_python_argument(Python *python, const LayerCall *call, const Argument *argument) {
  if (argument->kind == ARGUMENT_VALUE) return keras_python_value(python, argument->json);
  if (argument->kind == ARGUMENT_TENSOR) {
    PyValue *tensor = py_tensor(python, call->tensors[argument->first_tensor].node);
    if (tensor) tensor->origin = &call->tensors[argument->first_tensor];
    return tensor;
  }
  PyValue *container = py_new(python, argument->kind == ARGUMENT_LIST ? PY_LIST : PY_DICT);
  for (const Argument *item = argument->items; container && item < argument->items + argument->count; item++) {
    PyValue *value = keras_python_argument(python, call, item);
    container = argument->kind == ARGUMENT_LIST ? py_append(python, container, value)
                                                : py_store(python, container, py_string(python, item->key), value);
  }
  return argument->kind == ARGUMENT_LIST ? container : dict_or_slice(python, container);
}
