// The vector layer for any processor: the compiler turns it into what the baseline has. See vector.h.
#ifndef KILN_BACKENDS_CPU_KERNELS_VECTOR_PORTABLE_H
#define KILN_BACKENDS_CPU_KERNELS_VECTOR_PORTABLE_H

#include <math.h>

#define SET_NAME "portable"
#define IN_SET(name) name##_portable
#define LANES 4
#define REGISTERS 16
typedef float Vector __attribute__((vector_size(16)));

INLINE Vector vector_splat(float value) { return (Vector){value, value, value, value}; }
INLINE Vector vector_fma(Vector a, Vector b, Vector c) { return a * b + c; }
INLINE void vector_accumulate(Vector *accumulator, Vector a, Vector b) {
  *accumulator = vector_fma(a, b, *accumulator);
}
INLINE Vector vector_sqrt(Vector a) { return (Vector){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])}; }

INLINE Vector vector_min(Vector a, Vector b) {
  const __typeof__(a < b) first = a < b;
  return (Vector)((first & (__typeof__(first))a) | (~first & (__typeof__(first))b));
}

INLINE Vector vector_max(Vector a, Vector b) {
  const __typeof__(a > b) first = a > b;
  return (Vector)((first & (__typeof__(first))a) | (~first & (__typeof__(first))b));
}

INLINE void vector_store_first(float *to, Vector value, int count) {
  if (count & 2) memcpy(to, &value, 2 * sizeof(float));
  if (count & 1) to[count - 1] = count & 2 ? value[2] : value[0];
}

INLINE bool vector_any_sign(Vector a) {
  int32_t bits[LANES];
  memcpy(bits, &a, sizeof bits);
  return (bits[0] | bits[1] | bits[2] | bits[3]) < 0;
}
INLINE Vector vector_zip_low(Vector a, Vector b) { return (Vector){a[0], b[0], a[1], b[1]}; }
INLINE Vector vector_zip_high(Vector a, Vector b) { return (Vector){a[2], b[2], a[3], b[3]}; }

#endif
