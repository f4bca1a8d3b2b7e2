// What attention on mma.sync and on wgmma share, which is all but the loads and the two GEMMs: both instructions give a
// warp 16 rows in the same layout. Accumulator 4j + 2r + c of a lane is at row lane / 4 + 8r and column
// 8j + 2 (lane % 4) + c.
#pragma once
#include "attention.cuh"

// A warp's 16 rows of the output, while the keys go by in tiles of KEYS.
template <class P, class S>
struct OnlineSoftmax {
  static constexpr int SIZE = S::PADDED_VALUE_SIZE, KEYS = S::KEYS;
  static constexpr int PARTIAL_VECTORS = SIZE / 8 + 1, PARTIAL_BYTES = PARTIAL_VECTORS * 32 * 16;
  // Where nothing modifies the scores, one FMA scales a score and takes off the peak. The peak's product is rounded, so
  // beyond this the weights could leave FP16's range, and that counts as an overflow.
  static constexpr float GREATEST_EXPONENT = 1 << 24, NO_SCORE = -1e30f;

  float output[SIZE / 2];  // not yet divided by the total
  float peak[2];           // the largest score so far
  float total[2];          // of this lane's columns only
  float correction[2];     // what the output must still be multiplied by, since the peak has moved

  // From a difference of scores to a power of 2. Scores that nothing modifies are scaled only here.
  static DEVICE float to_exponent() { return P::IS_MODIFIED ? LOG2_E : P::scale() * LOG2_E; }

  DEVICE void start() {
    UNROLL for (int i = 0; i < SIZE / 2; i++) output[i] = 0;
    UNROLL for (int r = 0; r < 2; r++) peak[r] = P::IS_MODIFIED ? LOWEST_FLOAT : NO_SCORE, total[r] = 0;
  }

  // Biases and masks come straight from global memory, and so they may have any shape. One that is the same for all
  // queries gives both rows one address, and the compiler loads it once.
  template <class Tile>
  static DEVICE void modify(const Arguments &a, const Tile &tile, float (&scores)[KEYS / 2], int first_query,
                            int first_key) {
    constexpr int N = P::KEYS_COME_IN_PAIRS ? 2 : 1;
    UNROLL for (int r = 0; r < 2; r++) {
      const auto modifiers = tile.modifiers(a, first_query + threadIdx.x % 32 / 4 + 8 * r);
      UNROLL for (int i = 0; i < KEYS / 4; i += N) {
        const int key = first_key + threadIdx.x % 4 * 2 + i / 2 * 8 + i % 2;
        const bool exists = always_divides(KEYS, P::keys(a)) || key < P::keys(a);
        P::template modify<N>(modifiers, key, exists, scores + i / 2 * 4 + 2 * r + i % 2);
      }
    }
  }

  // Only the chunks that reach the last key or the diagonal pay for comparisons.
  template <class Tile>
  static DEVICE void mask(const Arguments &a, const Tile &tile, float (&scores)[KEYS / 2], int first_query,
                          int first_key) {
    constexpr int CHUNK = KEYS > 128 ? 32 : KEYS;  // in a shorter tile the branches cost more than they save
    const int lane = threadIdx.x % 32, seen_by_all = Tile::keys_seen(a, first_query) - first_key;
    if (P::IS_MODIFIED) modify(a, tile, scores, first_query, first_key);
    if ((!P::SKIPS_HIDDEN_KEYS && always_divides(KEYS, P::keys(a))) || KEYS <= seen_by_all) return;
    int end[2];
    UNROLL for (int r = 0; r < 2; r++) end[r] =
        Tile::keys_seen(a, first_query + lane / 4 + 8 * r) - first_key - lane % 4 * 2;
    UNROLL for (int first = 0; first < KEYS; first += CHUNK) {
      if (first + CHUNK <= seen_by_all) continue;
      UNROLL for (int i = 0; i < CHUNK / 2; i++) {
        const int key = first + i / 4 * 8 + i % 2;
        if (key < KEYS && key >= end[i / 2 % 2]) scores[first / 2 + i] = -infinity();
      }
    }
  }

  // Turns scores into weights, in place. It leaves the output alone, which a GEMM may still be writing.
  DEVICE void exponentiate(const Arguments &a, float (&scores)[KEYS / 2]) {
    UNROLL for (int r = 0; r < 2; r++) {
      float even = peak[r], odd = scores[2 * r + 1];
      UNROLL for (int j = 0; j < KEYS / 8; j++) {
        even = fmaxf(even, scores[4 * j + 2 * r]);
        if (j > 0) odd = fmaxf(odd, scores[4 * j + 2 * r + 1]);
      }
      float top = fmaxf(even, odd);
      top = fmaxf(top, shuffle_xor(top, 1));
      top = fmaxf(top, shuffle_xor(top, 2));
      P::check_scores(a, !P::IS_MODIFIED && fabsf(top) > GREATEST_EXPONENT / to_exponent() && top > NO_SCORE);
      correction[r] = quick_exp2((peak[r] - top) * to_exponent());
      peak[r] = top;
      total[r] *= correction[r];
    }
    UNROLL for (int i = 0; i < KEYS / 2; i++) {
      // One FMA will not do after a bias such as -1e9: the rounding of the peak's product would overflow the weights.
      const float top = peak[i / 2 % 2];
      scores[i] = quick_exp2(P::IS_MODIFIED ? (scores[i] - top) * to_exponent()
                                            : fmaf(scores[i], to_exponent(), -top * to_exponent()));
      total[i / 2 % 2] += scores[i];
    }
  }

  // Corrects the output, and rounds the weights into the A fragments of the second GEMM.
  DEVICE void prepare(const float (&weights)[KEYS / 2], u32 (&fragments)[KEYS / 4]) {
    UNROLL for (int i = 0; i < KEYS / 4; i++) fragments[i] = pack_half2(weights[2 * i], weights[2 * i + 1]);
    UNROLL for (int i = 0; i < SIZE / 2; i++) output[i] *= correction[i / 2 % 2];
  }

  // With split keys, a warp hands what it has to the one that stores these rows: write(offset, four floats).
  template <class Write>
  DEVICE void write_partial(Write write) const {
    const float statistics[4] = {peak[0], peak[1], total[0], total[1]};
    UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++)
        write((32 * v + threadIdx.x % 32) * 16, v ? output + 4 * (v - 1) : statistics);
  }

  DEVICE void merge_partial(const char *partial) {
    const float *own = (const float *)partial + threadIdx.x % 32 * 4;
    const Floats<4> statistics = load<4>(own);
    float theirs[2];
    UNROLL for (int r = 0; r < 2; r++) {
      const float top = fmaxf(peak[r], statistics.at[r]);
      correction[r] = quick_exp2((peak[r] - top) * to_exponent());
      theirs[r] = quick_exp2((statistics.at[r] - top) * to_exponent());
      total[r] = total[r] * correction[r] + statistics.at[2 + r] * theirs[r];
      peak[r] = top;
    }
    UNROLL for (int j = 0; j < SIZE / 8; j++) {
      const Floats<4> more = load<4>(own + 128 * (j + 1));
      UNROLL for (int i = 0; i < 4; i++) output[4 * j + i] =
          output[4 * j + i] * correction[i / 2] + more.at[i] * theirs[i / 2];
    }
  }

  // Transposes a 4x4 matrix whose rows are in four neighbouring lanes.
  static DEVICE void transpose_in_quad(u32 (&x)[4]) {
    UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
      const bool upper = threadIdx.x & bit;
      UNROLL for (int i = 0; i < 4; i++) {
        if (i & bit) continue;
        const u32 got = shuffle_xor(upper ? x[i] : x[i + bit], bit);
        x[i] = upper ? got : x[i];
        x[i + bit] = upper ? x[i + bit] : got;
      }
    }
  }

  // Values in FP16 cannot overflow here, since their weights sum to 1.
  template <class Tile>
  DEVICE void epilogue(const Arguments &a, const Tile &tile, int first_query) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int r = 0; r < 2; r++) {
      const float sum = total[r] + shuffle_xor(total[r], 1), inverse = inverse_total<P>(a, sum + shuffle_xor(sum, 2));
      const int query = first_query + lane / 4 + 8 * r;
      const u64 row = tile.output_place(a, query);
      UNROLL for (int v = 0; v < SIZE / 32; v++) {
        const auto value = [&](int j, int c) { return output[16 * v + 4 * j + 2 * r + c] * inverse; };
        if (P::WRITES_VECTORS) {
          u32 pairs[4];
          UNROLL for (int j = 0; j < 4; j++) pairs[j] = pack_half2(value(j, 0), value(j, 1));
          transpose_in_quad(pairs);
          const int column = 32 * v + lane % 4 * 8;
          if (query < P::queries(a) && column < P::VALUE_SIZE) store_vector(P::output(a) + row + column, pairs);
          continue;
        }
        UNROLL for (int i = 0; i < 8; i++) {
          const int column = 32 * v + i / 2 * 8 + lane % 4 * 2 + i % 2;
          if (query < P::queries(a) && column < P::VALUE_SIZE) P::write(a, row + column, value(i / 2, i % 2));
        }
      }
    }
  }
};
