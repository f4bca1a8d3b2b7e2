// All that kernels need beyond plain C++14, as inline PTX, since NVRTC has no headers. The tests' stand-in driver has
// a version of this file for the host. DEPENDENT_LAUNCH is 0 or 1, and comes from the compiler's command line.
#pragma once

#define DEVICE __device__ __forceinline__
#if __CUDA_ARCH__ >= 900
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1102
#define __builtin_assume(claim)
#endif
// The entry point, which sees its arguments as `a`. Grids and blocks have one dimension.
#define KERNEL(threads, blocks_per_multiprocessor) KERNEL_WITH(__launch_bounds__(threads, blocks_per_multiprocessor))
#define KERNEL_WITH(attributes)                                                 \
  DEVICE void body(const Arguments &a);                                         \
  extern "C" __global__ void attributes step(const GRID_CONSTANT Arguments a) { \
    if (a.early) launch_dependents();                                           \
    if (is_surplus_block(a)) return leave_surplus_block();                      \
    body(a);                                                                    \
  }                                                                             \
  DEVICE void body(const Arguments &a)

typedef unsigned int u32;
typedef unsigned long long u64;

struct half {
  unsigned short bits;
};

// All of a kernel's shared memory: Kernel.shared_bytes of it.
extern __shared__ __align__(1024) char dynamic_shared[];
DEVICE char *shared_memory() { return dynamic_shared; }

// Lets the next kernels start, once every block has called it.
DEVICE void launch_dependents() {
#if DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel may start while its predecessors still run. Until this returns it may read only constants and write nothing
// to global memory. Every kernel calls it, which makes the order transitive.
DEVICE void wait_for_inputs() {
#if DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  launch_dependents();
}

// A grid may be larger than its work. One block still waits, to keep the order transitive.
DEVICE void leave_surplus_block() {
  if (blockIdx.x == 0) wait_for_inputs();
}

// For what no running kernel changes. The compiler may merge such loads, and move them past stores.
DEVICE u64 load_constant(const u64 *from) {
  u64 bits;
  asm("ld.global.nc.u64 %0, [%1];" : "=l"(bits) : "l"(from));
  return bits;
}

// One store of 16 bytes to global memory, for where the compiler would split a plain one into four.
DEVICE void store_vector(void *to, const u32 (&x)[4]) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
               : "memory");
}

// Asks for a line of 128 bytes to be brought into the second-level cache.
DEVICE void prefetch(const void *line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

// ---- fp16. A u32 holds a half2, the first in its low bits.

DEVICE float to_float(half x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

DEVICE half to_half(float x) {
  half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

DEVICE u32 pack_half2(float first, float second) {
#if __CUDA_ARCH__ >= 800
  u32 result;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
  return result;
#else
  return to_half(first).bits | (u32)to_half(second).bits << 16;
#endif
}

DEVICE void unpack_half2(u32 pair, float &first, float &second) {
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(first), "=f"(second)
      : "r"(pair));
}

DEVICE u32 fma_half2(u32 x, u32 y, u32 z) {
  u32 result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(z));
  return result;
}

DEVICE u32 max_half2(u32 x, u32 y) {
#if __CUDA_ARCH__ >= 800
  u32 result;
  asm("max.f16x2 %0, %1, %2;" : "=r"(result) : "r"(x), "r"(y));
  return result;
#else
  float x0, x1, y0, y1;
  unpack_half2(x, x0, x1);
  unpack_half2(y, y0, y1);
  return pack_half2(fmaxf(x0, y0), fmaxf(x1, y1));
#endif
}

DEVICE u32 abs_half2(u32 pair) {
#if __CUDA_ARCH__ >= 800
  asm("abs.f16x2 %0, %0;" : "+r"(pair));  // which the assembler folds into the instruction that reads it
  return pair;
#else
  return pair & 0x7fff7fffu;
#endif
}

DEVICE bool has_infinite_half(u32 pair) {
  u32 found;
  asm("{.reg .pred low, high; setp.eq.f16x2 low|high, %1, %2; or.pred low, low, high; selp.u32 %0, 1, 0, low;}"
      : "=r"(found)
      : "r"(abs_half2(pair)), "r"(0x7c007c00u));
  return found;
}

// ---- Floats

// Both give NaN when x is NaN.
DEVICE float at_least(float x, float bound) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
#else
  return x < bound ? bound : x;
#endif
}

DEVICE float at_most(float x, float bound) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
#else
  return x > bound ? bound : x;
#endif
}

// Clamps and rounds two values. Rounding first gives the same, in fewer instructions.
DEVICE u32 pack_clamped_half2(float first, float second, float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if (low == 0) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    pair = pack_half2(first, second);
    if (low > -65536.0f) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack_half2(low, low)));
  }
  if (high < 65536.0f) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack_half2(high, high)));
  return pair;
#else
  return pack_half2(at_most(at_least(first, low), high), at_most(at_least(second, low), high));
#endif
}

// Good to a few units in the last place.
DEVICE float quick_sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

// These two are as good, and take subnormal numbers for zero.
DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// ---- int8. A u32 holds four.

// Each saturates.
DEVICE u32 pack_int8x4(int first, int second, int third, int fourth) {
#if __CUDA_ARCH__ >= 720
  u32 result;
  asm("{.reg .u32 high; cvt.pack.sat.s8.s32.b32 high, %4, %3, 0; cvt.pack.sat.s8.s32.b32 %0, %2, %1, high;}"
      : "=r"(result)
      : "r"(first), "r"(second), "r"(third), "r"(fourth));
  return result;
#else
  const auto byte = [](int x) { return (u32)min(max(x, -128), 127) & 0xff; };
  return byte(first) | byte(second) << 8 | byte(third) << 16 | byte(fourth) << 24;
#endif
}

#if __CUDA_ARCH__ >= 860
#define ROUNDS_INT8_QUICKLY
// Rounds to the nearest even and saturates, to signed bytes or to unsigned ones, in two machine instructions.
template <bool SIGNED>
DEVICE u32 pack_rounded_int8x4(const float *x) {
  int whole[4];
  for (int i = 0; i < 4; i++) asm("cvt.rni.s32.f32 %0, %1;" : "=r"(whole[i]) : "f"(x[i]));
  if (SIGNED) return pack_int8x4(whole[0], whole[1], whole[2], whole[3]);
  u32 result;
  asm("{.reg .u32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0; cvt.pack.sat.u8.s32.b32 %0, %2, %1, high;}"
      : "=r"(result)
      : "r"(whole[0]), "r"(whole[1]), "r"(whole[2]), "r"(whole[3]));
  return result;
}
#endif

// Each hexadecimal digit of `choice` names one of the eight bytes of x and y.
DEVICE u32 byte_perm(u32 x, u32 y, u32 choice) { return __byte_perm(x, y, choice); }

// From sm_61.
DEVICE int dp4a(u32 x, u32 y, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
  return sum;
}

DEVICE int dp4a_unsigned(u32 x, u32 signed_y, int sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(signed_y));
  return sum;
}

// ---- Warps. All 32 lanes must take part.

template <class T>
DEVICE T shuffle_xor(T value, int lanes) {
  return __shfl_xor_sync(0xffffffffu, value, lanes);
}

// ---- Copies of 16 aligned bytes from global to shared memory, or, reading nothing, of zeros when `inside` is false.
// They are complete for this thread after cp_async_wait_all, and for the others after a barrier.

DEVICE u32 shared_address(const void *pointer) {
#if __CUDACC_VER_MAJOR__ >= 11
  return (u32)__cvta_generic_to_shared(pointer);
#else
  u32 address;
  asm("{.reg .u64 wide; cvta.to.shared.u64 wide, %1; cvt.u32.u64 %0, wide;}" : "=r"(address) : "l"(pointer));
  return address;
#endif
}

DEVICE void cp_async(void *to, const void *from, bool inside = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
#else
  *(uint4 *)to = inside ? *(const uint4 *)from : make_uint4(0, 0, 0, 0);
#endif
}

DEVICE void cp_async_wait_all() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Copies can also be closed into groups, and waited for except for the NEWER latest groups.
DEVICE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int NEWER>
DEVICE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(NEWER) : "memory");
#endif
}

// ---- Tensor cores, from sm_75

// ldmatrix.x4: lanes 8i to 8i + 7 name the rows of matrix i.
DEVICE void ldmatrix(u32 (&matrices)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(shared_address(row))
               : "memory");
}

// The same, but each 8x8 matrix is transposed.
DEVICE void ldmatrix_transposed(u32 (&matrices)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(shared_address(row))
               : "memory");
}

// mma.m16n8k16: accum += x[16, 16] times y[16, 8].
DEVICE void mma_sync(float (&accum)[4], const u32 (&x)[4], u32 y0, u32 y1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y0), "r"(y1));
#else
  for (int i = 0; i < 2; i++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])
        : "r"(x[2 * i]), "r"(x[2 * i + 1]), "r"(i ? y1 : y0));
#endif
}

// mma.m16n8k32 in int8, whose fragments lie in their registers as those of fp16 do.
DEVICE void mma_sync(int (&accum)[4], const u32 (&x)[4], u32 y0, u32 y1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(accum[0]), "+r"(accum[1]), "+r"(accum[2]), "+r"(accum[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y0), "r"(y1));
#else
  for (int i = 0; i < 4; i++)
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(accum[i % 2 * 2]), "+r"(accum[i % 2 * 2 + 1])
        : "r"(x[i]), "r"(i < 2 ? y0 : y1));
#endif
}
