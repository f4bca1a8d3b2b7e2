// The library: the functions of Python, TensorFlow, Keras and NumPy that Kiln knows, as tables.
#ifndef KILN_IMPORT_PYTHON_LIBRARY_LIBRARY_H
#define KILN_IMPORT_PYTHON_LIBRARY_LIBRARY_H

#include "import/python/function.h"

// One function, under all the names that share its parameters and meaning.
//
// - `names` has spaces between them, and "{tf,K}.abs" stands for two. A name that begins with '_' is private to the
//   library. One that begins with a kind of value, as "tensor.reshape" does, is a method; a tuple's are under "list".
// - `parameters` are the real function's, in the notation of formula_parse_function. Trailing ones may be left out, and
//   `name` is accepted by keyword everywhere. NULL makes the row a constant, or a property of its object `x`.
// - The body is a formula, or else a C function, which gets one argument for each parameter.
typedef struct LibraryRow {
  const char *names, *parameters, *formula;
  PyValue *(*native)(Python *python, PyValue **arguments);
} LibraryRow;

// Defines a function of the library that calls op_NAME; `in` holds its arguments.
#define LIBRARY_OP(name, ...)                                        \
  static PyValue *name(Python *python, PyValue **in) {               \
    return py_tensor(python, op_##name(python->graph, __VA_ARGS__)); \
  }

// The parameter of Keras's functions, which unlike TensorFlow's follow a global setting by default.
#define KERAS_FORMAT "data_format: data_format='global'"

// Each table ends with a row that has no names.
extern const LibraryRow library_builtins[], library_elementwise[], library_activations[], library_creation[],
    library_movement[], library_reductions[], library_products[], library_windows[], library_images[],
    library_selection[], library_control_flow[];

// ---- library.c

// The names that a saved function may use without holding them: the builtins, and the libraries' customary names.
bool py_is_global(Python *python, const char *name);
PyValue *py_global(Python *python, const char *name);
PyValue *py_call_library(Python *python, const PyValue *path, PyValue *positional, PyValue *keywords);
PyValue *library_function(Python *python, const char *name);  // a PY_FUNCTION

// ---- names.c

typedef kiln_status LibraryVisitor(void *context, const char *name, const LibraryRow *row);
kiln_status library_visit(LibraryVisitor *visitor, void *context);  // once for each name
// `*row` becomes NULL for an unknown name.
kiln_status library_find(Python *python, const char *name, const LibraryRow **row);

// ---- arguments.c, for the functions written in C

// From a tuple of ints, which must have `count` items. One item stands for all.
kiln_status library_integers(const PyValue *ints, int64_t *values, int count);
// The same for sizes, which may be free but may not depend on the batch.
kiln_status library_sizes(Python *python, const PyValue *tuple, Size *sizes, int count);
kiln_status library_size(Python *python, const PyValue *value, Size *size);
kiln_status library_shape(Python *python, const PyValue *sizes, Shape *shape);  // from a tuple
kiln_status library_axes(const PyValue *x, const PyValue *axes,
                         uint32_t *set);  // of the tensor x, from a tuple of ints
Node **library_nodes(Python *python, const PyValue *tuple);
// The position of a string among `choices`, which have spaces between them. Case does not matter.
kiln_status library_choice(const PyValue *string, const char *choices, int *position);

#endif
