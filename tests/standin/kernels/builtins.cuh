// What NVRTC provides with no header, for the host's C++ compiler. It includes no standard header, to compile quickly.
#pragma once
#include "machine.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
EXPORT Machine *machine;
Machine *machine;

#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static  // one block runs at a time
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)

typedef __SIZE_TYPE__ size_t;

// Kernels are compiled with -fsanitize=alignment, whose checks end here.
struct SourcePlace {
  const char *file;
  unsigned line;
};
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void *place, void *pointer) {
  machine->fault("misaligned access to %p at %s:%u", pointer, ((SourcePlace *)place)->file,
                 ((SourcePlace *)place)->line);
}

#define __builtin_assume(claim) ((claim) ? (void)0 : machine->fault("%s is assumed, but false", #claim))

// ---- Vectors

#define VECTORS(name, T)                                     \
  struct alignas(2 * sizeof(T)) name##2 {                    \
    T x, y;                                                  \
  };                                                         \
  struct alignas(4 * sizeof(T)) name##4 {                    \
    T x, y, z, w;                                            \
  };                                                         \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uint, unsigned)
VECTORS(int, int)
VECTORS(float, float)
#undef VECTORS

// ---- Threads

inline void __syncthreads() { machine->barrier(); }
inline void __syncwarp(unsigned = ~0u) { machine->exchange(machine, 0); }
inline void __threadfence() {}
inline void __threadfence_system() {}

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return *(const T *)machine->exchange(&value, sizeof value)[lane % WARP_LANES].bytes;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, threadIdx.x ^ lanes);
}

inline unsigned __ballot_sync(unsigned, int vote) {
  const auto *votes = machine->exchange(&vote, sizeof vote);
  unsigned bits = 0;
  for (int lane = 0; lane < WARP_LANES; lane++) bits |= (unsigned)(*(const int *)votes[lane].bytes != 0) << lane;
  return bits;
}

template <class T>
T atomicAdd(T *sum, T value) {
  const T old = *sum;
  *sum = old + value;
  return old;
}
template <class T>
T __ldg(const T *from) {
  return *from;
}
template <class T>
T __ldcg(const T *from) {
  return *from;
}

// ---- Numbers

template <class To, class From>
To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(unsigned x) { return same_bits<float>(x); }
inline double __longlong_as_double(long long x) { return same_bits<double>(x); }
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline int __float_as_int(float x) { return same_bits<int>(x); }

#define UNARY(name)                                                \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                           \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(round)
BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(copysign)
#undef UNARY
#undef BINARY
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
// clang-format on
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline long long __double_as_longlong(double x) { return same_bits<long long>(x); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline int __float2int_rz(float x) {
  return x != x ? 0 : x >= 2147483648.0f ? 0x7fffffff : (int)fmaxf(x, -2147483648.0f);
}
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }

inline int __popc(unsigned x) { return x ? 1 + __popc(x & (x - 1)) : 0; }
inline int __clz(int x) { return x ? __builtin_clz((unsigned)x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned)((unsigned long long)x * y >> 32); }
inline int abs(int x) { return x < 0 ? -x : x; }
template <class A, class B>
auto min(A a, B b) {
  return a < b || b != b ? a : b;
}
template <class A, class B>
auto max(A a, B b) {
  return a > b || b != b ? a : b;
}
