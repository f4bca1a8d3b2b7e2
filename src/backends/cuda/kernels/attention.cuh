// What all attention kernels share: how blocks divide the queries, and how biases and masks are read.
//
// They are templates over two generated structs. P is the problem, which compile/attention/describe.h explains. S has
// the settings, and the sizes `query_tiles` of one head, `flat_heads` of all samples, and `tiles`, their product.
#pragma once
#include "general.cuh"

// The peak of a row starts finite, so that scores of -infinity give weights of 0 and not NaN.
constexpr float LOWEST_FLOAT = -3.402823466e38f;

// The ROWS queries of one head that a block works on. The last come first, since a causal mask gives them most work.
template <class P, class S, int ROWS>
struct QueryTile {
  int sample, head, first_query, keys;

  DEVICE QueryTile(const Arguments &a, u32 tile) {
    // Without that mask, tiles that read the same keys are neighbours.
    const u32 row = P::SKIPS_HIDDEN_KEYS ? tile / S::flat_heads(a) : tile % S::query_tiles(a);
    const u32 flat_head = P::SKIPS_HIDDEN_KEYS ? tile % S::flat_heads(a) : tile / S::query_tiles(a);
    sample = flat_head / P::HEADS;
    head = flat_head % P::HEADS;
    first_query = (S::query_tiles(a) - 1 - row) * ROWS;
    keys = keys_seen(a, first_query + ROWS - 1);
  }

  static DEVICE int keys_seen(const Arguments &a, int query) {
    return P::SKIPS_HIDDEN_KEYS ? const_min(P::keys(a), query + 1) : (int)P::keys(a);
  }
  // A grid that covers the bound of a count has blocks to spare.
  static DEVICE bool is_spare(const Arguments &a, u32 tile) { return !is_fixed(S::tiles(a)) && tile >= S::tiles(a); }

  // Where the head's part of a token lies in each tensor.
  DEVICE int key_head() const { return (u32)head / P::HEADS_PER_KEY; }
  DEVICE u64 q_place(const Arguments &a, int query) const {
    return ((u64)sample * P::queries(a) + query) * P::Q_PITCH + head * P::HEAD_SIZE;
  }
  DEVICE u64 k_place(const Arguments &a, int key) const {
    return ((u64)sample * P::keys(a) + key) * P::K_PITCH + key_head() * P::HEAD_SIZE;
  }
  DEVICE u64 v_place(const Arguments &a, int key) const {
    return ((u64)sample * P::keys(a) + key) * P::V_PITCH + key_head() * P::VALUE_SIZE;
  }
  DEVICE u64 output_place(const Arguments &a, int query) const {
    return ((u64)sample * P::queries(a) + query) * P::OUTPUT_PITCH + head * P::VALUE_SIZE;
  }
  // A row past the last query repeats it.
  DEVICE typename P::Modifiers modifiers(const Arguments &a, int query) const {
    return P::modifiers(a, sample, head, const_min(query, P::queries(a) - 1));
  }
};

// The elements of a bias or a mask for N keys from `key` on. Nothing is read for keys that do not exist.
template <int N, bool ALONG_KEYS, class T>
DEVICE Pack<T, N> modifier_at(const T *row, int key, bool exists) {
  Pack<T, N> x = {};
  if (ALONG_KEYS && exists) x = *(const Pack<T, N> *)(row + key);
  if (!ALONG_KEYS) EACH_LANE(N) x.at[lane] = *row;
  return x;
}

// What a row's accumulators are multiplied by at the end. If it has keys but no weight, 0 times infinity gives NaN.
template <class P>
DEVICE float inverse_total(const Arguments &a, float total) {
  return (P::ZEROES_EMPTY_ROWS || P::keys(a) == 0) && total == 0 ? 0 : 1 / total;
}
