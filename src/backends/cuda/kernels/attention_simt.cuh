// Attention on SIMT cores, in FP32, for tensors of any type. A block of 8 by 16 threads takes one tile of queries. Each
// group of 16 shares THREAD_ROWS of them, for which a thread computes THREAD_KEYS scores of each tile of keys, and then
// a sixteenth of the output. Keys and values take turns in one buffer, so that heads of 256 fit a Jetson Nano.
#pragma once
#include "attention.cuh"

template <class P, class S>
struct AttentionSimt {
  static constexpr int THREADS = 128, R = S::THREAD_ROWS, ROWS = 8 * R, KEYS = 16 * S::THREAD_KEYS;
  static constexpr int RUN = S::VALUE_RUN, RUNS = S::PADDED_VALUE_SIZE / (16 * RUN);
  // A pitch of an odd number of vectors lets lanes read neighbouring rows without bank conflicts.
  static constexpr int Q_PITCH = S::PADDED_HEAD_SIZE + 4, WEIGHT_PITCH = KEYS + 4;
  typedef QueryTile<P, S, ROWS> Tile;

  static DEVICE float *queries() { return (float *)shared_memory(); }
  static DEVICE float *weights() { return queries() + ROWS * Q_PITCH; }
  static DEVICE float *stage() { return weights() + ROWS * WEIGHT_PITCH; }
  static DEVICE int first_row() { return threadIdx.x / 16 * R; }
  static DEVICE int member() { return threadIdx.x % 16; }

  // Rows from `available` on, and columns from SIZE on, become zeros.
  template <int COUNT, int SIZE, int PADDED, int PITCH, class Read>
  static DEVICE void load_rows(float *to, int available, Read read) {
    constexpr int VECTORS = PADDED / P::WIDTH;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < COUNT * VECTORS; i += THREADS) {
      const int row = i / VECTORS, column = i % VECTORS * P::WIDTH;
      write_together(to + row * PITCH + column,
                     row < available && column < SIZE ? read(row, column) : Pack<float, P::WIDTH>{});
    }
  }

  static DEVICE void multiply_keys(float (&scores)[R][S::THREAD_KEYS]) {
#pragma unroll 2
    for (int channel = 0; channel < P::HEAD_SIZE; channel += 4) {
      Floats<4> k[S::THREAD_KEYS];
      UNROLL for (int j = 0; j < S::THREAD_KEYS; j++) k[j] = load<4>(stage() + (16 * j + member()) * Q_PITCH + channel);
      UNROLL for (int r = 0; r < R; r++) {
        const Floats<4> q = load<4>(queries() + (first_row() + r) * Q_PITCH + channel);
        UNROLL for (int j = 0; j < S::THREAD_KEYS; j++) EACH_LANE(4) scores[r][j] += q.at[lane] * k[j].at[lane];
      }
    }
  }

  // One query's part of the online softmax.
  struct Row {
    float peak, total, output[RUNS * RUN];

    DEVICE void weigh(float (&scores)[S::THREAD_KEYS], float *weights) {
      float top = peak;
      UNROLL for (int j = 0; j < S::THREAD_KEYS; j++) top = fmaxf(top, scores[j]);
      UNROLL for (int lanes = 1; lanes < 16; lanes *= 2) top = fmaxf(top, shuffle_xor(top, lanes));
      const float correction = expf(peak - top);
      peak = top;
      total *= correction;
      UNROLL for (int i = 0; i < RUNS * RUN; i++) output[i] *= correction;
      UNROLL for (int j = 0; j < S::THREAD_KEYS; j++) total += weights[16 * j + member()] = expf(scores[j] - top);
    }
  };

  static DEVICE void multiply_values(Row (&rows)[R]) {
#pragma unroll 2
    for (int key = 0; key < KEYS; key += 4) {
      Floats<4> weight[R];
      UNROLL for (int r = 0; r < R; r++) weight[r] = load<4>(weights() + (first_row() + r) * WEIGHT_PITCH + key);
      UNROLL for (int i = 0; i < 4 * RUNS; i++) {
        const int k = i / RUNS, run = i % RUNS;
        const Floats<RUN> v = load<RUN>(stage() + (key + k) * S::PADDED_VALUE_SIZE + (16 * run + member()) * RUN);
        UNROLL for (int r = 0; r < R; r++) EACH_LANE(RUN) rows[r].output[run * RUN + lane] +=
            weight[r].at[k] * v.at[lane];
      }
    }
  }

  static DEVICE void step(const Arguments &a, const Tile &tile, int first_key, Row (&rows)[R]) {
    const int available = P::keys(a) - first_key;
    __syncthreads();
    load_rows<KEYS, P::HEAD_SIZE, S::PADDED_HEAD_SIZE, Q_PITCH>(stage(), available, [&](int row, int column) {
      return P::read_k(a, tile.k_place(a, first_key + row) + column);
    });
    __syncthreads();
    float scores[R][S::THREAD_KEYS] = {};
    multiply_keys(scores);
    UNROLL for (int r = 0; r < R; r++) {
      const int query = tile.first_query + first_row() + r;
      const auto modifiers = tile.modifiers(a, query);
      UNROLL for (int j = 0; j < S::THREAD_KEYS; j++) {
        const int key = first_key + 16 * j + member();
        P::template modify<1>(modifiers, key, key < P::keys(a), &scores[r][j]);
        if (key >= Tile::keys_seen(a, query)) scores[r][j] = -infinity();
      }
      rows[r].weigh(scores[r], weights() + (first_row() + r) * WEIGHT_PITCH);
    }
    __syncthreads();
    load_rows<KEYS, P::VALUE_SIZE, S::PADDED_VALUE_SIZE, S::PADDED_VALUE_SIZE>(
        stage(), available,
        [&](int row, int column) { return P::read_v(a, tile.v_place(a, first_key + row) + column); });
    __syncthreads();
    multiply_values(rows);
  }

  static DEVICE void run(const Arguments &a) {
    const Tile tile(a, blockIdx.x);
    wait_for_inputs();
    if (Tile::is_spare(a, blockIdx.x)) return;
    load_rows<ROWS, P::HEAD_SIZE, S::PADDED_HEAD_SIZE, Q_PITCH>(
        queries(), P::queries(a) - tile.first_query,
        [&](int row, int column) { return P::read_q(a, tile.q_place(a, tile.first_query + row) + column); });
    Row rows[R];
    UNROLL for (int r = 0; r < R; r++) rows[r] = {LOWEST_FLOAT};
#pragma unroll 1
    for (int key = 0; key < tile.keys; key += KEYS) step(a, tile, key, rows);

    UNROLL for (int r = 0; r < R; r++) {
      float total = rows[r].total;
      UNROLL for (int lanes = 1; lanes < 16; lanes *= 2) total += shuffle_xor(total, lanes);
      const float inverse = inverse_total<P>(a, total);
      const int query = tile.first_query + first_row() + r;
      UNROLL for (int i = 0; i < RUNS * RUN; i++) {
        const int column = (i / RUN * 16 + member()) * RUN + i % RUN;
        if (query < P::queries(a) && column < P::VALUE_SIZE)
          P::write(a, tile.output_place(a, query) + column, rows[r].output[i] * inverse);
      }
    }
  }
};
