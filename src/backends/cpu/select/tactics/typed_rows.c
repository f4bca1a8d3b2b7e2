// The rows of each type.
#include "backends/cpu/select/tactics/typed_rows.h"

#include <tgmath.h>

typedef uint64_t u64;
typedef double Real;

// lgamma itself writes a global variable, for which threads would race.
#undef lgamma
#define lgamma(x) lgamma_r((x), &(int){0})

// DIVIDES complements a divisor to test it for -1, which a narrow unsigned one rightly never is.
#pragma GCC diagnostic ignored "-Wsign-compare"

// Any byte but 0 is true.
#define AS_STORED(element) (element)
#define AS_TRUTH(element) ((element) != 0)
#define REAL_ONLY 0

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_ROW(name, Type, value_of, operands, gives_bool, formula)                                      \
  static void name(void *restrict result, const void *restrict first, const void *restrict second,           \
                   const void *restrict third, int64_t count, const Map *map) {                              \
    const double a = map->a, b = map->b;                                                                     \
    (void)a, (void)b;                                                                                        \
    FOR_EACH_IN_BLOCKS(count, {                                                                              \
      const Type x = operands == 3 ? (Type)((const uint8_t *)first)[i] : value_of(((const Type *)first)[i]); \
      const Type y = operands > 1 ? value_of(((const Type *)second)[i]) : 0;                                 \
      const Type z = operands > 2 ? value_of(((const Type *)third)[i]) : 0;                                  \
      const Type value = (Type)(formula);                                                                    \
      (void)x, (void)y, (void)z;                                                                             \
      if (gives_bool)                                                                                        \
        ((uint8_t *)result)[i] = value != 0;                                                                 \
      else                                                                                                   \
        ((Type *)result)[i] = value_of(value);                                                               \
    });                                                                                                      \
  }
// NOLINTEND(bugprone-macro-parentheses)

#define DEFINE_ROWS(NAME, name, operands, gives_bool, real, integer)            \
  DEFINE_ROW(bool_##name, uint8_t, AS_TRUTH, operands, gives_bool, integer)     \
  DEFINE_ROW(int8_##name, int8_t, AS_STORED, operands, gives_bool, integer)     \
  DEFINE_ROW(uint8_##name, uint8_t, AS_STORED, operands, gives_bool, integer)   \
  DEFINE_ROW(int16_##name, int16_t, AS_STORED, operands, gives_bool, integer)   \
  DEFINE_ROW(uint16_##name, uint16_t, AS_STORED, operands, gives_bool, integer) \
  DEFINE_ROW(int32_##name, int32_t, AS_STORED, operands, gives_bool, integer)   \
  DEFINE_ROW(uint32_##name, uint32_t, AS_STORED, operands, gives_bool, integer) \
  DEFINE_ROW(int64_##name, int64_t, AS_STORED, operands, gives_bool, integer)   \
  DEFINE_ROW(uint64_##name, uint64_t, AS_STORED, operands, gives_bool, integer) \
  DEFINE_ROW(double_##name, double, AS_STORED, operands, gives_bool, real)      \
  DEFINE_ROW(float_##name, float, AS_STORED, operands, gives_bool, real)
MAP_FUNCTIONS(DEFINE_ROWS)

// These are constants, so the compiler keeps only the rows that they choose.
#define IF_INTEGRAL(formula, row) (__builtin_strcmp(formula, "REAL_ONLY") ? (row) : NULL)
#define IS_FOR_FLOATS(function, gives_bool)                                                           \
  ((gives_bool) || (function) == MAP_SELECT || (function) == MAP_ADD || (function) == MAP_MULTIPLY || \
   (function) == MAP_MINIMUM || (function) == MAP_MAXIMUM)

#define CASE(NAME, name, operands, gives_bool, real, integer)                                                \
  case MAP_##NAME: {                                                                                         \
    TypedRow *const rows[] = {[KILN_BOOL] = IF_INTEGRAL(#integer, bool_##name),                              \
                              [KILN_INT8] = IF_INTEGRAL(#integer, int8_##name),                              \
                              [KILN_UINT8] = IF_INTEGRAL(#integer, uint8_##name),                            \
                              [KILN_INT16] = IF_INTEGRAL(#integer, int16_##name),                            \
                              [KILN_UINT16] = IF_INTEGRAL(#integer, uint16_##name),                          \
                              [KILN_INT32] = IF_INTEGRAL(#integer, int32_##name),                            \
                              [KILN_UINT32] = IF_INTEGRAL(#integer, uint32_##name),                          \
                              [KILN_INT64] = IF_INTEGRAL(#integer, int64_##name),                            \
                              [KILN_UINT64] = IF_INTEGRAL(#integer, uint64_##name),                          \
                              [KILN_FLOAT64] = double_##name,                                                \
                              [KILN_FLOAT32] = IS_FOR_FLOATS(MAP_##NAME, gives_bool) ? float_##name : NULL}; \
    return (size_t)type < COUNT_OF(rows) ? rows[type] : NULL;                                                \
  }

TypedRow *typed_row(MapFunction function, kiln_type type) {
  switch (function) {
    MAP_FUNCTIONS(CASE)
    default: return NULL;
  }
}
