// What attention on mma.sync and on wgmma share, which is all but the loads and the two GEMMs: both instructions give a
// warp 16 rows in the same layout. Accumulator 4j + 2r + c of a lane is at row lane / 4 + 8r and column
// 8j + 2 (lane % 4) + c.
#pragma once
#include "instructions.cuh"

// Q, K, V and the output are [batch, tokens, heads x head_size], and a token may be a slice of a wider row.
struct AttentionArguments {
  TensorMap q_map, k_map, v_map;  // for wgmma, each as [batch, tokens, heads, head_size]
  const half *q, *k, *v;          // for mma.sync
  half *output;
  const float *bias;  // [batch, bias_pitch], added to every query's scaled scores; the pitch is a multiple of 4
  int q_pitch, kv_pitch, output_pitch, bias_pitch;
  int batch, queries, keys, heads, heads_per_kv, head_size;  // the head size is a multiple of 8
  float scale;                                               // positive
  bool causal;                                               // query i sees keys 0 to i
};

// The ROWS queries of one head that a block works on. The last come first, since a causal mask gives them most work.
template <int ROWS>
struct QueryTile {
  int sample, head, first_query, keys;

  static DEVICE u32 count(const AttentionArguments &a) { return divide_up(a.queries, ROWS) * a.heads * a.batch; }
  DEVICE QueryTile(const AttentionArguments &a, u32 tile) {
    const u32 per_head = divide_up(a.queries, ROWS), heads = a.heads * a.batch;
    // Without the mask, tiles that read the same keys are neighbours.
    const u32 row = a.causal ? tile / heads : tile % per_head, flat_head = a.causal ? tile % heads : tile / per_head;
    sample = flat_head / a.heads;
    head = flat_head % a.heads;
    first_query = (per_head - 1 - row) * ROWS;
    keys = a.causal ? const_min(a.keys, first_query + ROWS) : a.keys;
  }
};

// A warp's 16 rows of the output, while the keys go by in tiles of KEYS. SIZE is the head size, padded.
template <int SIZE, int KEYS, bool BIASED>
struct OnlineSoftmax {
  static constexpr int PARTIAL_VECTORS = SIZE / 8 + 1, PARTIAL_BYTES = PARTIAL_VECTORS * 32 * 16;
  static constexpr float LOWEST = -3.402823466e38f;

  float output[SIZE / 2];  // not yet divided by the total
  float peak[2];   // the largest score so far; it starts finite, so that a row of -inf gives weights of 0 and not NaN
  float total[2];  // of this lane's columns only
  float correction[2];  // what the output must still be multiplied by, since the peak has moved
  float to_exponent;    // from a difference of scores to a power of 2

  DEVICE void start(const AttentionArguments &a) {
    UNROLL for (int i = 0; i < SIZE / 2; i++) output[i] = 0;
    UNROLL for (int r = 0; r < 2; r++) peak[r] = BIASED ? LOWEST : -1e30f, total[r] = 0;
    to_exponent = BIASED ? LOG2_E : a.scale * LOG2_E;
  }

  // `bias` is the tile's own. Only the chunks that reach the last key or the diagonal pay for comparisons.
  static DEVICE void mask(const AttentionArguments &a, float (&scores)[KEYS / 2], int first_query, int first_key,
                          const float *bias) {
    constexpr int CHUNK = KEYS > 128 ? 32 : KEYS;  // in a shorter tile the branches cost more than they save
    const int lane = threadIdx.x % 32, column = lane % 4 * 2;
    UNROLL for (int j = 0; j < KEYS / 8 && BIASED; j++) {
      const Floats<2> pair = load<2>(bias + 8 * j + column);
      UNROLL for (int i = 0; i < 4; i++) scores[4 * j + i] = scores[4 * j + i] * a.scale + pair.at[i % 2];
    }
    const int seen_by_all = (a.causal ? const_min(a.keys, first_query + 1) : a.keys) - first_key;
    if (KEYS <= seen_by_all) return;
    int end[2];
    UNROLL for (int r = 0; r < 2; r++) end[r] =
        (a.causal ? const_min(a.keys, first_query + lane / 4 + 8 * r + 1) : a.keys) - first_key - column;
    UNROLL for (int first = 0; first < KEYS; first += CHUNK) {
      if (first + CHUNK <= seen_by_all) continue;
      UNROLL for (int i = 0; i < CHUNK / 2; i++) {
        const int key = first + i / 4 * 8 + i % 2;
        if (key < KEYS && key >= end[i / 2 % 2]) scores[first / 2 + i] = minus_infinity();
      }
    }
  }

  // Turns scores into weights, in place. It leaves the output alone, which a GEMM may still be writing.
  DEVICE void exponentiate(float (&scores)[KEYS / 2]) {
    UNROLL for (int r = 0; r < 2; r++) {
      float even = peak[r], odd = scores[2 * r + 1];
      UNROLL for (int j = 0; j < KEYS / 8; j++) {
        even = fmaxf(even, scores[4 * j + 2 * r]);
        if (j > 0) odd = fmaxf(odd, scores[4 * j + 2 * r + 1]);
      }
      float top = fmaxf(even, odd);
      top = fmaxf(top, shuffle_xor(top, 1));
      top = fmaxf(top, shuffle_xor(top, 2));
      correction[r] = quick_exp2((peak[r] - top) * to_exponent);
      peak[r] = top;
      total[r] *= correction[r];
    }
    UNROLL for (int i = 0; i < KEYS / 2; i++) {
      // One FMA will not do after a bias such as -1e9: the rounding of the peak's product would overflow the weights.
      const float top = peak[i / 2 % 2];
      scores[i] =
          quick_exp2(BIASED ? (scores[i] - top) * to_exponent : fmaf(scores[i], to_exponent, -top * to_exponent));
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
      correction[r] = quick_exp2((peak[r] - top) * to_exponent);
      theirs[r] = quick_exp2((statistics.at[r] - top) * to_exponent);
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

  // A row that sees no key is stored as zeros.
  DEVICE void epilogue(const AttentionArguments &a, int sample, int head, int first_query) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int r = 0; r < 2; r++) {
      float sum = total[r] + shuffle_xor(total[r], 1);
      sum += shuffle_xor(sum, 2);
      const float inverse = sum == 0 ? 0 : quick_reciprocal(sum);
      const int query = first_query + lane / 4 + 8 * r;
      half *row = a.output + ((u64)sample * a.queries + query) * a.output_pitch + head * a.head_size;
      UNROLL for (int v = 0; v < SIZE / 32; v++) {
        u32 pairs[4];
        UNROLL for (int j = 0; j < 4; j++) pairs[j] =
            pack_half2(output[16 * v + 4 * j + 2 * r] * inverse, output[16 * v + 4 * j + 2 * r + 1] * inverse);
        transpose_in_quad(pairs);
        const int column = 32 * v + lane % 4 * 8;
        if (query < a.queries && column < a.head_size) store_vector(row + column, pairs);
      }
    }
  }
};
