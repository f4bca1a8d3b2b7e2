// The backend's kernels/ptx.cuh, for the host. That file says what each function means.
#pragma once
#include "builtins.cuh"

#define DEVICE inline
#define GRID_CONSTANT
#define KERNEL(threads, blocks_per_multiprocessor)                                            \
  EXPORT const KernelFacts facts = {sizeof(Arguments), threads};                              \
  DEVICE void body(const Arguments &a);                                                       \
  EXPORT void step(const Arguments &a) { is_surplus_block(a) ? wait_for_inputs() : body(a); } \
  DEVICE void body(const Arguments &a)

typedef unsigned int u32;
typedef unsigned long long u64;

struct half {
  unsigned short bits;
};

DEVICE char *shared_memory() { return machine->shared; }
DEVICE void wait_for_inputs() { machine->wait_for_inputs(); }

DEVICE u64 load_constant(const u64 *from) { return machine->load_constant(from); }

// ---- fp16

DEVICE float to_float(half x) { return machine->from_half(x.bits); }
DEVICE half to_half(float x) { return {machine->to_half(x)}; }
DEVICE u32 pack_half2(float first, float second) { return to_half(first).bits | (u32)to_half(second).bits << 16; }

DEVICE void unpack_half2(u32 pair, float &first, float &second) {
  first = machine->from_half(pair);
  second = machine->from_half(pair >> 16);
}

DEVICE u32 fma_half2(u32 x, u32 y, u32 z) {
  return machine->fma_half(x, y, z) | (u32)machine->fma_half(x >> 16, y >> 16, z >> 16) << 16;
}

DEVICE u32 max_half2(u32 x, u32 y) {
  float x0, x1, y0, y1;
  unpack_half2(x, x0, x1);
  unpack_half2(y, y0, y1);
  return pack_half2(fmaxf(x0, y0), fmaxf(x1, y1));
}

DEVICE u32 abs_half2(u32 pair) { return pair & 0x7fff7fffu; }
DEVICE bool has_infinite_half(u32 pair) { return (pair & 0x7fff) == 0x7c00 || (pair >> 16 & 0x7fff) == 0x7c00; }

// ---- Floats

DEVICE float at_least(float x, float bound) { return x < bound ? bound : x; }
DEVICE float at_most(float x, float bound) { return x > bound ? bound : x; }
DEVICE u32 pack_clamped_half2(float first, float second, float low, float high) {
  return pack_half2(at_most(at_least(first, low), high), at_most(at_least(second, low), high));
}
DEVICE void prefetch(const void *) {}
DEVICE float quick_sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
DEVICE float quick_exp2(float x) { return exp2f(x); }
DEVICE float quick_reciprocal(float x) { return 1 / x; }
DEVICE void store_vector(void *to, const u32 (&x)[4]) { *(uint4 *)to = {x[0], x[1], x[2], x[3]}; }

// ---- Bytes

DEVICE u32 pack_int8x4(int first, int second, int third, int fourth) {
  const auto byte = [](int x) { return (u32)min(max(x, -128), 127) & 0xff; };
  return byte(first) | byte(second) << 8 | byte(third) << 16 | byte(fourth) << 24;
}

#if __CUDA_ARCH__ >= 860
#define ROUNDS_INT8_QUICKLY
template <bool SIGNED>
DEVICE u32 pack_rounded_int8x4(const float *x) {
  u32 result = 0;
  for (int i = 0; i < 4; i++) {
    const float whole = x[i] == x[i] ? fminf(fmaxf(rintf(x[i]), SIGNED ? -128 : 0), SIGNED ? 127 : 255) : 0;
    result |= ((u32)(int)whole & 0xff) << 8 * i;
  }
  return result;
}
#endif

DEVICE u32 byte_perm(u32 x, u32 y, u32 choice) {
  u32 result = 0;
  for (int i = 0; i < 4; i++) result |= (((u64)y << 32 | x) >> (choice >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

DEVICE int dp4a(u32 x, u32 y, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(x >> shift) * (signed char)(y >> shift);
  return sum;
}

DEVICE int dp4a_unsigned(u32 x, u32 signed_y, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (unsigned char)(x >> shift) * (signed char)(signed_y >> shift);
  return sum;
}

// ---- Warps

template <class T>
DEVICE T shuffle_xor(T value, int lanes) {
  return __shfl_xor_sync(0xffffffffu, value, lanes);
}

// ---- Copies

DEVICE void cp_async(void *to, const void *from, bool inside = true) {
  machine->cp_async(to, inside ? from : nullptr, 16);
}

DEVICE void cp_async_wait_all() { machine->cp_async_wait(-1); }
DEVICE void cp_async_commit() { machine->cp_async_commit(); }

template <int NEWER>
DEVICE void cp_async_wait() {
  machine->cp_async_wait(NEWER);
}

// ---- Tensor cores

#if __CUDA_ARCH__ >= 750
DEVICE void ldmatrix(u32 (&matrices)[4], const void *row) { machine->ldmatrix(matrices, 4, row); }

// Element (r, c) of a matrix is in lane 4 * r + c / 2, and a lane wants rows 2 * (lane % 4) onwards of column lane / 4.
DEVICE void ldmatrix_transposed(u32 (&matrices)[4], const void *row) {
  ldmatrix(matrices, row);
  const u32 column = threadIdx.x % 32 / 4, first_row = threadIdx.x % 4 * 2;
  const Offer *offers = machine->exchange(matrices, sizeof matrices);
  for (int i = 0; i < 4; i++) {
    matrices[i] = 0;
    for (u32 r = 0; r < 2; r++)
      matrices[i] |= (((const u32 *)offers[4 * (first_row + r) + column / 2].bytes)[i] >> column % 2 * 16 & 0xffff)
                     << 16 * r;
  }
}

DEVICE void mma_sync(float (&accum)[4], const u32 (&x)[4], u32 y0, u32 y1) { machine->mma_sync(accum, x, y0, y1); }

// Lane 4 * g + m holds depths 4 * m onwards, and 16 more, of x's rows g and g + 8 and of y's column g.
DEVICE void mma_sync(int (&accum)[4], const u32 (&x)[4], u32 y0, u32 y1) {
  const u32 own[6] = {x[0], x[1], x[2], x[3], y0, y1}, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const Offer *offers = machine->exchange(own, sizeof own);
  for (int i = 0; i < 4; i++) {
    for (int holder = 0; holder < 4; holder++) {
      const u32 *rows = (const u32 *)offers[4 * group + holder].bytes;
      const u32 *column = (const u32 *)offers[4 * (2 * member + i % 2) + holder].bytes;
      accum[i] = dp4a(rows[i / 2], column[4], dp4a(rows[2 + i / 2], column[5], accum[i]));
    }
  }
}
#else
// A kernel that reaches these fails to load, as it would fail to assemble.
void ldmatrix(u32 (&matrices)[4], const void *row);
void ldmatrix_transposed(u32 (&matrices)[4], const void *row);
void mma_sync(float (&accum)[4], const u32 (&x)[4], u32 y0, u32 y1);
void mma_sync(int (&accum)[4], const u32 (&x)[4], u32 y0, u32 y1);
#endif
