// Functions. Their parameters are bound in one way, whether the body is bytecode, a formula or C.
#ifndef KILN_IMPORT_PYTHON_FUNCTION_H
#define KILN_IMPORT_PYTHON_FUNCTION_H

#include "import/python/values.h"

enum { MAX_NAME_BYTES = 160 };  // of a variable, or of a function with its modules

typedef enum PyParameterKind { PY_PLAIN, PY_KEYWORD_ONLY, PY_MORE_POSITIONAL, PY_MORE_KEYWORDS } PyParameterKind;

typedef struct PyParameter {
  const char *names;  // its own, and then any others that it goes by, each after a '|'
  PyParameterKind kind;
  PyValue *fallback;                                    // the default, or NULL
  PyValue *(*convert)(Python *python, PyValue *value);  // may be NULL; a None that is the default passes it by
  bool only_fallback;                                   // no other value is supported
} PyParameter;

typedef struct PyFunction {
  const char *name;
  PyParameter *parameters;
  size_t parameter_count;
  bool in_library;
  // Takes one argument for each parameter.
  PyValue *(*run)(Python *python, const struct PyFunction *function, PyValue **arguments);
  const void *body, *closure;  // for `run`
} PyFunction;

PyValue *py_function(Python *python, PyFunction function);
// The conversion that a parameter's annotation names: tensor, real, int, float, bool, str, tuple, or each and ints,
// which take one value as a tuple of one; or data_format, for which None is "global", Keras's own setting.
kiln_status py_annotate(PyParameter *parameter, const char *annotation);

#endif
