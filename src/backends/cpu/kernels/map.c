// The element-wise functions from floats to floats. The rare ones call the C library for each lane.
#include "backends/cpu/kernels/elementary.h"

#define IF_NEGATIVE(yes) vector_select((Integers)(x < 0), (yes), x)
#define UNIT(value) vector_clamp((value), vector_zero(), vector_splat(1))

// lgammaf itself writes a global variable, for which threads would race.
static float log_gamma(float x) { return lgammaf_r(x, &(int){0}); }

static float modulo(float x, float y) {
  const float rest = fmodf(x, y);
  return rest + (rest != 0 && (x < 0) != (y < 0) ? y : 0);
}

// X(ENUMERATOR, operands, formula), as in graph/functions.h.
// clang-format off
#define FORMULAS(X)                                                                  \
  X(COPY,         1, x)                                                              \
  X(NEGATE,       1, -x)                                                             \
  X(ABS,          1, vector_abs(x))                                                  \
  X(SQRT,         1, vector_sqrt(x))                                                 \
  X(RSQRT,        1, 1 / vector_sqrt(x))                                             \
  X(EXP,          1, vector_exp(x))                                                  \
  X(LOG,          1, vector_log(x))                                                  \
  X(TANH,         1, vector_tanh(x))                                                 \
  X(ERF,          1, vector_erf(x))                                                  \
  X(CLAMP,        1, vector_clamp(x, a, b))                                          \
  X(LEAKY_RELU,   1, IF_NEGATIVE(a * x))                                             \
  X(ELU,          1, b * IF_NEGATIVE(a * vector_expm1(x)))                           \
  X(SIGMOID,      1, vector_sigmoid(x))                                              \
  X(HARD_SIGMOID, 1, UNIT(vector_fma(a, x, b)))                                      \
  X(SWISH,        1, x / (1 + vector_exp(-x)))                                       \
  X(HARD_SWISH,   1, x * UNIT((x + 3) * (1.0f / 6)))                                 \
  X(GELU,         1, vector_gelu(x))                                                 \
  X(GELU_TANH,    1, x / (1 + vector_exp(-1.59576912f * (x + 0.044715f * x * x * x)))) \
  X(SOFTPLUS,     1, vector_softplus(x))                                             \
  X(ADD,          2, x + y)                                                          \
  X(SUBTRACT,     2, x - y)                                                          \
  X(MULTIPLY,     2, x * y)                                                          \
  X(DIVIDE,       2, x / y)                                                          \
  X(MINIMUM,      2, vector_minimum(x, y))                                           \
  X(MAXIMUM,      2, vector_maximum(x, y))                                           \
  X(PRELU,        2, IF_NEGATIVE(x * y))                                             \
  X(SIGN,         1, vector_sign(x))                                                 \
  X(FLOOR,        1, vector_floor(x))                                                \
  X(CEIL,         1, -vector_floor(-x))                                              \
  X(ROUND,        1, vector_round(x))                                                \
  X(TRUNCATE,     1, vector_with_sign(vector_floor(vector_abs(x)), x))               \
  X(FLOOR_DIVIDE, 2, vector_floor(x / y))                                            \
  X(EXPM1,        1, vector_select((Integers)(x > 80), vector_exp(x), vector_expm1(x))) \
  X(LOG1P,        1, vector_log1p(x))                                                \
  X(SIN,          1, vector_sin(x))                                                  \
  X(COS,          1, vector_cos(x))                                                  \
  X(POWER,        2, vector_pow(x, y))                                               \
  X(TAN,          1, each_lane(tanf, x))                                             \
  X(ASIN,         1, each_lane(asinf, x))                                            \
  X(ACOS,         1, each_lane(acosf, x))                                            \
  X(ATAN,         1, each_lane(atanf, x))                                            \
  X(SINH,         1, each_lane(sinhf, x))                                            \
  X(COSH,         1, each_lane(coshf, x))                                            \
  X(ASINH,        1, each_lane(asinhf, x))                                           \
  X(ACOSH,        1, each_lane(acoshf, x))                                           \
  X(ATANH,        1, each_lane(atanhf, x))                                           \
  X(ERFC,         1, each_lane(erfcf, x))                                            \
  X(LOG_GAMMA,    1, each_lane(log_gamma, x))                                        \
  X(ATAN2,        2, each_pair(atan2f, x, y))                                        \
  X(REMAINDER,    2, each_pair(fmodf, x, y))                                         \
  X(MODULO,       2, each_pair(modulo, x, y))
// clang-format on

// One operand's walk along the inner loop.
typedef struct Walk {
  const float *data;
  ptrdiff_t step;
  bool repeats;
} Walk;

INLINE Walk walk_from(Plane plane, ptrdiff_t row, ptrdiff_t column, bool down) {
  return (Walk){plane.data + row * plane.row_stride + (plane.repeats ? 0 : column),
                down            ? plane.row_stride
                : plane.repeats ? 0
                                : LANES,
                plane.repeats};
}

INLINE Vector walk_next(Walk *walk) {
  const float *at = walk->data;
  walk->data += walk->step;
  return __builtin_expect(walk->repeats, 0) ? vector_splat(*at) : vector_load(at);
}

typedef Vector (*Formula)(Vector x, Vector y, Vector a, Vector b);

// Applies the formula to `count` vectors from one place on, down the rows or along one. Each has `lanes` lanes.
INLINE void apply_line(const MapBlock *block, ptrdiff_t row, ptrdiff_t column, bool down, ptrdiff_t count,
                       int64_t lanes, const Formula formula, const int operands) {
  const Vector a = vector_splat(block->a), b = vector_splat(block->b);
  Walk x = walk_from(block->x, row, column, down), y = operands == 2 ? walk_from(block->y, row, column, down) : x;
  const ptrdiff_t step = down ? block->out_stride : LANES;
  float *out = block->out + row * block->out_stride + column;
  for (; count > 0; count--, out += step)
    vector_store_within(out, formula(walk_next(&x), operands == 2 ? walk_next(&y) : a, a, b), lanes);
}

// Short rows, and the ends of long ones, are walked down.
INLINE void apply(const MapBlock *block, const Formula formula, const int operands) {
  enum { SHORT_ROW = 4 };
  const ptrdiff_t vectors = block->columns / LANES, along = vectors > SHORT_ROW || block->rows == 1 ? vectors : 0;
  for (ptrdiff_t row = 0; along && row < block->rows; row++)
    apply_line(block, row, 0, false, along, LANES, formula, operands);
  for (ptrdiff_t column = along * LANES; column < block->columns; column += LANES)
    apply_line(block, 0, column, true, block->rows, block->columns - column, formula, operands);
}

#define DEFINE(NAME, operands, formula)                                         \
  static inline Vector formula_##NAME(Vector x, Vector y, Vector a, Vector b) { \
    (void)y, (void)a, (void)b;                                                  \
    return formula;                                                             \
  }                                                                             \
  static void apply_##NAME(const MapBlock *block) { apply(block, formula_##NAME, operands); }
FORMULAS(DEFINE)

#define ENTRY(NAME, ...) [MAP_##NAME] = apply_##NAME,
const MapKernels IN_SET(cpu_map_kernels) = {{FORMULAS(ENTRY)}};
