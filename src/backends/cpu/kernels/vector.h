// The thin vector layer over which every kernel is written. Arithmetic and comparisons are the compiler's own vector
// operators; each instruction set's header adds the few operations that those cannot spell.
#ifndef KILN_BACKENDS_CPU_KERNELS_VECTOR_H
#define KILN_BACKENDS_CPU_KERNELS_VECTOR_H

#include <string.h>

#include "backends/cpu/kernels/kernels.h"

// A kernel's body is an INLINE function, of which each variant is a call with constant sizes. UNROLL marks the loops
// over those sizes, which must vanish so that the arrays that they index can live in registers.
#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__)
#define UNROLL  // the checks make unrolled code very slow to compile, and spill its registers anyway
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#elif __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 32")
#else
#define UNROLL
#endif

// Each header defines:
//   SET_NAME, and IN_SET(name), which makes a name unique to the set
//   LANES and REGISTERS, and the type Vector
//   vector_splat(value), vector_sqrt(a)
//   vector_fma(a, b, c)                   a * b + c
//   vector_min(a, b), vector_max(a, b)    which give NaN when b is NaN
//   vector_store_first(to, value, count)  for a count from 1 to LANES - 1
#if defined(VECTOR_AVX512)
#include "backends/cpu/kernels/vector_avx512.h"
#elif defined(VECTOR_AVX2)
#include "backends/cpu/kernels/vector_avx2.h"
#elif defined(VECTOR_NEON)
#include "backends/cpu/kernels/vector_neon.h"
#else
#include "backends/cpu/kernels/vector_portable.h"
#endif

typedef int32_t Integers __attribute__((vector_size(sizeof(Vector))));  // also what a comparison gives: 0 or -1
typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
typedef float Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(4)));

extern const ProductKernels IN_SET(cpu_product_kernels);
extern const WindowKernels IN_SET(cpu_window_kernels);
extern const MapKernels IN_SET(cpu_map_kernels);
extern const AxisKernels IN_SET(cpu_axis_kernels);
extern const WinogradKernels IN_SET(cpu_winograd_kernels);

INLINE Vector vector_zero(void) { return (Vector){0}; }
INLINE Vector vector_load(const float *from) { return *(const Unaligned *)from; }
INLINE void vector_store(float *to, Vector value) { *(Unaligned *)to = value; }

// For memory that may end with the next `remaining` elements.
INLINE Vector vector_load_within(const float *from, int64_t remaining) {
  if (remaining >= LANES) return vector_load(from);
  Vector value = vector_zero();
  memcpy(&value, from, (size_t)remaining * sizeof(float));
  return value;
}

// Stores the lanes that are among the next `remaining` elements.
INLINE void vector_store_within(float *to, Vector value, int64_t remaining) {
  if (__builtin_expect(remaining >= LANES, 1))
    vector_store(to, value);
  else
    vector_store_first(to, value, (int)remaining);
}

INLINE Vector vector_select(Integers condition, Vector yes, Vector no) {
  return (Vector)((condition & (Integers)yes) | (~condition & (Integers)no));
}

// Replaces the lanes from `count` on.
INLINE Vector vector_keep_first(Vector value, int64_t count, Vector rest) {
  static const float positions[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return vector_select((Integers)(vector_load(positions) < (float)count), value, rest);
}

INLINE Vector vector_clamp(Vector x, Vector low, Vector high) { return vector_min(high, vector_max(low, x)); }
INLINE Vector vector_abs(Vector x) { return (Vector)((Bits)x & 0x7fffffffu); }
INLINE Vector vector_with_sign(Vector magnitude, Vector sign) {
  return (Vector)((Bits)magnitude | ((Bits)sign & 0x80000000u));
}

// As the graph defines them: NaN when either is.
INLINE Vector vector_minimum(Vector x, Vector y) { return vector_select((Integers)(x == x), vector_min(x, y), x); }
INLINE Vector vector_maximum(Vector x, Vector y) { return vector_select((Integers)(x == x), vector_max(x, y), x); }

INLINE float vector_sum(Vector x) {
  typedef float Quarter __attribute__((vector_size(16)));
  Quarter quarters[LANES / 4];
  memcpy(quarters, &x, sizeof x);
  UNROLL for (int i = 1; i < LANES / 4; i++) quarters[0] += quarters[i];
  return (quarters[0][0] + quarters[0][2]) + (quarters[0][1] + quarters[0][3]);
}

#endif
