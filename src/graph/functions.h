// The element-wise functions of OP_MAP. A row is all that the reference and the CUDA generator need to know of one.
#ifndef KILN_GRAPH_FUNCTIONS_H
#define KILN_GRAPH_FUNCTIONS_H

#include <stdbool.h>

// Signed overflow is undefined, so arithmetic that may wrap round is done on unsigned numbers.
#define WRAPPED(x, op, y) ((u64)(x)op(u64)(y))
// False for 0 and for -1, by which the least integer cannot be divided. The quotient is then x * y.
#define DIVIDES(y) ((y) > 0 || ((y) && ~(y)))
// Whether x / y, which rounds towards zero, is above the true quotient.
#define ROUNDS_UP(x, y) ((x) % (y) && ((x) > 0) != ((y) > 0))

// X(ENUMERATOR, name, operands, gives a bool, formula for reals, formula for integers and bools)
//
// Formulas are valid as C with <tgmath.h> and as CUDA C++. Operands are x, y and z; a and b are the node's parameters.
// `Real` is double for float64 and else float. Integer operands have 64 bits, and are a `u64` only for uint64.
// REAL_ONLY marks a function that takes no integers. Plans store the names, so rows may be added anywhere.
// clang-format off
#define MAP_FUNCTIONS(X)                                                                                               \
  X(COPY,         copy,         1, false, x, x)                                                                        \
  X(NEGATE,       negate,       1, false, -x, WRAPPED(0, -, x))                                                        \
  X(ABS,          abs,          1, false, fabs(x), x > 0 ? (u64)x : WRAPPED(0, -, x))                                  \
  X(SIGN,         sign,         1, false, x > 0 ? 1.0f : x < 0 ? -1.0f : x, x > 0 ? 1 : x ? -1 : 0)                    \
  X(FLOOR,        floor,        1, false, floor(x), x)                                                                 \
  X(CEIL,         ceil,         1, false, ceil(x), x)                                                                  \
  X(ROUND,        round,        1, false, rint(x), x)                                                                  \
  X(TRUNCATE,     truncate,     1, false, trunc(x), x)                                                                 \
  X(SQRT,         sqrt,         1, false, sqrt(x), REAL_ONLY)                                                          \
  X(RSQRT,        rsqrt,        1, false, 1 / sqrt(x), REAL_ONLY)                                                      \
  X(EXP,          exp,          1, false, exp(x), REAL_ONLY)                                                           \
  X(EXPM1,        expm1,        1, false, expm1(x), REAL_ONLY)                                                         \
  X(LOG,          log,          1, false, log(x), REAL_ONLY)                                                           \
  X(LOG1P,        log1p,        1, false, log1p(x), REAL_ONLY)                                                         \
  X(SIN,          sin,          1, false, sin(x), REAL_ONLY)                                                           \
  X(COS,          cos,          1, false, cos(x), REAL_ONLY)                                                           \
  X(TAN,          tan,          1, false, tan(x), REAL_ONLY)                                                           \
  X(ASIN,         asin,         1, false, asin(x), REAL_ONLY)                                                          \
  X(ACOS,         acos,         1, false, acos(x), REAL_ONLY)                                                          \
  X(ATAN,         atan,         1, false, atan(x), REAL_ONLY)                                                          \
  X(SINH,         sinh,         1, false, sinh(x), REAL_ONLY)                                                          \
  X(COSH,         cosh,         1, false, cosh(x), REAL_ONLY)                                                          \
  X(TANH,         tanh,         1, false, tanh(x), REAL_ONLY)                                                          \
  X(ASINH,        asinh,        1, false, asinh(x), REAL_ONLY)                                                         \
  X(ACOSH,        acosh,        1, false, acosh(x), REAL_ONLY)                                                         \
  X(ATANH,        atanh,        1, false, atanh(x), REAL_ONLY)                                                         \
  X(ERF,          erf,          1, false, erf(x), REAL_ONLY)                                                           \
  X(ERFC,         erfc,         1, false, erfc(x), REAL_ONLY)                                                          \
  X(LOG_GAMMA,    log_gamma,    1, false, lgamma(x), REAL_ONLY)                                                        \
  X(CLAMP,        clamp,        1, false, x < a ? a : x > b ? b : x, REAL_ONLY)                                        \
  X(LEAKY_RELU,   leaky_relu,   1, false, x < 0 ? a * x : x, REAL_ONLY)                                                \
  X(ELU,          elu,          1, false, b * (x < 0 ? a * expm1(x) : x), REAL_ONLY)                                   \
  X(SIGMOID,      sigmoid,      1, false, 1 / (1 + exp(-x)), REAL_ONLY)                                                \
  X(HARD_SIGMOID, hard_sigmoid, 1, false, a * x + b < 0 ? 0 : a * x + b > 1 ? 1 : a * x + b, REAL_ONLY)                \
  X(SWISH,        swish,        1, false, x / (1 + exp(-x)), REAL_ONLY)                                                \
  X(HARD_SWISH,   hard_swish,   1, false, x <= -3 ? 0 * x : x >= 3 ? x : x * (x + 3) * ((Real)1 / 6),                  \
                                          REAL_ONLY)                                                                   \
  X(GELU,         gelu,         1, false, 0.5f * x * erfc(x * (Real)-0.7071067811865476), REAL_ONLY)                   \
  X(GELU_TANH,    gelu_tanh,    1, false, x / (1 + exp((Real)-1.5957691216057308 *                                     \
                                                       (x + (Real)0.044715 * x * x * x))), REAL_ONLY)                  \
  X(SOFTPLUS,     softplus,     1, false, (x > 0 ? x : 0) + log1p(exp(-fabs(x))), REAL_ONLY)                           \
  X(ADD,          add,          2, false, x + y, WRAPPED(x, +, y))                                                     \
  X(SUBTRACT,     subtract,     2, false, x - y, WRAPPED(x, -, y))                                                     \
  X(MULTIPLY,     multiply,     2, false, x * y, WRAPPED(x, *, y))                                                     \
  X(DIVIDE,       divide,       2, false, x / y, DIVIDES(y) ? (u64)(x / y) : WRAPPED(x, *, y))                         \
  X(FLOOR_DIVIDE, floor_divide, 2, false, floor((Real)(x / y)),                                                        \
                                          DIVIDES(y) ? (u64)(x / y - ROUNDS_UP(x, y)) : WRAPPED(x, *, y))              \
  X(REMAINDER,    remainder,    2, false, fmod(x, y), DIVIDES(y) ? x % y : 0)                                          \
  X(MODULO,       modulo,       2, false, fmod(x, y) + (fmod(x, y) != 0 && (x < 0) != (y < 0) ? y : 0),                \
                                          DIVIDES(y) ? x % y + (ROUNDS_UP(x, y) ? y : 0) : 0)                          \
  X(POWER,        power,        2, false, pow(x, y), REAL_ONLY)                                                        \
  X(ATAN2,        atan2,        2, false, atan2(x, y), REAL_ONLY)                                                      \
  X(MINIMUM,      minimum,      2, false, x < y || x != x ? x : y, x < y ? x : y)                                      \
  X(MAXIMUM,      maximum,      2, false, x > y || x != x ? x : y, x > y ? x : y)                                      \
  X(BIT_AND,      bit_and,      2, false, (int)x & (int)y, x & y)                                                      \
  X(BIT_OR,       bit_or,       2, false, (int)x | (int)y, x | y)                                                      \
  X(BIT_XOR,      bit_xor,      2, false, (int)x ^ (int)y, x ^ y)                                                      \
  X(PRELU,        prelu,        2, false, x < 0 ? x * y : x, REAL_ONLY)                                                \
  X(EQUAL,        equal,        2, true,  x == y, x == y)                                                              \
  X(NOT_EQUAL,    not_equal,    2, true,  x != y, x != y)                                                              \
  X(LESS,         less,         2, true,  x < y, x < y)                                                                \
  X(LESS_EQUAL,   less_equal,   2, true,  x <= y, x <= y)                                                              \
  X(SELECT,       select,       3, false, x != 0 ? y : z, x ? y : z)
// clang-format on

// DIVIDE and REMAINDER of integers round towards zero; FLOOR_DIVIDE and MODULO round down; dividing by zero gives 0.
// On bools, MINIMUM is "and", MAXIMUM is "or" and NOT_EQUAL is "xor". ReLU is CLAMP from 0 to infinity.
typedef enum MapFunction {
#define ENUMERATOR(NAME, ...) MAP_##NAME,
  MAP_FUNCTIONS(ENUMERATOR)
#undef ENUMERATOR
      MAP_FUNCTION_COUNT
} MapFunction;

// The kinds of number that a formula is evaluated in.
typedef enum Arithmetic {
  ARITHMETIC_FLOAT,
  ARITHMETIC_DOUBLE,
  ARITHMETIC_SIGNED,
  ARITHMETIC_UNSIGNED,
  ARITHMETIC_COUNT
} Arithmetic;

typedef struct FunctionInfo {
  const char *name;
  int operands;
  bool gives_bool;
  const char *real_formula, *integer_formula;
} FunctionInfo;

const FunctionInfo *function_info(MapFunction function);
bool function_takes_integers(MapFunction function);

#endif
