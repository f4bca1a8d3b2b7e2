// Attention on mma.sync. A block takes one tile of queries, and streams the keys and values through a cp.async
// pipeline of STAGES. Its warps form a grid: each of WARPS has STRIPS of 16 queries, and each of SPLITS has its own
// KEYS of every stage. Splitting the keys shortens the critical path when there are too few queries to fill the device.
#pragma once
#include "attention_softmax.cuh"

template <int SIZE_, bool BIASED_, int WARPS, int STRIPS, int KEYS, int SPLITS, int STAGES, int BLOCKS_>
struct AttentionMma {
  typedef AttentionArguments Arguments;
  static constexpr bool BIASED = BIASED_;
  static constexpr int SIZE = SIZE_, BLOCKS = BLOCKS_, THREADS = 32 * WARPS * SPLITS, ROWS = 16 * STRIPS * WARPS;
  static constexpr bool HOLDS_QUERIES = STRIPS * SIZE <= 128;  // in registers; else it loads them again at each step
  static_assert(STAGES > 1 && 4 * THREADS >= KEYS * SPLITS, "each thread loads at most 4 of a stage's biases");
  typedef OnlineSoftmax<SIZE, KEYS, BIASED> Softmax;

  // Shared memory holds Q, then the stages. Rows are padded so that ldmatrix meets no bank conflicts.
  static constexpr int PITCH = 2 * SIZE + 16, STAGE_KEYS = KEYS * SPLITS, Q_BYTES = ROWS * PITCH;
  static constexpr int VALUES = STAGE_KEYS * PITCH, BIAS = 2 * VALUES, STAGE_BYTES = BIAS + BIASED * 4 * STAGE_KEYS;
  static constexpr int PARTIALS_BYTES = (SPLITS - 1) * WARPS * STRIPS * Softmax::PARTIAL_BYTES;  // they overlay it all

  static DEVICE char *stage(int step) { return shared_memory() + Q_BYTES + (u32)step % STAGES * STAGE_BYTES; }

  // Rows from `available` on, and columns past the head size, become zeros.
  template <int COUNT>
  static DEVICE void load_rows(const Arguments &a, char *to, const half *from, int pitch, int available) {
    constexpr int VECTORS = SIZE / 8, AT_ONCE = THREADS / VECTORS;
    const int row = threadIdx.x / VECTORS, column = threadIdx.x % VECTORS * 8;
    to += row * PITCH + 2 * column;
    from += row * pitch + column;
    available = column < a.head_size ? available - row : 0;
    UNROLL for (int i = 0; i < COUNT; i += AT_ONCE) {
      if (i + AT_ONCE <= COUNT || row + i < COUNT) cp_async(to + i * PITCH, from + i * pitch, i < available);
    }
  }

  static DEVICE void load_stage(const Arguments &a, const QueryTile<ROWS> &tile, int kv_column, int step) {
    const int first = step * STAGE_KEYS, key = 4 * threadIdx.x;
    if (first < tile.keys) {
      const u64 offset = ((u64)tile.sample * a.keys + first) * a.kv_pitch + kv_column;
      load_rows<STAGE_KEYS>(a, stage(step), a.k + offset, a.kv_pitch, a.keys - first);
      load_rows<STAGE_KEYS>(a, stage(step) + VALUES, a.v + offset, a.kv_pitch, a.keys - first);
      if (BIASED && key < STAGE_KEYS)
        cp_async(stage(step) + BIAS + 4 * key, a.bias + tile.sample * a.bias_pitch + first + key, first + key < a.keys);
    }
    cp_async_commit();
  }

  // The A fragments for channels 16k onwards.
  static DEVICE void load_queries(u32 (&q)[STRIPS][SIZE / 4], int k) {
    const int lane = threadIdx.x % 32, row = 16 * STRIPS * (threadIdx.x / 32 % WARPS) + lane % 16;
    UNROLL for (int s = 0; s < STRIPS; s++)
        ldmatrix(fragment(q[s], k), shared_memory() + (row + 16 * s) * PITCH + 32 * k + lane / 16 * 16);
  }

  static DEVICE void multiply_keys(float (&scores)[STRIPS][KEYS / 2], u32 (&q)[STRIPS][SIZE / 4], const char *keys) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int k = 0; k < SIZE / 16; k++) {
      if (!HOLDS_QUERIES) load_queries(q, k);
      UNROLL for (int j = 0; j < KEYS / 8; j += 2) {
        u32 b[4];  // 16 keys by 16 channels
        ldmatrix(b, keys + (8 * j + lane / 16 * 8 + lane % 8) * PITCH + 32 * k + lane / 8 % 2 * 16);
        UNROLL for (int s = 0; s < STRIPS; s++) {
          mma_sync(fragment(scores[s], j), fragment(q[s], k), b[0], b[1]);
          mma_sync(fragment(scores[s], j + 1), fragment(q[s], k), b[2], b[3]);
        }
      }
    }
  }

  static DEVICE void multiply_values(Softmax (&rows)[STRIPS], u32 (&weights)[STRIPS][KEYS / 4], const char *values) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int k = 0; k < KEYS / 16; k++) {
      UNROLL for (int j = 0; j < SIZE / 8; j += 2) {
        u32 b[4];
        load_transposed_matrices(b, values + (16 * k + lane % 16) * PITCH + 16 * j + lane / 16 * 16);
        UNROLL for (int s = 0; s < STRIPS; s++) {
          mma_sync(fragment(rows[s].output, j), fragment(weights[s], k), b[0], b[1]);
          mma_sync(fragment(rows[s].output, j + 1), fragment(weights[s], k), b[2], b[3]);
        }
      }
    }
  }

  // Gathers the splits' results in the warps of split 0.
  static DEVICE void merge_splits(Softmax (&rows)[STRIPS], int warp, int split) {
    const auto partial = [&](int from, int s) {
      return shared_memory() + (((from - 1) * WARPS + warp) * STRIPS + s) * Softmax::PARTIAL_BYTES;
    };
    __syncthreads();
    UNROLL for (int s = 0; s < STRIPS && split > 0; s++) {
      rows[s].write_partial([&](int offset, const float *x) {
        store<4>((float *)(partial(split, s) + offset), Floats<4>{{x[0], x[1], x[2], x[3]}});
      });
    }
    __syncthreads();
    if (split > 0) return;
    UNROLL for (int i = 0; i < (SPLITS - 1) * STRIPS; i++) rows[i % STRIPS].merge_partial(
        partial(1 + i / STRIPS, i % STRIPS));
  }

  static DEVICE void run(const Arguments &a) {
    const QueryTile<ROWS> tile(a, blockIdx.x);
    const int warp = threadIdx.x / 32 % WARPS, split = threadIdx.x / 32 / WARPS % SPLITS;
    const int first_query = tile.first_query + 16 * STRIPS * warp, kv_column = tile.head / a.heads_per_kv * a.head_size;
    const int own_keys = first_query >= a.queries ? 0
                         : a.causal               ? const_min(a.keys, first_query + 16 * STRIPS)
                                                  : a.keys;
    Softmax rows[STRIPS];
    UNROLL for (int s = 0; s < STRIPS; s++) rows[s].start(a);

    wait_for_inputs();
    load_rows<ROWS>(a, shared_memory(),
                    a.q + ((u64)tile.sample * a.queries + tile.first_query) * a.q_pitch + tile.head * a.head_size,
                    a.q_pitch, a.queries - tile.first_query);
    UNROLL for (int step = 0; step < STAGES - 1; step++) load_stage(a, tile, kv_column, step);

    u32 q[STRIPS][SIZE / 4];
#pragma unroll 1
    for (int step = 0; step * STAGE_KEYS < tile.keys; step++) {
      cp_async_wait<STAGES - 2>();
      __syncthreads();
      load_stage(a, tile, kv_column, step + STAGES - 1);
      if (HOLDS_QUERIES && step == 0) {
        UNROLL for (int k = 0; k < SIZE / 16; k++) load_queries(q, k);
      }
      const int first_key = step * STAGE_KEYS + split * KEYS;
      if (first_key >= own_keys) continue;
      float scores[STRIPS][KEYS / 2] = {};
      u32 weights[STRIPS][KEYS / 4];
      multiply_keys(scores, q, stage(step) + split * KEYS * PITCH);
      UNROLL for (int s = 0; s < STRIPS; s++)
          Softmax::mask(a, scores[s], first_query + 16 * s, first_key, (float *)(stage(step) + BIAS) + split * KEYS);
      UNROLL for (int s = 0; s < STRIPS; s++) {
        rows[s].exponentiate(scores[s]);
        rows[s].prepare(scores[s], weights[s]);
      }
      multiply_values(rows, weights, stage(step) + VALUES + split * KEYS * PITCH);
    }

    if (SPLITS > 1) merge_splits(rows, warp, split);
    if (split > 0) return;
    UNROLL for (int s = 0; s < STRIPS; s++) rows[s].epilogue(a, tile.sample, tile.head, first_query + 16 * s);
  }
};
