// Scans, top-k and scatters, in which each thread walks a whole axis by itself.
#pragma once
#include "general.cuh"

template <class S, class A>
DEVICE void run_scan(const A &a) {
  const u32 thread = thread_number<S>(a), run = thread * S::WIDTH;
  wait_for_inputs();
  if (thread >= S::count(a)) return;
  typedef typename S::Number Number;
  Pack<Number, S::WIDTH> total;
  EACH_LANE(S::WIDTH) total.at[lane] = S::PRODUCT ? 1 : 0;
  for (int i = 0; i < S::length(a); i++) {
    const u32 position =
        (run / S::inner(a) * S::length(a) + (S::REVERSE ? S::length(a) - 1 - i : i)) * S::inner(a) + run % S::inner(a);
    const auto x = S::x(a, position);
    if (S::EXCLUSIVE) S::epilogue(a, position, total);
    EACH_LANE(S::WIDTH)
    total.at[lane] =
        S::PRODUCT ? product_of<Number>(total.at[lane], x.at[lane]) : sum_of<Number>(total.at[lane], x.at[lane]);
    if (!S::EXCLUSIVE) S::epilogue(a, position, total);
  }
}

// NaN sorts last, so that the order is total and every place has its element.
template <class T>
DEVICE bool sorts_before(T x, T y, bool earlier) {
  return y != y ? x == x || earlier : x > y || (x == y && earlier);
}

// Each element counts those that sort before it, and gives up at K.
template <class S, class A>
DEVICE void run_top_k(const A &a) {
  constexpr int BATCH = 8 * S::WIDTH;
  const u32 thread = thread_number<S>(a), row = thread / S::length(a), position = thread % S::length(a);
  wait_for_inputs();
  if (thread >= S::count(a)) return;
  const auto around = S::x(a, thread / S::WIDTH * S::WIDTH);
  auto mine = around.at[0];
  EACH_LANE(S::WIDTH) mine = position % S::WIDTH == lane ? around.at[lane] : mine;
  int rank = 0;
  for (u32 first = 0; first < S::length(a) && rank < S::k(a); first += BATCH) {
    UNROLL for (int i = 0; i < BATCH; i += S::WIDTH) {
      const bool inside = first + i < S::length(a);
      const auto others = S::x(a, row * S::length(a) + (inside ? first + i : 0));
      EACH_LANE(S::WIDTH) rank += inside && sorts_before(others.at[lane], mine, first + i + lane < position);
    }
  }
  if (rank < S::k(a)) S::epilogue(a, row * S::k(a) + rank, Pack<int, 1>{{(int)position}});
}

// Each element looks through all the updates for its own, which keeps them in order with no atomics.
template <class S, class A>
DEVICE void run_scatter(const A &a) {
  const u32 thread = thread_number<S>(a), position = thread * S::WIDTH;
  wait_for_inputs();
  if (thread >= S::count(a)) return;
  auto x = S::x(a, position);
  for (int i = 0; i < S::update_count(a); i++) {
    if ((u32)S::indices(a, i).at[0] != position / S::inner(a)) continue;
    const auto update = S::updates(a, i * S::inner(a) + position % S::inner(a));
    EACH_LANE(S::WIDTH) x.at[lane] = S::combine(update.at[lane], x.at[lane]);
  }
  S::epilogue(a, position, x);
}
