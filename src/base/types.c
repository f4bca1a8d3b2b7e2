// The table of element types.
#include "base/types.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

#define SATURATED(Type, low, high) (isnan(x) ? 0 : x <= (double)(low) ? (low) : x >= (double)(high) ? (high) : (Type)x)

// X(enumerator, name, storage, the stored x as a number, the double x as stored)
#define TYPES(X)                                                              \
  X(KILN_FLOAT32, float32, float, x, x)                                       \
  X(KILN_FLOAT16, float16, Half, half_to_float(x), half_from_float((float)x)) \
  X(KILN_FLOAT64, float64, double, x, x)                                      \
  X(KILN_INT8, int8, int8_t, x, SATURATED(int8_t, INT8_MIN, INT8_MAX))        \
  X(KILN_UINT8, uint8, uint8_t, x, SATURATED(uint8_t, 0, UINT8_MAX))          \
  X(KILN_INT16, int16, int16_t, x, SATURATED(int16_t, INT16_MIN, INT16_MAX))  \
  X(KILN_UINT16, uint16, uint16_t, x, SATURATED(uint16_t, 0, UINT16_MAX))     \
  X(KILN_INT32, int32, int32_t, x, SATURATED(int32_t, INT32_MIN, INT32_MAX))  \
  X(KILN_UINT32, uint32, uint32_t, x, SATURATED(uint32_t, 0, UINT32_MAX))     \
  X(KILN_INT64, int64, int64_t, x, SATURATED(int64_t, INT64_MIN, INT64_MAX))  \
  X(KILN_UINT64, uint64, uint64_t, x, SATURATED(uint64_t, 0, UINT64_MAX))     \
  X(KILN_BOOL, bool, uint8_t, x != 0, x != 0)

#define DEFINE_CONVERSIONS(enumerator, name, Storage, loaded, stored)              \
  static void load_##enumerator(const char *data, size_t count, double *values) {  \
    for (size_t i = 0; i < count; i++) {                                           \
      Storage x;                                                                   \
      memcpy(&x, data + i * sizeof x, sizeof x);                                   \
      values[i] = (double)(loaded);                                                \
    }                                                                              \
  }                                                                                \
  static void store_##enumerator(const double *values, size_t count, char *data) { \
    for (size_t i = 0; i < count; i++) {                                           \
      const double x = values[i];                                                  \
      const Storage element = (Storage)(stored);                                   \
      memcpy(data + i * sizeof element, &element, sizeof element);                 \
    }                                                                              \
  }
TYPES(DEFINE_CONVERSIONS)

static const struct {
  const char *name;
  size_t size;
  void (*load)(const char *data, size_t count, double *values);
  void (*store)(const double *values, size_t count, char *data);
} types[] = {
#define ROW(enumerator, name, Storage, ...) \
  [enumerator] = {#name, sizeof(Storage), load_##enumerator, store_##enumerator},
    TYPES(ROW)};

bool type_is_known(kiln_type type) { return (size_t)type < COUNT_OF(types); }
size_t type_size(kiln_type type) { return types[type].size; }
const char *type_name(kiln_type type) { return types[type].name; }

void elements_to_doubles(kiln_type type, const void *data, size_t count, double *values) {
  types[type].load(data, count, values);
}

void elements_from_doubles(kiln_type type, const double *values, size_t count, void *data) {
  types[type].store(values, count, data);
}

void elements_convert(kiln_type from, const void *source, kiln_type to, void *target, size_t count) {
  if (from == to) {
    if (count) memcpy(target, source, count * type_size(from));
    return;
  }
  if (from == KILN_FLOAT32 && to == KILN_FLOAT16) {
    halves_from_floats(source, target, count);
    return;
  }
  if (from == KILN_FLOAT16 && to == KILN_FLOAT32) {
    halves_to_floats(source, target, count);
    return;
  }
  double values[256];
  for (size_t done = 0; done < count; done += COUNT_OF(values)) {
    const size_t run = count - done < COUNT_OF(values) ? count - done : COUNT_OF(values);
    types[from].load((const char *)source + done * type_size(from), run, values);
    types[to].store(values, run, (char *)target + done * type_size(to));
  }
}
