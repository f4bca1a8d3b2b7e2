// Python as far as models use it: values, functions given as bytecode or as formulas, and the libraries' functions.
// Nothing is executed. What is known is computed on the spot, and what depends on a tensor adds nodes to a graph.
//
// A function that returns a value reports failure as NULL, and returns NULL at once when given a NULL value.
#ifndef KILN_IMPORT_PYTHON_PYTHON_H
#define KILN_IMPORT_PYTHON_PYTHON_H

#include "base/hash.h"
#include "ops/ops.h"

typedef enum PyKind {
  PY_NONE,
  PY_ELLIPSIS,
  PY_BOOL,
  PY_INT,
  PY_FLOAT,
  PY_STRING,  // also a dtype, by its name
  PY_TUPLE,
  PY_LIST,
  PY_SET,
  PY_DICT,      // the items are keys and values in turn
  PY_SLICE,     // the items are start, stop and step
  PY_RECORD,    // a named tuple; `string` has the fields' names
  PY_ITERATOR,  // over the first item, from position `integer`
  PY_CELL,      // a variable that functions share; it has an item once it is set
  PY_TENSOR,    // also a NumPy array, and a number that depends on the batch or on a free size
  PY_PATH,      // a module, or a function of one, by its dotted name; a method has its object as an item
  PY_CODE,
  PY_FUNCTION
} PyKind;

typedef struct PyValue {
  PyKind kind;
  union {
    int64_t integer;  // of a bool too
    double real;
    const char *string;
    Node *tensor;
    const struct PyCode *code;
    struct PyFunction *function;
  };
  struct PyValue **items;
  size_t count, capacity;
  const void *origin;  // the caller's mark on a tensor, by which it knows one that a function hands back as it is
  // Set when a tensor stands for one of Python's numbers: that number, with all the digits that Python gives it.
  Node *free_number;
} PyValue;

// The same spelling means different things in different releases, so the model's age matters.
typedef enum PyEra {
  PY_ERA_KERAS_3,
  PY_ERA_TENSORFLOW_2,
  PY_ERA_TENSORFLOW_1,
  PY_ERA_TENSORFLOW_1_OR_2  // read as 2, with a warning where that matters
} PyEra;

// One evaluation, which owns its values. Set the fields before the arena, zero the rest, and end with python_free.
typedef struct Python {
  Graph *graph;
  const kiln_callbacks *callbacks;
  PyEra era;
  bool old_upsampling;  // K.resize_images knows no half-pixel centres
  bool keras_3_16;      // keras.ops divides and promotes as it does from that release on
  // Tells Keras's global image_data_format, and is asked only where that matters. NULL stands for channels last.
  kiln_status (*is_channels_first)(void *owner, bool *is_first);
  void *owner;

  Arena arena;
  Table functions;  // the library's that have been parsed, by their row
  int64_t steps;
  int depth;
  Node *body;               // of the innermost loop or branch that is being built, or NULL
  LIST(PyValue *) tensors;  // all that a function there could read
  bool in_python_2, in_library;
  bool in_numpy;  // plain numbers keep their 64 bits, where TensorFlow would make them tensors
  bool promotes;  // within keras.ops, where an array of 64 bits widens the tensor beside it
} Python;

void python_free(Python *python);
// Every instruction and every stored item costs a step, so that one limit bounds both time and memory.
kiln_status py_spend(Python *python, int64_t steps);

// ---- Making values (values.c)

PyValue *py_new(Python *python, PyKind kind);  // None, an ellipsis or an empty container
PyValue *py_bool(Python *python, bool value);
PyValue *py_int(Python *python, int64_t value);
PyValue *py_float(Python *python, double value);
PyValue *py_string(Python *python, const char *text);
PyValue *py_tensor(Python *python, Node *node);
PyValue *py_container(Python *python, PyKind kind, PyValue *const *items, size_t count);
#define PY_ITEMS(...) (PyValue *[]){__VA_ARGS__}, sizeof((PyValue *[]){__VA_ARGS__}) / sizeof(PyValue *)
// These return the container.
PyValue *py_append(Python *python, PyValue *container, PyValue *item);
PyValue *py_store(Python *python, PyValue *dict, PyValue *key, PyValue *value);

static inline bool py_is_sequence(const PyValue *value) {
  return value->kind == PY_TUPLE || value->kind == PY_LIST || value->kind == PY_RECORD;
}
// From a tensor, a number, or nested sequences of them (conversions.c).
Node *py_to_node(Python *python, const PyValue *value);

// ---- Functions

// A name of the libraries, as a model would spell it: "tf.math.reduce_mean", "keras.ops.sum" or "K.epsilon".
PyValue *py_path(Python *python, const char *name);
bool py_is_known_function(Python *python, const PyValue *path);
kiln_status py_check_function(Python *python, const PyValue *path);  // the same, with the reason
// Whether a module, by its full name, is part of TensorFlow, Keras, NumPy or the standard library that Kiln knows.
bool py_is_library_module(const char *name);

// A function from its marshalled code object, as CPython 2.7 or 3.5 to 3.14 wrote it. `defaults` and `closure` are
// sequences or None.
PyValue *py_function_from_bytecode(Python *python, Span marshalled, PyValue *defaults, PyValue *closure);
const char *py_function_name(const PyValue *function);
bool py_function_takes(const PyValue *function, const char *parameter);

// `positional` is a sequence, and `keywords` a dict or None. The positional arguments go to the parameters that no
// keyword names. For a valid call that is what Python does, and it also joins the two halves of a Keras 3 operation.
PyValue *py_call(Python *python, PyValue *callee, PyValue *positional, PyValue *keywords);

// Evaluates a Python expression, after any assignments that end in ';'. The keys of the dict `variables` are names.
PyValue *py_evaluate(Python *python, const char *formula, PyValue *variables);

PyValue *py_attribute(Python *python, PyValue *object, const char *name);
PyValue *py_subscript(Python *python, PyValue *object, PyValue *key);

#endif
