// What a whole block does together along one row: prefix sums, and taking the greatest keys in order.
#pragma once
#include "general.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

// The sum of `x` over this thread and those before it. `totals` has room for a number from each warp, and may be used
// again at once.
template <int THREADS, class T>
DEVICE T block_prefix_sum(T x, T *totals, T &total) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto across_warp = [=](T sum) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      const T earlier = __shfl_sync(ALL_LANES, sum, max(lane - distance, 0));
      if (lane >= distance) sum = sum_of(sum, earlier);
    }
    return sum;
  };
  x = across_warp(x);
  if (lane == 31) totals[warp] = x;
  __syncthreads();
  const T warps = across_warp(lane < THREADS / 32 ? totals[lane] : (T)0);
  __syncthreads();
  total = __shfl_sync(ALL_LANES, warps, 31);
  const T before = __shfl_sync(ALL_LANES, warps, max(warp - 1, 0));
  return warp ? sum_of(before, x) : x;
}

// ---- Keys. One is a value's rank above its position, so that the greatest key is the greatest and earliest value.

// NaN comes last, and the two zeros are equal.
DEVICE u32 rank_of(float x) {
  const u32 bits = x == 0 ? 0 : __float_as_uint(x);
  return x != x ? 0 : bits >> 31 ? ~bits : bits | 1u << 31;
}
DEVICE u32 rank_of(int x) { return (u32)x ^ 1u << 31; }
DEVICE float ranked_float(u32 rank) { return __uint_as_float(rank >> 31 ? rank ^ 1u << 31 : ~rank); }

// No key is 0, which therefore stands for none.
struct KeyFormat {
  int position_bits;
  DEVICE u64 key(u32 rank, int position) const { return (u64)rank << position_bits | (~(u32)position & mask()); }
  DEVICE int position(u64 key) const { return ~(u32)key & mask(); }
  DEVICE u32 rank(u64 key) const { return (u32)(key >> position_bits); }
  DEVICE u32 mask() const { return (1u << position_bits) - 1; }
};
DEVICE KeyFormat keys_for(int length) { return {32 - __clz(length)}; }

constexpr u64 ABOVE_ALL_KEYS = ~0ull;

// Takes a row's keys in descending order, up to one for each thread at a time. A row is never sorted whole: a radix
// select finds a threshold that few enough keys pass, and only those go through a bitonic sort. It lives in shared
// memory, and all threads call its members together.
template <int THREADS>
struct KeySorter {
  u64 keys[THREADS];
  int bins[THREADS], totals[32];
  int count, boundary_bin, above_boundary, in_boundary;

  // Loads go in batches, since the atomics that follow would keep each from starting before the last has ended.
  template <class KeyAt, class Visit>
  static DEVICE void for_each_key(int length, u64 below, KeyAt key_at, Visit visit) {
    constexpr int BATCH = 9;
    for (int first = threadIdx.x; first < length; first += BATCH * THREADS) {
      u64 batch[BATCH];
      EACH_LANE(BATCH) batch[lane] = key_at(min(first + lane * THREADS, length - 1));
      EACH_LANE(BATCH) if (first + lane * THREADS < length && batch[lane] && batch[lane] < below) visit(batch[lane]);
    }
  }

  // Gives the number of keys from `least` up to `below`, and stores as many as fit.
  template <class KeyAt>
  DEVICE int collect(int length, u64 least, u64 below, KeyAt key_at) {
    __syncthreads();
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for_each_key(length, below, key_at, [&](u64 key) {
      const int slot = key >= least ? atomicAdd(&count, 1) : THREADS;
      if (slot < THREADS) keys[slot] = key;
    });
    __syncthreads();
    return count;
  }

  // A threshold that from `wanted` to THREADS keys reach, out of more than THREADS. Each pass settles one digit of it.
  template <class KeyAt>
  DEVICE u64 find_threshold(int length, int wanted, u64 below, KeyAt key_at) {
    const int digit_bits = 31 - __clz(THREADS), bin = THREADS - 1 - threadIdx.x;
    u64 prefix = 0;
    for (int end = 32 + keys_for(length).position_bits, above = 0;;) {
      const int start = max(end - digit_bits, 0);
      bins[bin] = 0;
      __syncthreads();
      for_each_key(length, below, key_at, [&](u64 key) {
        if ((key ^ prefix) >> end == 0) atomicAdd(&bins[(key ^ prefix) >> start], 1);
      });
      __syncthreads();
      int all;
      const int own = bins[bin], reached = above + block_prefix_sum<THREADS>(own, totals, all);
      if (reached >= wanted && reached - own < wanted)
        boundary_bin = bin, above_boundary = reached - own, in_boundary = own;
      __syncthreads();
      prefix |= (u64)boundary_bin << start;
      above = above_boundary;
      if (above + in_boundary <= THREADS) return prefix;
      end = start;
    }
  }

  // Partners that lie in one warp meet by shuffles, and only the others through shared memory.
  DEVICE u64 sort(int taken) {
    const int thread = threadIdx.x;
    u64 key = thread < taken ? keys[thread] : 0;
    const bool takes_part = thread / 32 * 32 < 2 * taken;
    for (int run = 2; run < 2 * taken; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        u64 other = 0;
        if (distance >= 32) {
          __syncthreads();
          keys[thread] = key;
          __syncthreads();
          other = keys[thread ^ distance];
        } else if (takes_part) {
          other = __shfl_xor_sync(ALL_LANES, key, distance);
        }
        const bool keeps_greater = !(thread & distance) == !(thread & run);
        if (takes_part && (other > key) == keeps_greater) key = other;
      }
    }
    return key;
  }

  struct Taken {
    u64 key;  // this thread's, or 0
    int count;
    bool is_last;  // no key is left
  };

  // The greatest keys below `below`: at least `wanted` of them or half of THREADS, unless there are fewer.
  // `known_count` is how many there are, or 0 if that is not known.
  template <class KeyAt>
  DEVICE Taken take(int length, int wanted, u64 below, int known_count, KeyAt key_at) {
    const int all = known_count > THREADS ? known_count : collect(length, 0, below, key_at);
    const int taken = all <= THREADS ? all
                                     : collect(length, find_threshold(length, min(wanted, THREADS / 2), below, key_at),
                                               below, key_at);
    return {sort(taken), taken, taken == all};
  }

  // The least key that was taken, for every thread.
  DEVICE u64 least(const Taken &taken) {
    __syncthreads();
    if (threadIdx.x == taken.count - 1) keys[0] = taken.key;
    __syncthreads();
    return keys[0];
  }
};
