// Attention on mma.sync. A block takes one tile of queries, and streams the keys and values through a cp.async
// pipeline of STAGES. Its warps form a grid: each of WARPS has STRIPS of 16 queries, and each of SPLITS has its own
// KEYS of every stage. Splitting the keys shortens the critical path when there are too few queries to fill the device.
#pragma once
#include "attention_softmax.cuh"

template <class P, class S>
struct AttentionMma {
  static constexpr int WARPS = S::WARPS, STRIPS = S::STRIPS, KEYS = S::KEYS, SPLITS = S::SPLITS, STAGES = S::STAGES;
  static constexpr int SIZE = S::PADDED_HEAD_SIZE, VALUE_SIZE = S::PADDED_VALUE_SIZE;
  static constexpr int THREADS = 32 * WARPS * SPLITS, ROWS = 16 * STRIPS * WARPS;
  typedef OnlineSoftmax<P, S> Softmax;
  typedef QueryTile<P, S, ROWS> Tile;

  // Shared memory holds Q and then the stages, and at the end the splits' partial results lie over it all. Rows are
  // padded so that ldmatrix meets no bank conflicts.
  static constexpr int PITCH = 2 * SIZE + 16, VALUE_PITCH = 2 * VALUE_SIZE + 16, STAGE_KEYS = KEYS * SPLITS;
  static constexpr int Q_BYTES = ROWS * PITCH, VALUES = STAGE_KEYS * PITCH,
                       STAGE_BYTES = VALUES + STAGE_KEYS * VALUE_PITCH;

  static DEVICE char *stage(int step) { return shared_memory() + Q_BYTES + (u32)step % STAGES * STAGE_BYTES; }

  // Rows from `available` on, and columns from REAL on, become zeros. Heads that are not whole vectors go through
  // registers.
  template <int COUNT, int REAL, int PADDED, int FROM_PITCH>
  static DEVICE void load_rows(char *to, const half *from, int available) {
    constexpr int VECTORS = PADDED / 8, AT_ONCE = THREADS / VECTORS, TO_PITCH = 2 * PADDED + 16;
    const int row = threadIdx.x / VECTORS, column = threadIdx.x % VECTORS * 8;
    if (THREADS % VECTORS && row >= AT_ONCE) return;
    to += row * TO_PITCH + 2 * column;
    from += row * FROM_PITCH + column;
    available = column < REAL ? available - row : 0;
    UNROLL for (int i = 0; i < COUNT; i += AT_ONCE) {
      if (i + AT_ONCE > COUNT && row + i >= COUNT) continue;
      if (P::READS_VECTORS) {
        cp_async(to + i * TO_PITCH, from + i * FROM_PITCH, i < available);
        continue;
      }
      Pack<half, 8> x = {};
      EACH_LANE(8) if (i < available && column + lane < REAL) x.at[lane] = from[i * FROM_PITCH + lane];
      *(Pack<half, 8> *)(to + i * TO_PITCH) = x;
    }
  }

  static DEVICE void load_stage(const Arguments &a, const Tile &tile, int step) {
    const int first = step * STAGE_KEYS, available = P::keys(a) - first;
    if (first < tile.keys) {
      load_rows<STAGE_KEYS, P::HEAD_SIZE, SIZE, P::K_PITCH>(stage(step), P::k(a) + tile.k_place(a, first), available);
      load_rows<STAGE_KEYS, P::VALUE_SIZE, VALUE_SIZE, P::V_PITCH>(stage(step) + VALUES,
                                                                   P::v(a) + tile.v_place(a, first), available);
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
      if (!S::HOLDS_QUERIES) load_queries(q, k);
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
      UNROLL for (int j = 0; j < VALUE_SIZE / 8; j += 2) {
        u32 b[4];
        ldmatrix_transposed(b, values + (16 * k + lane % 16) * VALUE_PITCH + 16 * j + lane / 16 * 16);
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
    const Tile tile(a, blockIdx.x);
    const int warp = threadIdx.x / 32 % WARPS, split = threadIdx.x / 32 / WARPS % SPLITS;
    const int first_query = tile.first_query + 16 * STRIPS * warp;
    const int own_keys = first_query < P::queries(a) ? Tile::keys_seen(a, first_query + 16 * STRIPS - 1) : 0;
    Softmax rows[STRIPS];
    UNROLL for (int s = 0; s < STRIPS; s++) rows[s].start();

    wait_for_inputs();
    if (Tile::is_spare(a, blockIdx.x)) return;
    load_rows<ROWS, P::HEAD_SIZE, SIZE, P::Q_PITCH>(shared_memory(), P::q(a) + tile.q_place(a, tile.first_query),
                                                    P::queries(a) - tile.first_query);
    UNROLL for (int step = 0; step < STAGES - 1; step++) load_stage(a, tile, step);

    u32 q[STRIPS][SIZE / 4];
#pragma unroll 1
    for (int step = 0; step * STAGE_KEYS < tile.keys; step++) {
      cp_async_wait<STAGES - 2>();
      __syncthreads();
      load_stage(a, tile, step + STAGES - 1);
      if (S::HOLDS_QUERIES && step == 0) {
        UNROLL for (int k = 0; k < SIZE / 16; k++) load_queries(q, k);
      }
      const int first_key = step * STAGE_KEYS + split * KEYS;
      if (first_key >= own_keys) continue;
      float scores[STRIPS][KEYS / 2] = {};
      u32 weights[STRIPS][KEYS / 4];
      multiply_keys(scores, q, stage(step) + split * KEYS * PITCH);
      UNROLL for (int s = 0; s < STRIPS; s++) Softmax::mask(a, tile, scores[s], first_query + 16 * s, first_key);
      UNROLL for (int s = 0; s < STRIPS; s++) {
        rows[s].exponentiate(a, scores[s]);
        rows[s].prepare(scores[s], weights[s]);
      }
      multiply_values(rows, weights, stage(step) + VALUES + split * KEYS * VALUE_PITCH);
    }

    if (SPLITS > 1) merge_splits(rows, warp, split);
    if (split > 0) return;
    UNROLL for (int s = 0; s < STRIPS; s++) rows[s].epilogue(a, tile, first_query + 16 * s);
  }
};
