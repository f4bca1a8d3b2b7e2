// Hopper's own instructions: mbarriers, TMA, clusters, and the fences around wgmma. Addresses in shared memory are
// 32-bit offsets here.
#pragma once
#include "common.cuh"

DEVICE void mbarrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes new mbarriers visible to TMA and to the cluster; a block-wide barrier must follow.
DEVICE void mbarrier_init_fence() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and makes the phase wait for this many bytes of copies as well.
DEVICE void mbarrier_arrive_expect_tx(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. A new barrier counts as having ended an odd one.
DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

// True in one lane of the warp, in a way that lets the compiler keep that lane's values in uniform registers.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

DEVICE void prefetch_tensor_map(const TensorMap *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

DEVICE void tma_load_bulk(u32 to, const void *from, int bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

DEVICE void tma_load_2d(u32 to, const TensorMap *map, int channel, int pixel, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(map), "r"(channel), "r"(pixel), "r"(barrier)
      : "memory");
}

// One box of a tensor of rank 4. What lies outside the tensor arrives as zeros.
DEVICE void tma_load_4d(u32 to, const TensorMap *map, int x, int y, int z, int w, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(to),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier)
      : "memory");
}

// Copies what one tap sees from successive places of the window, starting with its corner at (n, y, x).
DEVICE void tma_load_im2col(u32 to, const TensorMap *map, int channel, int n, int y, int x, int tap_y, int tap_x,
                            u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
      "%5}], [%6], {%7, %8};" ::"r"(to),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(n), "r"(barrier), "h"((unsigned short)tap_x),
      "h"((unsigned short)tap_y)
      : "memory");
}

DEVICE void tma_prefetch(const void *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// A barrier over all threads of a cluster, split into its arrival and its wait.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Where a place in shared memory is for the cluster's block `rank`.
DEVICE u32 map_shared_rank(int rank, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Writes four floats into the shared memory of a block of the cluster, and counts them at its barrier.
DEVICE void st_async(u32 to, u32 barrier, const float *x) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
      "r"(barrier), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3])
      : "memory");
}

// Waits as mbarrier_wait does, for what other blocks have sent.
DEVICE void mbarrier_wait_cluster(u32 barrier, u32 parity = 0) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1; @!done bra "
      "again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// A barrier for some of a block's threads, at which those that only arrive do not wait.
DEVICE void named_barrier_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
DEVICE void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// A warpgroup gives registers back to the block, or waits for more.
template <int REGISTERS>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Describes a matrix whose rows of ROW_BYTES (64 or 128) are swizzled by that width.
template <int ROW_BYTES>
DEVICE u64 matrix_descriptor(u32 address) {
  return (address & 0x3ffff) >> 4 | 1ull << 16 | (u64)(8 * ROW_BYTES >> 4) << 32 |
         (ROW_BYTES == 128 ? 1ull : 2ull) << 62;
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of the accumulators across the instructions above.
template <int COUNT>
DEVICE void fence_operands(float (&accum)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(accum[i])::"memory");
}
template <class Word, int COUNT>
DEVICE void fence_operands(Word (&accum)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(accum[i])::"memory");
}
