// Reductions. A team of PARTS threads shares each run, and SIDE_BY_SIDE teams interleave to read neighbouring columns.
#pragma once
#include "general.cuh"

// A reduction has a value for nothing and one for an element, merges two, and shuffles itself between lanes.
// It accumulates in T what it reads as Element.
template <class T, class Self>
struct Plain {
  T value;
  static DEVICE Self of(T x, int) {
    Self self;
    self.value = x;
    return self;
  }
  DEVICE Self shuffled(int lanes) const { return of(shuffle_xor(value, lanes), 0); }
  DEVICE T result(int) const { return value; }
};

template <class T, class Element = T>
struct Sum : Plain<T, Sum<T, Element>> {
  static DEVICE Sum nothing() { return Sum::of(0, 0); }
  DEVICE void merge(Sum other) { this->value = sum_of(this->value, other.value); }
};

template <class T, class Element = T>
struct Mean : Plain<T, Mean<T, Element>> {
  static DEVICE Mean nothing() { return Mean::of(0, 0); }
  DEVICE void merge(Mean other) { this->value = sum_of(this->value, other.value); }
  DEVICE T result(int length) const { return NumericLimits<T>::IS_REAL || length ? this->value / (T)length : 0; }
};

template <class T, class Element = T>
struct Product : Plain<T, Product<T, Element>> {
  static DEVICE Product nothing() { return Product::of(1, 0); }
  DEVICE void merge(Product other) { this->value = product_of(this->value, other.value); }
};

// The value that every element beats or equals.
template <class Element, int SIGN>
DEVICE Element last_in_order() {
  return SIGN > 0 ? NumericLimits<Element>::const_min() : NumericLimits<Element>::greatest();
}

// NaN wins.
template <class T, class Element, int SIGN>
struct Extreme : Plain<T, Extreme<T, Element, SIGN>> {
  static DEVICE Extreme nothing() { return Extreme::of((T)last_in_order<Element, SIGN>(), 0); }
  DEVICE void merge(Extreme other) {
    const T x = other.value;
    if ((SIGN > 0 ? x > this->value : x < this->value) || x != x) this->value = x;
  }
};

// NaN never wins, and the earlier of two equals does.
template <class T, class Element, int SIGN>
struct ArgExtreme {
  T value;
  int position;
  static DEVICE ArgExtreme nothing() { return {(T)last_in_order<Element, SIGN>(), 0}; }
  static DEVICE ArgExtreme of(T x, int where) { return {x, where}; }
  DEVICE ArgExtreme shuffled(int lanes) const { return {shuffle_xor(value, lanes), shuffle_xor(position, lanes)}; }
  DEVICE void merge(ArgExtreme other) {
    if ((SIGN > 0 ? other.value > value : other.value < value) || (other.value == value && other.position < position))
      *this = other;
  }
  DEVICE int result(int) const { return position; }
};

template <class T, class Element>
using Min = Extreme<T, Element, -1>;
template <class T, class Element>
using Max = Extreme<T, Element, 1>;
template <class T, class Element>
using ArgMin = ArgExtreme<T, Element, -1>;
template <class T, class Element>
using ArgMax = ArgExtreme<T, Element, 1>;

// Merges N reductions over the threads that are STEP apart in each SPAN of the block, which all must call it. Threads
// that say they `need` the result get it. A span of several warps uses STEP * N reductions of `shared` for each.
template <int STEP, int SPAN, class R, int N>
DEVICE void merge_team(R (&mine)[N], R *shared, bool need) {
  UNROLL for (int lanes = STEP; lanes < const_min(SPAN, 32); lanes *= 2) {
    EACH_LANE(N) mine[lane].merge(mine[lane].shuffled(lanes));
  }
  if (SPAN <= 32) return;
  const int column = threadIdx.x % STEP, first_warp = threadIdx.x / SPAN * (SPAN / 32);
  if (threadIdx.x % 32 < STEP) EACH_LANE(N) shared[(threadIdx.x / 32 * STEP + column) * N + lane] = mine[lane];
  __syncthreads();
  if (!need) return;
  EACH_LANE(N) mine[lane] = shared[(first_warp * STEP + column) * N + lane];
  UNROLL for (int warp = 1; warp < SPAN / 32; warp++) {
    EACH_LANE(N) mine[lane].merge(shared[((first_warp + warp) * STEP + column) * N + lane]);
  }
}

// A load holds WIDTH elements of one run when `inner` is 1, and else one element of each of WIDTH runs.
template <class S, class A>
DEVICE void run_reduce(const A &a) {
  typedef typename S::Reduction R;
  constexpr int SPAN = S::SIDE_BY_SIDE * S::PARTS, ALONG = S::WIDTH / S::RESULTS, BATCH = S::BATCH;
  const int items = (int)S::length(a) / ALONG, rounds = divide_up(items, S::PARTS);
  const u32 column =
      block_number(a) * (S::THREADS / S::PARTS) + threadIdx.x / SPAN * S::SIDE_BY_SIDE + threadIdx.x % S::SIDE_BY_SIDE;
  const int part = threadIdx.x % SPAN / S::SIDE_BY_SIDE;
  const u32 result = (column < S::columns(a) ? column : 0) * S::RESULTS;
  const u32 start = result / S::inner(a) * S::length(a) * S::inner(a) + result % S::inner(a);
  R totals[S::RESULTS];
  EACH_LANE(S::RESULTS) totals[lane] = R::nothing();
  wait_for_inputs();

  // Past the end a thread loads the last item again, so that no branch comes between the loads of a batch.
  for (int round = 0; round < rounds; round += BATCH) {
    decltype(S::x(a, 0)) x[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      x[i] = S::x(a, start + const_min((round + i) * S::PARTS + part, items - 1) * ALONG * S::inner(a));
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int item = (round + i) * S::PARTS + part;
      if (item < items)
        EACH_LANE(S::WIDTH) totals[lane % S::RESULTS].merge(R::of(x[i].at[lane], item * ALONG + lane % ALONG));
    }
  }
  const bool stores = part == 0 && column < S::columns(a);
  merge_team<S::SIDE_BY_SIDE, SPAN>(totals, (R *)shared_memory(), stores);
  if (!stores) return;
  Pack<decltype(totals[0].result(0)), S::RESULTS> results;
  EACH_LANE(S::RESULTS) results.at[lane] = totals[lane].result(S::length(a));
  S::epilogue(a, result, results);
}
