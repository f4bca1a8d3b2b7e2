// The table of element types.
#include "base/types.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"

enum { RUN = 256 };  // elements that are converted at a time

// X(enumerator, name, storage, spelling, digits, the stored x as a number, the number x as stored)
#define REAL_TYPES(X)                                                                     \
  X(KILN_FLOAT32, float32, float, "float", 24, x, (float)x)                               \
  X(KILN_FLOAT16, float16, Half, "half", 11, half_to_float(x), half_from_float((float)x)) \
  X(KILN_FLOAT64, float64, double, "double", 53, x, (double)x)

// X(enumerator, name, storage, spelling, digits, kind, least, greatest)
#define INTEGER_TYPES(X)                                                                   \
  X(KILN_INT8, int8, int8_t, "signed char", 7, TYPE_SIGNED, INT8_MIN, INT8_MAX)            \
  X(KILN_UINT8, uint8, uint8_t, "unsigned char", 8, TYPE_UNSIGNED, 0, UINT8_MAX)           \
  X(KILN_INT16, int16, int16_t, "short", 15, TYPE_SIGNED, INT16_MIN, INT16_MAX)            \
  X(KILN_UINT16, uint16, uint16_t, "unsigned short", 16, TYPE_UNSIGNED, 0, UINT16_MAX)     \
  X(KILN_INT32, int32, int32_t, "int", 31, TYPE_SIGNED, INT32_MIN, INT32_MAX)              \
  X(KILN_UINT32, uint32, uint32_t, "unsigned", 32, TYPE_UNSIGNED, 0, UINT32_MAX)           \
  X(KILN_INT64, int64, int64_t, "long long", 63, TYPE_SIGNED, INT64_MIN, INT64_MAX)        \
  X(KILN_UINT64, uint64, uint64_t, "unsigned long long", 64, TYPE_UNSIGNED, 0, UINT64_MAX) \
  X(KILN_BOOL, bool, uint8_t, "unsigned char", 1, TYPE_BOOL, 0, 1)

#define DEFINE_LOOP(name, From, To, formula)                         \
  static void name(const void *source, size_t count, void *target) { \
    for (size_t i = 0; i < count; i++) {                             \
      From x;                                                        \
      memcpy(&x, (const char *)source + i * sizeof x, sizeof x);     \
      const To y = (To)(formula);                                    \
      memcpy((char *)target + i * sizeof y, &y, sizeof y);           \
    }                                                                \
  }

// A 64-bit integer goes to a real type directly, since by way of a double it would be rounded twice.
#define DEFINE_REAL_LOOPS(TYPE, name, Storage, spelling, digits, loaded, stored) \
  DEFINE_LOOP(TYPE##_to_doubles, Storage, double, loaded)                        \
  DEFINE_LOOP(TYPE##_from_doubles, double, Storage, stored)                      \
  DEFINE_LOOP(TYPE##_from_signed, int64_t, Storage, stored)                      \
  DEFINE_LOOP(TYPE##_from_unsigned, uint64_t, Storage, stored)
REAL_TYPES(DEFINE_REAL_LOOPS)

#define SATURATED(Storage, low, high) \
  (isnan(x) ? 0 : x <= (double)(low) ? (Storage)(low) : x >= (double)(high) ? (Storage)(high) : (Storage)x)
#define DEFINE_INTEGER_LOOPS(TYPE, name, Storage, spelling, digits, kind, low, high)                              \
  DEFINE_LOOP(TYPE##_to_doubles, Storage, double, (kind) == TYPE_BOOL ? (Storage)(x != 0) : x)                    \
  DEFINE_LOOP(TYPE##_to_integers, Storage, int64_t, (kind) == TYPE_BOOL ? (Storage)(x != 0) : x)                  \
  DEFINE_LOOP(TYPE##_from_doubles, double, Storage, (kind) == TYPE_BOOL ? x != 0 : SATURATED(Storage, low, high)) \
  DEFINE_LOOP(TYPE##_from_integers, int64_t, Storage, (kind) == TYPE_BOOL ? x != 0 : x)
INTEGER_TYPES(DEFINE_INTEGER_LOOPS)

typedef void Loop(const void *source, size_t count, void *target);

static const struct {
  TypeTraits traits;
  Loop *to_doubles, *from_doubles, *from_signed, *from_unsigned, *to_integers;
} types[] = {
#define REAL_ROW(TYPE, name, Storage, spelling, digits, ...)           \
  [TYPE] = {{#name, spelling, TYPE_REAL, 8 * sizeof(Storage), digits}, \
            TYPE##_to_doubles,                                         \
            TYPE##_from_doubles,                                       \
            TYPE##_from_signed,                                        \
            TYPE##_from_unsigned},
#define INTEGER_ROW(TYPE, name, Storage, spelling, digits, kind, low, high)  \
  [TYPE] = {{#name, spelling, kind, 8 * sizeof(Storage), digits, low, high}, \
            TYPE##_to_doubles,                                               \
            TYPE##_from_doubles,                                             \
            TYPE##_from_integers,                                            \
            TYPE##_from_integers,                                            \
            TYPE##_to_integers},
    REAL_TYPES(REAL_ROW) INTEGER_TYPES(INTEGER_ROW)};

bool type_is_known(kiln_type type) { return (size_t)type < COUNT_OF(types); }
const TypeTraits *type_traits(kiln_type type) { return &types[type].traits; }
size_t type_size(kiln_type type) { return (size_t)types[type].traits.bits / 8; }
const char *type_name(kiln_type type) { return types[type].traits.name; }

bool type_holds(kiln_type type, kiln_type other) {
  const TypeTraits *mine = type_traits(type), *theirs = type_traits(other);
  if (mine->kind == TYPE_REAL) return mine->digits >= theirs->digits;
  return theirs->kind != TYPE_REAL && mine->least <= theirs->least && mine->greatest >= theirs->greatest;
}

void elements_to_doubles(kiln_type type, const void *data, size_t count, double *values) {
  types[type].to_doubles(data, count, values);
}

void elements_from_doubles(kiln_type type, const double *values, size_t count, void *data) {
  types[type].from_doubles(values, count, data);
}

void elements_to_integers(kiln_type type, const void *data, size_t count, int64_t *values) {
  types[type].to_integers(data, count, values);
}

void elements_from_integers(kiln_type type, const int64_t *values, size_t count, void *data) {
  types[type].from_signed(values, count, data);
}

// The value in the range of `to` that is nearest to an element of `from`, as elements_to_integers gives it.
static int64_t saturated(int64_t value, const TypeTraits *from, const TypeTraits *to) {
  if (value < 0 && from->kind == TYPE_SIGNED) return value < to->least ? to->least : value;
  return (uint64_t)value > to->greatest ? (int64_t)to->greatest : value;
}

static void convert_run(kiln_type from, const void *source, kiln_type to, void *target, size_t count) {
  if (type_is_real(from)) {
    double reals[RUN];
    elements_to_doubles(from, source, count, reals);
    elements_from_doubles(to, reals, count, target);
    return;
  }
  int64_t integers[RUN];
  elements_to_integers(from, source, count, integers);
  if (type_is_integer(to) && !type_holds(to, from))
    for (size_t i = 0; i < count; i++) integers[i] = saturated(integers[i], type_traits(from), type_traits(to));
  (from == KILN_UINT64 ? types[to].from_unsigned : types[to].from_signed)(integers, count, target);
}

void elements_convert(kiln_type from, const void *source, kiln_type to, void *target, size_t count) {
  if (from == to) {
    if (count) memcpy(target, source, count * type_size(from));
    return;
  }
  if (from == KILN_FLOAT32 && to == KILN_FLOAT16) {
    fp16_from_floats(source, target, count);
    return;
  }
  if (from == KILN_FLOAT16 && to == KILN_FLOAT32) {
    fp16_to_floats(source, target, count);
    return;
  }
  for (size_t done = 0; done < count; done += RUN)
    convert_run(from, (const char *)source + done * type_size(from), to, (char *)target + done * type_size(to),
                count - done < RUN ? count - done : RUN);
}

static size_t first_outside_in_run(kiln_type from, const void *source, const TypeTraits *to, size_t count) {
  size_t i = 0;
  if (type_is_real(from)) {
    double reals[RUN];
    const double end = ldexp(1, to->digits);
    elements_to_doubles(from, source, count, reals);
    while (i < count && trunc(reals[i]) >= (double)to->least && reals[i] < end) i++;
  } else {
    int64_t integers[RUN];
    elements_to_integers(from, source, count, integers);
    while (i < count && saturated(integers[i], type_traits(from), to) == integers[i]) i++;
  }
  return i;
}

size_t elements_first_outside(kiln_type from, const void *source, kiln_type to, size_t count) {
  for (size_t done = 0; done < count && !type_holds(to, from); done += RUN) {
    const size_t run = count - done < RUN ? count - done : RUN;
    const size_t first =
        first_outside_in_run(from, (const char *)source + done * type_size(from), type_traits(to), run);
    if (first < run) return done + first;
  }
  return count;
}

ElementText element_text(kiln_type type, const void *element) {
  ElementText result;
  if (type_is_real(type)) {
    double real;
    elements_to_doubles(type, element, 1, &real);
    snprintf(result.text, sizeof result.text, "%.17g", real);
  } else {
    int64_t integer;
    elements_to_integers(type, element, 1, &integer);
    snprintf(result.text, sizeof result.text, type == KILN_UINT64 ? "%" PRIu64 : "%" PRId64, integer);
  }
  return result;
}
