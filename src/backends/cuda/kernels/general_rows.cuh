// Softmax and normalisation. A TEAM of threads shares each row, and keeps it in registers when it is short enough.
#pragma once
#include "general_reduce.cuh"

template <class S, class A>
struct RowReducer {
  typedef Pack<float, S::WIDTH> Item;
  static constexpr int ROUNDS = S::ROUNDS;

  const A &a;
  const int member, items;
  const bool is_kept;
  bool exists;  // threads past the last row repeat the first, since shuffles and barriers need them
  u32 start;
  Item kept[ROUNDS];

  DEVICE explicit RowReducer(const A &arguments)
      : a(arguments),
        member(threadIdx.x % S::TEAM),
        items((int)S::length(a) / S::WIDTH),
        is_kept(items <= ROUNDS * S::TEAM) {
    const u32 row = blockIdx.x * (S::THREADS / S::TEAM) + threadIdx.x / S::TEAM;
    exists = row < S::rows(a);
    start = exists ? row * S::length(a) : 0;
    wait_for_inputs();
    if (!is_kept) return;
    UNROLL for (int i = 0; i < ROUNDS; i++) kept[i] =
        S::x(a, start + const_min(i * S::TEAM + member, items - 1) * S::WIDTH);
  }

  // Calls visit(position, elements) for this thread's share. A change to the elements lasts only if they are kept.
  template <class Visit>
  DEVICE void each(Visit visit) {
    if (is_kept) {
      UNROLL for (int i = 0; i < ROUNDS; i++) {
        if (i * S::TEAM + member < items) visit(start + (i * S::TEAM + member) * S::WIDTH, kept[i]);
      }
      return;
    }
    for (int item = member; item < items; item += S::TEAM) {
      Item x = S::x(a, start + item * S::WIDTH);
      visit(start + item * S::WIDTH, x);
    }
  }

  // Reduces term(element) over the row. Passes take turns between two shared buffers, which saves a barrier.
  template <class R, class Term>
  DEVICE float reduce(int pass, Term term) {
    R total[1] = {R::nothing()};
    each([&](u32, Item &x) { EACH_LANE(S::WIDTH) total[0].merge(R::of(term(x.at[lane]), 0)); });
    merge_team<1, S::TEAM>(total, (R *)shared_memory() + pass * (S::THREADS / 32), true);
    return total[0].result(S::length(a));
  }

  template <class Result>
  DEVICE void epilogue(Result result) {
    if (!exists) return;
    each([&](u32 position, Item &x) {
      EACH_LANE(S::WIDTH) x.at[lane] = result(x.at[lane]);
      S::epilogue(a, position, x);
    });
  }
};

// A maximum that passes over NaN, which reaches the result through the sum anyway.
struct Peak : Plain<float, Peak> {
  static DEVICE Peak nothing() { return of(-infinity(), 0); }
  DEVICE void merge(Peak other) { value = fmaxf(value, other.value); }
};

template <class S, class A>
DEVICE void run_softmax(const A &a) {
  RowReducer<S, A> row(a);
  const float peak = row.template reduce<Peak>(0, [](float x) { return x; });
  const float sum = row.template reduce<Sum<float>>(1, [=](float &x) {
    const float power = expf(x - peak);
    if (!S::LOGARITHM) x = power;
    return S::LOGARITHM && x - peak == 0 ? 0 : power;
  });
  // The greatest elements are counted apart, since their 1 would swallow what a logarithm near 0 depends on.
  const float ties =
      S::LOGARITHM ? row.template reduce<Sum<float>>(0, [=](float x) { return x - peak == 0 ? 1.0f : 0; }) : 0;
  const float factor = S::LOGARITHM ? log1pf(sum + (ties - 1)) : __fdividef(1.0f, sum);
  const bool is_kept = row.is_kept;
  row.epilogue([=](float x) { return S::LOGARITHM ? x - peak - factor : (is_kept ? x : expf(x - peak)) * factor; });
}

template <class S, class A>
DEVICE void run_normalize(const A &a) {
  RowReducer<S, A> row(a);
  const float mean = S::UNCENTRED ? 0 : row.template reduce<Mean<float>>(0, [](float x) { return x; });
  const float variance = row.template reduce<Mean<float>>(1, [=](float x) { return (x - mean) * (x - mean); });
  const float factor = 1 / sqrtf(variance + S::epsilon());
  row.epilogue([=](float x) { return (x - mean) * factor; });
}
