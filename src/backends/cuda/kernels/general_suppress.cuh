// Non-maximum suppression, with a block for each class of each image.
#pragma once
#include "block_select.cuh"

// A box as graph/overlap.h has it, whose roundings these follow, so nothing may be fused.
struct CornerBox {
  float top, left, bottom, right, area;

  static DEVICE float lesser(float a, float b) { return b < a ? b : a; }
  static DEVICE float greater(float a, float b) { return a < b ? b : a; }

  template <class S, class A>
  static DEVICE CornerBox load(const A &a, u32 start) {
    const auto x = S::boxes(a, start);
    CornerBox box = {lesser(x.at[0], x.at[2]), lesser(x.at[1], x.at[3]), greater(x.at[0], x.at[2]),
                     greater(x.at[1], x.at[3])};
    box.area = __fmul_rn(box.bottom - box.top, box.right - box.left);
    return box;
  }

  template <class S, class A>
  DEVICE float overlap(const A &, const CornerBox &b) const {
    const float shared = __fmul_rn(greater(lesser(bottom, b.bottom) - greater(top, b.top), 0),
                                   greater(lesser(right, b.right) - greater(left, b.left), 0));
    return shared == 0 || area <= 0 || b.area <= 0 ? 0 : __fdiv_rn(shared, __fadd_rn(area, b.area) - shared);
  }
};

// A box whose overlaps are a row of a table.
struct TabledBox {
  u32 row;

  template <class S, class A>
  static DEVICE TabledBox load(const A &, u32 start) {
    return {start};
  }
  template <class S, class A>
  DEVICE float overlap(const A &a, const TabledBox &b) const {
    return S::boxes(a, row + b.row / S::length(a) % S::length(a)).at[0];
  }
};

// One block's share of the operands and the result.
template <class S, class A>
struct SuppressionRow {
  typedef typename S::Box Box;
  const A &a;
  u32 row;

  DEVICE float score(int box) const {
    return S::scores(a, row / S::classes(a) * S::score_image(a) + row % S::classes(a) * S::score_class(a) +
                            box * S::score_box(a))
        .at[0];
  }
  DEVICE Box box(int box) const {
    return Box::template load<S>(
        a, row / S::classes(a) * S::box_image(a) + row % S::classes(a) * S::box_class(a) + box * S::box_box(a));
  }
  DEVICE void give(int place, int box, float score) const {
    typedef typename S::Result Result;
    S::epilogue(a, row * S::most(a) + place, Pack<Result, 1>{{S::GIVES_SCORES ? (Result)score : (Result)box}});
  }
  DEVICE void pad(int selected) const {
    for (int place = selected + threadIdx.x; place < S::most(a); place += S::THREADS) give(place, -1, 0);
  }
};

// Which of a warp's candidates are selected. `rivals` has a bit for each earlier lane whose box would drop this one's.
// Lane i's verdict is final after i rounds at the latest, and most chains of rivals are short.
DEVICE u32 select_in_warp(bool is_alive, u32 rivals) {
  for (u32 kept = __ballot_sync(ALL_LANES, is_alive);;) {
    const u32 next = __ballot_sync(ALL_LANES, is_alive && !(rivals & kept));
    if (next == kept) return kept;
    kept = next;
  }
}

// The candidates come in order of their scores, one to a thread. The warps then settle theirs in turn, and after each
// the later warps drop what it has selected against. So the serial part is a barrier for every 32 candidates.
template <class S, class A>
DEVICE void run_suppress(const A &a) {
  typedef typename S::Box Box;
  __shared__ KeySorter<S::THREADS> sorter;
  __shared__ Box boxes[S::THREADS];
  __shared__ u32 kept_by_warp[32];
  const SuppressionRow<S, A> own = {a, block_number(a)};
  wait_for_inputs();
  if (own.row >= S::rows(a)) return;
  const int length = S::length(a), most = S::most(a), thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  const float iou_threshold = S::iou_threshold(a, 0).at[0], score_threshold = S::score_threshold(a, 0).at[0];
  const KeyFormat format = keys_for(length);
  const auto key_at = [&](int i) {
    const float score = own.score(i);
    return score > score_threshold ? format.key(rank_of(score), i) : 0;
  };
  Box *const earlier = (Box *)S::scratch(a) + own.row * most;
  int selected = 0;
  for (u64 below = ABOVE_ALL_KEYS; selected < most;) {
    const auto taken = sorter.take(length, S::THREADS / 2, below, 0, key_at);
    bool is_alive = taken.key;
    const Box box = boxes[thread] = is_alive ? own.box(format.position(taken.key)) : Box{};
    const auto is_dropped_by = [&](const Box &other) { return box.template overlap<S>(a, other) > iou_threshold; };
    for (int i = 0; i < selected && is_alive; i++) is_alive = !is_dropped_by(earlier[i]);
    __syncthreads();
    u32 rivals = 0;
    for (int i = 0; i < lane && is_alive; i++) rivals |= (u32)is_dropped_by(boxes[warp * 32 + i]) << i;
    for (int turn = 0; turn * 32 < taken.count && selected < most; turn++) {
      if (warp == turn) {
        const u32 kept = select_in_warp(is_alive, rivals);
        const int place = selected + __popc(kept & ((1u << lane) - 1));
        if (lane == 0) kept_by_warp[turn] = kept;
        if (kept >> lane & 1 && place < most) {
          own.give(place, format.position(taken.key), ranked_float(format.rank(taken.key)));
          if (!taken.is_last) earlier[place] = box;
        }
      }
      __syncthreads();
      const u32 kept = kept_by_warp[turn];
      selected += __popc(kept);
      if (warp <= turn || !is_alive || selected >= most) continue;
#pragma unroll 8
      for (int i = 0; i < 32; i++) is_alive &= !(kept >> i & 1 && is_dropped_by(boxes[turn * 32 + i]));
    }
    if (taken.is_last) break;
    below = sorter.least(taken);
  }
  own.pad(selected);
}

template <int THREADS>
DEVICE u64 block_greatest(u64 key, u64 *bests) {
  const auto across_warp = [](u64 best) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) best =
        max(best, __shfl_xor_sync(ALL_LANES, best, distance));
    return best;
  };
  key = across_warp(key);
  __syncthreads();
  if (threadIdx.x % 32 == 0) bests[threadIdx.x / 32] = key;
  __syncthreads();
  return across_warp(threadIdx.x % 32 < THREADS / 32 ? bests[threadIdx.x % 32] : 0);
}

// Each selection changes the order of the rest, so every round decays all the scores and finds the greatest. A score
// that has been dropped is NaN. A negative one rises as it decays, which the op sees only once that box comes up.
template <class S, class A>
DEVICE void run_soft_suppress(const A &a) {
  __shared__ u64 bests[32];
  const SuppressionRow<S, A> own = {a, block_number(a)};
  wait_for_inputs();
  if (own.row >= S::rows(a)) return;
  const int length = S::length(a);
  const float iou_threshold = S::iou_threshold(a, 0).at[0], score_threshold = S::score_threshold(a, 0).at[0];
  const float sigma = S::sigma(a, 0).at[0], scale = sigma > 0 ? __fdiv_rn(-0.5f, sigma) : 0;
  const float dropped = __uint_as_float(0x7fc00000u);
  const KeyFormat format = keys_for(length);
  float *const scores = (float *)S::scratch(a) + own.row * length;
  typename S::Box latest = {};
  int selected = 0;
  for (; selected < S::most(a); selected++) {
    u64 best = 0;
    for (int i = threadIdx.x; i < length; i += S::THREADS) {
      float score = selected ? scores[i] : own.score(i);
      if (selected && score == score) {
        const float iou = own.box(i).template overlap<S>(a, latest);
        score = iou > iou_threshold ? dropped : scale ? score * expf(scale * iou * iou) : score;
      }
      scores[i] = score > score_threshold ? score : dropped;
      if (score > score_threshold)
        best = max(best, format.key(rank_of(score > 0 ? score : min(own.score(i), 0.0f)), i));
    }
    best = block_greatest<S::THREADS>(best, bests);
    if (!best) break;
    const int position = format.position(best);
    latest = own.box(position);
    if (position % S::THREADS != threadIdx.x) continue;
    own.give(selected, position, scores[position]);
    scores[position] = dropped;
  }
  own.pad(selected);
}
