// The thin vector layer over which every kernel is written. Arithmetic and comparisons are the compiler's own vector
// operators; each instruction set's header adds the few operations that those cannot express.
#ifndef KILN_BACKENDS_CPU_KERNELS_VECTOR_H
#define KILN_BACKENDS_CPU_KERNELS_VECTOR_H

#include <string.h>

#include "backends/cpu/kernels/kernels.h"

// A kernel's body is an INLINE function, of which each variant is a call with constant sizes. UNROLL marks the loops
// over those sizes, which must vanish so that the arrays that they index can live in registers.
// Under AddressSanitizer one copy of each body serves, since the checks make all the variants very slow to compile.
#define OUTLINE static __attribute__((noinline, unused))
#ifdef __SANITIZE_ADDRESS__
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#if defined(__SANITIZE_ADDRESS__)
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#elif __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 32")
#else
#define UNROLL
#endif

// Each header defines:
//   SET_NAME, DOT_SET_NAME if there is one, and IN_SET(name), which makes a name unique to the set
//   LANES and REGISTERS, and the type Vector
//   vector_splat(value), vector_sqrt(a)
//   vector_fma(a, b, c)                   a * b + c
//   vector_accumulate(&acc, a, b)         the same, kept in the accumulator's own register
//   vector_min(a, b), vector_max(a, b)    which give NaN when b is NaN
//   vector_store_first(to, value, count)  for a count from 1 to LANES - 1
//   vector_any_sign(a)                    whether any lane has its sign bit set
//   vector_zip_low(a, b), _high(a, b)     the lanes of the first halves, or of the second, taken in turn
#if defined(VECTOR_AVX512)
#include "backends/cpu/kernels/vector_avx512.h"
#elif defined(VECTOR_AVX2)
#include "backends/cpu/kernels/vector_avx2.h"
#elif defined(VECTOR_NEON)
#include "backends/cpu/kernels/vector_neon.h"
#else
#include "backends/cpu/kernels/vector_portable.h"
#endif

// A set with dot products of bytes has integer kernels of its own, and takes the rest from the set without them.
#ifdef DOT_PRODUCTS
#define JOIN(name, suffix) name##suffix
#define WITH_SUFFIX(name, suffix) JOIN(name, suffix)
#define IN_DOT_SET(name) WITH_SUFFIX(IN_SET(name), _dot)
#else
#define IN_DOT_SET(name) IN_SET(name)
#endif

typedef int32_t Integers __attribute__((vector_size(sizeof(Vector))));  // also what a comparison gives: 0 or -1
typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
typedef float Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(4)));

extern const GemmKernels IN_SET(cpu_gemm_kernels);
extern const PairedKernels IN_SET(cpu_paired_kernels);
extern const StrassenKernels IN_SET(cpu_strassen_kernels);
extern Equilibrate IN_SET(cpu_equilibrate);
extern const IntegerKernels IN_DOT_SET(cpu_integer_kernels);
extern const PairedIntegerKernels IN_SET(cpu_paired_integer_kernels);
extern const ConversionKernels IN_SET(cpu_conversion_kernels);
extern const WindowKernels IN_SET(cpu_window_kernels);
extern const MapKernels IN_SET(cpu_map_kernels);
extern const AxisKernels IN_SET(cpu_axis_kernels);
extern const ShortRowKernels IN_SET(cpu_short_row_kernels);
extern const PositionKernels IN_SET(cpu_position_kernels);
extern const AttentionKernels IN_SET(cpu_attention_kernels);
extern Transpose IN_SET(cpu_transpose);
extern const WinogradKernels IN_SET(cpu_winograd_kernels);

INLINE Vector vector_zero(void) { return (Vector){0}; }
#ifndef __SANITIZE_THREAD__
INLINE Vector vector_load(const float *from) { return *(const Unaligned *)from; }
#else
// The last lanes of a row's last vector may be another thread's, and are thrown away. ThreadSanitizer cannot know that,
// so it is shown only the first lane, which is always needed.
__attribute__((no_sanitize_thread, noinline, unused)) static Vector vector_load_unseen(const float *from) {
  return *(const Unaligned *)from;
}
INLINE Vector vector_load(const float *from) { return (void)*(const volatile float *)from, vector_load_unseen(from); }
#endif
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

INLINE bool vector_any(Integers condition) { return vector_any_sign((Vector)condition); }

// Replaces the lanes from `count` on.
INLINE Vector vector_keep_first(Vector value, int64_t count, Vector rest) {
  static const float positions[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return vector_select((Integers)(vector_load(positions) < (float)count), value, rest);
}

INLINE Vector vector_inverse_or_zero(Vector x) { return vector_select((Integers)(x == 0), vector_zero(), 1 / x); }
INLINE Vector vector_clamp(Vector x, Vector low, Vector high) { return vector_min(high, vector_max(low, x)); }
INLINE Vector vector_abs(Vector x) { return (Vector)((Bits)x & 0x7fffffffu); }
INLINE Vector vector_with_sign(Vector magnitude, Vector sign) {
  return (Vector)((Bits)magnitude | ((Bits)sign & 0x80000000u));
}

// NOLINTNEXTLINE(misc-redundant-expression)
INLINE Integers vector_is_nan(Vector x) { return (Integers)(x != x); }

// As the graph defines them: NaN when either is. A lane of ones is a NaN.
INLINE Vector vector_minimum(Vector x, Vector y) { return (Vector)((Integers)vector_min(x, y) | vector_is_nan(x)); }
INLINE Vector vector_maximum(Vector x, Vector y) { return (Vector)((Integers)vector_max(x, y) | vector_is_nan(x)); }

// Gives b when a is NaN, as vector_max does everywhere but on Arm.
#ifndef VECTOR_NEON
INLINE Vector vector_max_number(Vector a, Vector b) { return vector_max(a, b); }
#endif

// The sum of a vector's runs of four lanes.
typedef float Four __attribute__((vector_size(16)));
INLINE Four vector_fold(Vector x) {
  Four sum = {x[0], x[1], x[2], x[3]};
  UNROLL for (int i = 4; i < LANES; i += 4) sum += (Four){x[i], x[i + 1], x[i + 2], x[i + 3]};
  return sum;
}

INLINE float vector_sum(Vector x) {
  const Four four = vector_fold(x);
  return (four[0] + four[2]) + (four[1] + four[3]);
}

#endif
