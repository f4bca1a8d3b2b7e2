// What the evaluator's parts share: its limits, and looking at, converting and combining values.
#ifndef KILN_IMPORT_PYTHON_VALUES_H
#define KILN_IMPORT_PYTHON_VALUES_H

#include "import/python/python.h"

// ---- values.c

// For going through a string once.
enum { PY_BYTES_PER_STEP = 16 };
kiln_status py_spend_on_text(Python *python, const char *text);
// Around anything that recurses.
kiln_status py_enter(Python *python);
static inline void py_leave(Python *python) { python->depth--; }

static inline bool py_is_integer(const PyValue *value) { return value->kind == PY_INT || value->kind == PY_BOOL; }
static inline bool py_is_number(const PyValue *value) { return py_is_integer(value) || value->kind == PY_FLOAT; }
static inline double py_number(const PyValue *number) {
  return number->kind == PY_FLOAT ? number->real : (double)number->integer;
}
const char *py_kind_name(const PyValue *value);

// Appends the items of anything iterable, or stores those of a dict in a dict. Returns the container.
PyValue *py_extend(Python *python, PyValue *container, PyValue *iterable);
kiln_status py_equal(Python *python, const PyValue *a, const PyValue *b, bool *equal);
// `*place` becomes the dict's slot for the key's value, or NULL.
kiln_status py_find(Python *python, const PyValue *dict, const PyValue *key, PyValue ***place);
// Whether `word` is one of the words of `list`, which `separator` divides, and which one; else -1.
int py_word_position(const char *list, char separator, const char *word);

// ---- conversions.c. A tensor converts to a number only if its value is known.

kiln_status py_to_integer(const PyValue *value, int64_t *integer);
kiln_status py_to_real(const PyValue *value, double *real);
kiln_status py_to_size(Python *python, const PyValue *value, Dim *size);
kiln_status py_to_truth(Python *python, const PyValue *value, bool *truth);
kiln_status py_to_type(const PyValue *value, kiln_type *type);
// op_map, except that literals are NumPy's arrays, which compute in 64 bits and give a literal again.
Node *py_map_nodes(Python *python, MapFunction function, Node *const *operands);
// TensorFlow converts a NumPy array, which has 64 bits by default, to the type of the tensor beside it. This does so
// among the operands, and leaves NULL where it fails.
void py_match_arrays(Python *python, Node **operands, size_t count);
// The items of anything iterable, in a new tuple. A tensor's are along its first axis.
PyValue *py_to_tuple(Python *python, PyValue *iterable);

// ---- free_sizes.c

PyValue *py_size(Python *python, Dim size);  // an int, or a free number
PyValue *py_cast_free_number(Python *python, const PyValue *number, kiln_type type);
// Whether all are numbers, and at least one of them is free. Python's arithmetic on such is py_map_free_numbers.
bool py_have_free_number(PyValue *const *values, size_t count);
PyValue *py_map_free_numbers(Python *python, Map map, PyValue *const *numbers);
// py_to_node, except that a free number takes the type of the tensor beside it, as a plain one does.
Node *py_operand_beside(Python *python, const PyValue *value, const PyValue *other);

// ---- operators.c

// The numbers up to PY_SUBSCRIPT are those of CPython's BINARY_OP, and the comparisons are in COMPARE_OP's order.
typedef enum PyOperator {
  PY_ADD,
  PY_AND,
  PY_FLOOR_DIVIDE,
  PY_SHIFT_LEFT,
  PY_MATMUL,
  PY_MULTIPLY,
  PY_MODULO,
  PY_OR,
  PY_POWER,
  PY_SHIFT_RIGHT,
  PY_SUBTRACT,
  PY_DIVIDE,
  PY_XOR,
  PY_IN_PLACE,  // added to one of the above
  PY_SUBSCRIPT = 2 * PY_IN_PLACE,
  PY_CLASSIC_DIVIDE,  // Python 2's, which rounds integers down
  PY_LESS,
  PY_LESS_EQUAL,
  PY_EQUAL,
  PY_NOT_EQUAL,
  PY_GREATER,
  PY_GREATER_EQUAL,
  PY_IN,
  PY_NOT_IN,
  PY_IS,
  PY_IS_NOT,
  PY_OPERATOR_COUNT
} PyOperator;
typedef enum PyUnary { PY_NEGATIVE, PY_POSITIVE, PY_INVERT, PY_NOT } PyUnary;

PyValue *py_operate(Python *python, PyOperator operation, PyValue *a, PyValue *b);
PyValue *py_unary(Python *python, PyUnary operation, PyValue *a);

// ---- subscripts.c

kiln_status py_assign_item(Python *python, PyValue *object, PyValue *key, PyValue *value);

#endif
