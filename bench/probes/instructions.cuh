// The instructions that the probes need and Kiln's ptx.cuh and hopper.cuh lack.
#pragma once
#include "hopper.cuh"

// ---- Any GPU with mma.sync

DEVICE float minus_infinity() { return __int_as_float(0xff800000); }

DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float LOG2_E = 1.4426950408889634f;

// ldmatrix.x4.trans: as ldmatrix, but each 8x8 matrix is transposed.
DEVICE void load_transposed_matrices(u32 (&matrices)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(shared_address(row))
               : "memory");
}

// One store of 16 bytes. In these kernels nvcc splits a plain one, such as store<8>'s, into four.
DEVICE void store_vector(void *to, const u32 (&x)[4]) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
               : "memory");
}

DEVICE void store_fp16(half *to, const Floats<8> &x) {
  Stored<half, 8> stored;
  stored.set(x);
  store_vector(to, stored.pairs.at);
}

// Atomic among all blocks, and in no order with other accesses.
DEVICE u64 load_relaxed(const u64 *from) {
  u64 x;
  asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(x) : "l"(from) : "memory");
  return x;
}
DEVICE void store_relaxed(u64 *to, u64 x) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(x) : "memory");
}

// Fragment `i` of a row of them, as mma.sync takes it.
template <class T, int N>
DEVICE T (&fragment(T (&all)[N], int i))[4] {
  return *(T(*)[4])(all + 4 * i);
}

// ---- Hopper

// A TMA load of one box of a tensor of rank 4. What lies outside the tensor arrives as zeros.
DEVICE void copy_box(u32 to, const TensorMap *map, int x, int y, int z, int w, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(to),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier)
      : "memory");
}

// As mbarrier_wait_cluster, for a barrier that is used more than once.
DEVICE void mbarrier_wait_cluster(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1; @!done bra "
      "again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

DEVICE void named_barrier_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
DEVICE void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

template <int REGISTERS>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int COUNT>
DEVICE void fence_operands(u32 (&operands)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(operands[i])::"memory");
}

// wgmma.m64nNk16, in the two forms that attention needs. Kiln prints such wrappers; here macros do.
//   wgmma(d, a, b, accumulate)   A and B are descriptors of K-major matrices in shared memory
//   wgmma(d, a, b)               A is in registers, and B is N-major; it always accumulates
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_56 \
  NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_64 NAMES_56 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_104                                                                             \
  NAMES_64                                                                                    \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85," \
  "%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103"
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define EIGHT(i) FOUR(i), FOUR(i + 4)
#define OPERANDS_16 EIGHT(0), EIGHT(8)
#define OPERANDS_32 OPERANDS_16, EIGHT(16), EIGHT(24)
#define OPERANDS_56 OPERANDS_32, EIGHT(32), EIGHT(40), EIGHT(48)
#define OPERANDS_64 OPERANDS_56, EIGHT(56)
#define OPERANDS_104 OPERANDS_64, EIGHT(64), EIGHT(72), EIGHT(80), EIGHT(88), EIGHT(96)

#define WGMMA_FROM_SHARED(N, COUNT, A_AND_B, ACCUMULATE)                                                 \
  DEVICE void wgmma(float(&d)[COUNT], u64 a, u64 b, bool accumulate) {                                   \
    asm volatile("{.reg .pred p; setp.ne.b32 p, " ACCUMULATE ", 0; wgmma.mma_async.sync.aligned.m64n" #N \
                 "k16.f32.f16.f16 {" NAMES_##COUNT "}, " A_AND_B ", p, 1, 1, 0, 0;}"                     \
                 : OPERANDS_##COUNT                                                                      \
                 : "l"(a), "l"(b), "r"((int)accumulate));                                                \
  }
#define WGMMA_FROM_REGISTERS(N, COUNT, A_AND_B)                                                           \
  DEVICE void wgmma(float(&d)[COUNT], const u32(&a)[4], u64 b) {                                          \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" NAMES_##COUNT "}, " A_AND_B   \
                                                                                          ", 1, 1, 1, 1;" \
                 : OPERANDS_##COUNT                                                                       \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                   \
  }
WGMMA_FROM_SHARED(64, 32, "%32, %33", "%34")
WGMMA_FROM_SHARED(112, 56, "%56, %57", "%58")
WGMMA_FROM_SHARED(128, 64, "%64, %65", "%66")
WGMMA_FROM_SHARED(208, 104, "%104, %105", "%106")
WGMMA_FROM_REGISTERS(32, 16, "{%16, %17, %18, %19}, %20")
WGMMA_FROM_REGISTERS(64, 32, "{%32, %33, %34, %35}, %36")
WGMMA_FROM_REGISTERS(128, 64, "{%64, %65, %66, %67}, %68")
