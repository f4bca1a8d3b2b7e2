// The element-wise functions that networks spend time in. The reference computes the others.
#include "backends/cpu/kernels/transcendental.h"

#define IF_NEGATIVE(yes) vector_select((Integers)(x < 0), (yes), x)
#define UNIT(value) vector_clamp((value), vector_zero(), vector_splat(1))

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
  X(HARD_SWISH,   1, vector_max(vector_splat(-3), x) * UNIT((x + 3) * (1.0f / 6)))   \
  X(GELU,         1, vector_gelu(x))                                                 \
  X(GELU_TANH,    1, x / (1 + vector_exp(-1.59576912f * (x + 0.044715f * x * x * x)))) \
  X(SOFTPLUS,     1, vector_softplus(x))                                             \
  X(ADD,          2, x + y)                                                          \
  X(SUBTRACT,     2, x - y)                                                          \
  X(MULTIPLY,     2, x * y)                                                          \
  X(DIVIDE,       2, x / y)                                                          \
  X(MINIMUM,      2, vector_minimum(x, y))                                           \
  X(MAXIMUM,      2, vector_maximum(x, y))                                           \
  X(PRELU,        2, IF_NEGATIVE(x * y))
// clang-format on

INLINE Vector plane_load(Plane plane, ptrdiff_t row, ptrdiff_t column) {
  const float *start = plane.data + row * plane.row_stride;
  return plane.repeats ? vector_splat(*start) : vector_load(start + column);
}

#define DEFINE(NAME, operands, formula)                                                      \
  static void apply_##NAME(const MapBlock *given) {                                          \
    const MapBlock block = *given;                                                           \
    const Vector a = vector_splat(block.a), b = vector_splat(block.b);                       \
    for (ptrdiff_t row = 0; row < block.rows; row++) {                                       \
      float *out = block.out + row * block.out_stride;                                       \
      for (ptrdiff_t column = 0; column < block.columns; column += LANES) {                  \
        const Vector x = plane_load(block.x, row, column);                                   \
        const Vector y = (operands) == 2 ? plane_load(block.y, row, column) : vector_zero(); \
        (void)a, (void)b, (void)y;                                                           \
        vector_store_within(out + column, formula, block.columns - column);                  \
      }                                                                                      \
    }                                                                                        \
  }
FORMULAS(DEFINE)

#define ENTRY(NAME, ...) [MAP_##NAME] = apply_##NAME,
const MapKernels IN_SET(cpu_map_kernels) = {{FORMULAS(ENTRY)}};
