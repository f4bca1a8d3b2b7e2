// Arithmetic, comparisons and selection, element by element.
#include <math.h>
#include <string.h>

#include "backends/reference/reference.h"
#include "import/python/library/library.h"
#include "ops/checked.h"

// NumPy computes with 64 bits, and a size such as int(np.floor(0.29 * 100)) depends on it.
static PyValue *map_numbers(Python *python, Map map, const PyValue *operands) {
  double values[3] = {0};
  bool integers = function_takes_integers(map.function);
  for (size_t i = 0; i < operands->count; i++) {
    values[i] = py_number(operands->items[i]);
    integers = integers && py_is_integer(operands->items[i]);
  }
  const double result = reference_map(map, values[0], values[1], values[2]);
  if (function_info(map.function)->gives_bool) return py_bool(python, result != 0);
  return integers && fabs(result) < 0x1p53 ? py_int(python, (int64_t)result) : py_float(python, result);
}

static PyValue *map_elements(Python *python, PyValue **arguments) {
  const PyValue *operands = arguments[1];
  Map map = {MAP_COPY, (float)arguments[2]->real, (float)arguments[3]->real};
  while (map.function < MAP_FUNCTION_COUNT && strcmp(function_info(map.function)->name, arguments[0]->string) != 0)
    map.function++;
  if (map.function == MAP_FUNCTION_COUNT || operands->count != (size_t)function_info(map.function)->operands)
    return fail_null(KILN_ERROR_INTERNAL, "no function %s has %zu operands", arguments[0]->string, operands->count);

  bool numbers = python->in_numpy;
  for (size_t i = 0; i < operands->count; i++) numbers = numbers && py_is_number(operands->items[i]);
  if (numbers) return map_numbers(python, map, operands);
  if (python->in_numpy && py_have_free_number(operands->items, operands->count))
    return py_map_free_numbers(python, map, operands->items);
  Node **nodes = library_nodes(python, operands);
  if (!nodes) return NULL;
  if (operands->count == 2) nodes[1] = op_checked_divisor(python->graph, map.function, nodes[0], nodes[1], NULL);
  if (python->in_numpy && nodes[0] && nodes[0]->literal && map.function != MAP_CLAMP)
    return py_tensor(python, py_map_nodes(python, map.function, nodes));
  if (operands->count == 1)
    return py_tensor(python,
                     op_activate_with(python->graph, map.function, arguments[2]->real, arguments[3]->real, nodes[0]));
  return py_tensor(python, op_map(python->graph, map, nodes));
}

// A list becomes a tensor, so that `+` adds to it and does not join it.
static PyValue *operand(Python *python, PyValue **arguments) {
  return py_is_number(arguments[0]) || arguments[0]->free_number ? arguments[0]
                                                                 : py_tensor(python, py_to_node(python, arguments[0]));
}

#define PAIR "x|x1|a|self, y|x2|b|other"
#define OPERATOR(symbol) "_operand(x) " symbol " _operand(y)"

static PyValue *checked(Python *python, PyValue **arguments) {
  static const Checked kinds[] = {CHECKED_ASSERTION, CHECKED_PADDING};
  int kind;
  if (library_choice(arguments[1], "assertion padding", &kind)) return NULL;
  Node *x = arguments[0]->tensor;
  for (size_t i = 0; x && i < arguments[2]->count; i++)
    x = op_checked(python->graph, x, py_to_node(python, arguments[2]->items[i]), kinds[kind], NULL);
  return py_tensor(python, x);
}

static PyValue *checked_finite(Python *python, PyValue **arguments) {
  Node *x = arguments[0]->tensor;
  return py_tensor(python, op_checked(python->graph, x, op_is_all_finite(python->graph, x), CHECKED_FINITE, NULL));
}

// clang-format off
const LibraryRow library_elementwise[] = {
    {"_map", "function: str, *operands, a: float=0, b: float=0", .native = map_elements},
    {"_operand", "x", .native = operand},
    {"_real", "x: real", "x"},
    {"_strong", "x: tensor", "tf.cast(x, x.dtype) if x.dtype == 'int32' else x"},  // as Keras makes a tensor of an int
    {"_bool", "x", "tf.cast(x, 'bool')"},
    {"_is_real", "x: tensor", "x.dtype in ('float32', 'float64')"},
    {"_are_numbers", "*values", "all(_kind(value) in ('int', 'float') for value in values)"},
    {"{np,math}.pi", NULL, "3.141592653589793"},
    {"{np,math}.e", NULL, "2.718281828459045"},
    {"{np,math}.inf", NULL, "float('inf')"},
    {"{np,math}.nan", NULL, "float('nan')"},
    {"K.epsilon", "", "1e-7"},

    {"{tf,K,ops,np}.abs {ops,np}.absolute {np,math}.fabs", "x", "_map('abs', x)"},
    {"{tf,ops,np}.negative", "x", "-_operand(x)"},
    {"{tf,K,ops,np}.sign", "x", "_map('sign', x)"},
    {"{tf,ops,np,math}.floor", "x", "_map('floor', x)"},
    {"{tf,ops,np,math}.ceil", "x", "_map('ceil', x)"},
    {"{ops,np,math}.trunc", "x", "_map('truncate', x)"},
    {"{tf,K}.round {tf,np}.rint", "x", "_map('round', x)"},
    {"{ops,np}.round", "x|a, decimals: int=0",
     "_map('round', x * 10.0 ** decimals) / 10.0 ** decimals if decimals else _map('round', x)"},
    {"{tf,K,ops,np}.square", "x", "x = _operand(x); x * x"},
    {"{tf,ops,np,math}.sqrt", "x", "_map('sqrt', x)"},
    {"K.sqrt", "x", "_map('sqrt', _map('clamp', x, b=np.inf))"},
    {"{tf,ops}.rsqrt", "x", "_map('rsqrt', x)"},
    {"ops.cbrt", "x", "ops.sign(x) * ops.abs(x) ** (1 / 3)"},
    {"{tf,ops,np}.reciprocal", "x", "1 / _operand(x)"},
    {"tf.reciprocal_no_nan", "x", "tf.divide_no_nan(1.0, x)"},
    {"{tf,K,ops,np,math}.exp", "x", "_map('exp', x)"},
    {"{ops,np}.exp2", "x", "2.0 ** _operand(x)"},
    {"{tf,ops,np,math}.expm1", "x", "_map('expm1', x)"},
    {"{tf,K,ops,np}.log", "x", "_map('log', x)"},
    {"math.log", "x, base=None", "np.log(x) if base is None else np.log(x) / np.log(base)"},
    {"{tf,ops,np,math}.log1p", "x", "_map('log1p', x)"},
    {"_logarithm", "x, base",  // exact at the base's powers
     "y = _map('log', x) / np.log(base); np.round(y) if _kind(y) == 'float' and base ** np.round(y) == x else y"},
    {"{ops,np,math}.log2", "x", "_logarithm(x, 2)"},
    {"{ops,np,math}.log10", "x", "_logarithm(x, 10)"},
    {"{tf,K,ops,np,math}.sin", "x", "_map('sin', x)"},
    {"{tf,K,ops,np,math}.cos", "x", "_map('cos', x)"},
    {"{tf,ops,np,math}.tan", "x", "_map('tan', x)"},
    {"{tf,math}.asin {ops,np}.arcsin", "x", "_map('asin', x)"},
    {"{tf,math}.acos {ops,np}.arccos", "x", "_map('acos', x)"},
    {"{tf,math}.atan {ops,np}.arctan", "x", "_map('atan', x)"},
    {"{tf,ops,np,math}.sinh", "x", "_map('sinh', x)"},
    {"{tf,ops,np,math}.cosh", "x", "_map('cosh', x)"},
    {"{tf,tf.nn,K,ops,np,math,activations}.tanh", "x", "_map('tanh', x)"},
    {"tf.asinh {ops,np}.arcsinh", "x", "_map('asinh', x)"},
    {"tf.acosh {ops,np}.arccosh", "x", "_map('acosh', x)"},
    {"tf.atanh {ops,np}.arctanh", "x", "_map('atanh', x)"},
    {"{tf,ops,math}.erf", "x", "_map('erf', x)"},
    {"{tf,ops,math}.erfc", "x", "_map('erfc', x)"},
    {"{ops,np}.deg2rad math.radians", "x", "_operand(x) * (np.pi / 180)"},
    {"{ops,np}.rad2deg math.degrees", "x", "_operand(x) * (180 / np.pi)"},
    {"tf.is_nan {ops,np}.isnan", "x", "_map('not_equal', x, x)"},
    {"tf.is_inf {ops,np}.isinf", "x", "_map('abs', x) == np.inf"},
    {"tf.is_finite {ops,np}.isfinite", "x", "_map('abs', x) < np.inf"},
    {"ops.nan_to_num", "x: tensor, nan=0.0, posinf=None, neginf=None",
     "most = 1.7976931348623157e308 if x.dtype == 'float64' else 3.4028234663852886e38;"
     "y = ops.where(x == np.inf, _or(posinf, most), x);"
     "ops.where(y != y, nan, ops.where(y == -np.inf, _or(neginf, -most), y)) if _is_real(x) else x"},

    {"{tf,ops,np,tf.__operators__}.add", PAIR, OPERATOR("+")},
    {"{tf,ops,np}.subtract", PAIR, OPERATOR("-")},
    {"{tf,ops,np}.multiply", PAIR, OPERATOR("*")},
    {"tf.scalar_mul", "scalar, x: tensor", "scalar * x"},
    {"{ops,np}.divide {ops,np}.true_divide tf.realdiv", PAIR, OPERATOR("/")},
    {"tf.{divide,truediv}", PAIR,
     "x, y = _operand(x), _operand(y);"
     "wide = not (_is_known(x) and _is_known(y)) and K.dtype(x + y) in ('int32', 'uint32');"
     "(tf.to_double(x) if wide else x) / y"},
    {"tf.div", "x: tensor, y: tensor", "x / y if _is_real(x) or _is_real(y) else x // y"},
    {"tf.{floordiv,floor_div}", PAIR, OPERATOR("//")},
    // TensorFlow rounds the quotient before it takes the floor, so that 1 // 0.1 is 10. NumPy's is 9.
    {"np.floor_divide", PAIR,
     "x, y = _operand(x), _operand(y);"
     "x // y if _are_numbers(x, y) or not (_is_real(x) or _is_real(y)) else _exact_floor(x, y, np.fmod(x, y))"},
    {"_exact_floor", "x, y, rest",
     "ops.where(ops.equal(y, 0), x / y, ops.round((x - rest) / y - ((rest != 0) & ((rest < 0) ^ ops.less(y, 0)))))"},
    {"ops.floor_divide", PAIR, "(np.floor_divide if _keras_3_16 else tf.floordiv)(x, y)"},
    {"{tf,np}.mod tf.floormod", PAIR, OPERATOR("%")},
    {"ops.mod", PAIR, "_strong(x) % _strong(y)"},
    {"{ops,np,math}.fmod tf.truncatemod", PAIR, "_map('remainder', x, y)"},
    {"{tf,ops}.divide_no_nan tf.div_no_nan", PAIR, "ops.where(ops.equal(y, 0), 0.0, _real(x) / y)"},
    {"tf.multiply_no_nan", PAIR, "ops.where(ops.equal(y, 0), 0.0, ops.multiply(x, y))"},
    {"tf.xlogy", PAIR, "tf.multiply_no_nan(tf.log(y), x)"},
    {"{tf,math}.pow {ops,np}.power", PAIR, OPERATOR("**")},
    {"K.pow", "x, a", "tf.pow(x, a)"},
    {"tf.squared_difference", PAIR, "tf.square(tf.subtract(x, y))"},
    {"{tf,math}.atan2 {ops,np}.arctan2", "y|x1, x|x2", "_map('atan2', y, x)"},
    {"{ops,np,math}.hypot", PAIR,  // scaled, so that no square overflows
     "x, y = np.abs(x), np.abs(y); top = np.maximum(x, y); scale = top + (top == 0);"
     "length = top * np.sqrt(np.square(x / scale) + np.square(y / scale));"
     "length if _are_numbers(x, y) else ops.where(ops.isinf(_real(x)) | ops.isinf(_real(y)), np.inf, length)"},
    {"ops.logaddexp", "x|x1: real, y|x2: real",
     "ops.maximum(x, y) + ops.log1p(ops.exp(ops.where(x == y, 0.0, -ops.abs(x - y))))"},
    {"{tf,K,ops,np}.minimum", PAIR, "_map('minimum', x, y)"},
    {"{tf,K,ops,np}.maximum", PAIR, "_map('maximum', x, y)"},
    // Where the bounds cross, TensorFlow gives the lower and NumPy the upper.
    {"ops.clip tf.clip_by_value", "x|t, low|clip_value_min|x_min, high|clip_value_max|x_max",
     "lowered = lambda: x if high is None else _map('minimum', x, high);"
     "_map('clamp', x, a=low, b=high) if _kind(x) == 'tensor' and _is_real(x) and _are_numbers(low, high)"
     " and low <= high else lowered() if low is None else _map('maximum', lowered(), low)"},
    {"{np,tensor}.clip", "x|a, low|a_min, high|a_max", "ops.clip(ops.clip(x, low, None), None, high)"},
    {"K.clip", "x, min_value, max_value",
     "ops.clip(x, min_value, max(min_value, max_value) if _are_numbers(min_value, max_value) else max_value)"},
    {"tf.{add_n,accumulate_n} layers.add", "inputs", "reduce(tf.add, inputs)"},
    {"layers.subtract", "inputs", "tf.subtract(*inputs)"},
    {"layers.multiply", "inputs", "reduce(tf.multiply, inputs)"},
    {"layers.average", "inputs", "tf.add_n(inputs) / len(inputs)"},
    {"layers.minimum", "inputs", "reduce(tf.minimum, inputs)"},
    {"layers.maximum", "inputs", "reduce(tf.maximum, inputs)"},

    {"{tf,K,ops,np}.equal tf.__operators__.eq", PAIR, OPERATOR("==")},
    {"{tf,K,ops,np}.not_equal tf.__operators__.ne", PAIR, OPERATOR("!=")},
    {"{tf,K,ops,np}.less", PAIR, OPERATOR("<")},
    {"{tf,K,ops,np}.less_equal", PAIR, OPERATOR("<=")},
    {"{tf,K,ops,np}.greater", PAIR, OPERATOR(">")},
    {"{tf,K,ops,np}.greater_equal", PAIR, OPERATOR(">=")},
    {"ops.isclose", PAIR ", rtol=1e-5, atol=1e-8, !equal_nan=False",
     "ops.equal(x, y) | (ops.abs(ops.subtract(x, y)) <= atol + rtol * ops.abs(y)) & ops.isfinite(y)"},
    {"{tf,ops,np}.logical_not", "x", "~_bool(x)"},
    {"{tf,ops,np}.logical_and", PAIR, "_bool(x) & _bool(y)"},
    {"{tf,ops,np}.logical_or", PAIR, "_bool(x) | _bool(y)"},
    {"{tf,ops,np}.logical_xor", PAIR, "_bool(x) ^ _bool(y)"},

    {"{ops,np}.where", "condition, x|x1=None, y|x2=None",
     "ops.nonzero(condition) if x is None else _map('select', condition, x, y)"},
    {"tf.compat.v2.where tf.where_v2", "condition, x=None, y=None",
     "tf.cast(_nonzero(condition), 'int64') if x is None else _map('select', condition, x, y)"},
    {"_where_rows", "condition: tensor, x: tensor, y",
     "ops.where(condition[(...,) + (None,) * (x.ndim - condition.ndim)], x, y)"},
    {"_selects_rows", "condition: tensor, x", "x is not None and condition.ndim == 1 and K.ndim(x) > 1"},
    {"tf.compat.v1.where", "condition, x=None, y=None",
     "(_where_rows if _selects_rows(condition, x) else tf.where_v2)(condition, x, y)"},
    {"tf.where", "condition, x=None, y=None",
     "(_where_rows if _selects_rows(condition, x) and _tensorflow_1('tf.where') else tf.where_v2)(condition, x, y)"},

    {"K.learning_phase", "", "0"},
    {"K.in_train_phase", "x, alt, training=None", "_called(x if training else alt)"},
    {"K.in_test_phase", "x, alt, training=None", "_called(alt if training else x)"},
    {"{tf,K,ops}.stop_gradient tf.identity {ops,np,tensor}.copy",
     "x|input|variable|variables|a", "_copy(x)"},
    {"activations.linear", "x", "x"},
    {"K.print_tensor", "x, message='', summarize=3", "_copy(x)"},
    {"tf.debugging.check_numerics", "tensor: tensor, message", .native = checked_finite},
    {"_checked", "x: tensor, kind: str, *conditions", .native = checked},
    {"tf.print", "*inputs, **options", "None"},
    {0}};
// clang-format on
