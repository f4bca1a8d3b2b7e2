// Top-k, running sums and compaction, with a block for each row.
#pragma once
#include "block_select.cuh"

template <class S, class A>
DEVICE void run_long_top_k(const A &a) {
  __shared__ KeySorter<S::THREADS> sorter;
  const u32 row = block_number(a);
  wait_for_inputs();
  if (row >= S::rows(a)) return;
  const int length = S::length(a), k = S::k(a);
  const KeyFormat format = keys_for(length);
  const auto key_at = [&](int i) { return format.key(rank_of(S::x(a, row * length + i).at[0]), i); };
  u64 below = ABOVE_ALL_KEYS;
  for (int done = 0; done < min(k, length);) {
    const auto taken = sorter.take(length, k - done, below, length - done, key_at);
    const int place = done + threadIdx.x;
    if (taken.key && place < k) S::epilogue(a, row * k + place, Pack<int, 1>{{format.position(taken.key)}});
    done += taken.count;
    if (done < k) below = sorter.least(taken);
  }
}

// Calls `visit(i, x, before)` for each element x of a row, with the sum of those before it, and gives the sum of all.
template <int THREADS, class T, class Load, class Visit>
DEVICE T walk_with_sums(int length, Load load, Visit visit) {
  constexpr int ITEMS = 8;
  __shared__ T totals[32], sums[THREADS];
  T carried = 0;
  for (int start = 0; start < length; start += min(THREADS * ITEMS, length - start)) {
    const int first = threadIdx.x * ITEMS, left = length - start;
    T x[ITEMS], own = 0, total;
    EACH_LANE(ITEMS) x[lane] = first + lane < left ? (T)load(start + first + lane) : (T)0;
    EACH_LANE(ITEMS) own = sum_of(own, x[lane]);
    // Subtracting its own sum would not undo a real's rounding, or an infinity, so a thread reads its neighbour's.
    sums[threadIdx.x] = block_prefix_sum<THREADS>(own, totals, total);
    __syncthreads();
    T before = threadIdx.x ? sum_of(carried, sums[threadIdx.x - 1]) : carried;
    EACH_LANE(ITEMS) {
      if (first + lane < left) visit(start + first + lane, x[lane], before);
      before = sum_of(before, x[lane]);
    }
    carried = sum_of(carried, total);
  }
  return carried;
}

template <class S, class A>
DEVICE void run_long_scan(const A &a) {
  typedef typename S::Number Number;
  const u32 row = block_number(a);
  wait_for_inputs();
  if (row >= S::rows(a)) return;
  const int length = S::length(a);
  const auto place = [&](int i) { return row * length + (S::REVERSE ? length - 1 - i : i); };
  walk_with_sums<S::THREADS, Number>(
      length, [&](int i) { return S::x(a, place(i)).at[0]; },
      [&](int i, Number x, Number before) {
        S::epilogue(a, place(i), Pack<Number, 1>{{S::EXCLUSIVE ? before : sum_of(before, x)}});
      });
}

template <class S, class A>
DEVICE void run_compact(const A &a) {
  const u32 row = block_number(a);
  wait_for_inputs();
  if (row >= S::rows(a)) return;
  const int length = S::length(a);
  const int found = walk_with_sums<S::THREADS, int>(
      length, [&](int i) { return S::x(a, row * length + i).at[0]; },
      [&](int i, int is_true, int before) {
        if (is_true) S::epilogue(a, row * length + before, Pack<int, 1>{{i}});
      });
  for (u32 i = found + threadIdx.x; i < length; i += S::THREADS) S::epilogue(a, row * length + i, Pack<int, 1>{{-1}});
}
