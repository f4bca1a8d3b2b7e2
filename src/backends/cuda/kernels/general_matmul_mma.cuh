// Batched matmuls of two FP16 tensors on mma.sync. A block's 2 by 2 warps make a tile, from k-tiles of both operands
// that pass through shared memory while the next ones are on their way into registers. They go through registers, and
// not by cp.async, since an operand may be any expression.
#pragma once
#include "general.cuh"

// A matrix of ROWS by COLUMNS in shared memory, whose rows are padded so that ldmatrix meets no bank conflicts.
template <int ROWS, int COLUMNS, int WIDTH, int THREADS>
struct StagedTile {
  static constexpr int PITCH = COLUMNS + 8, ELEMENTS = ROWS * PITCH, LOADS = ROWS * COLUMNS / WIDTH / THREADS;
  Pack<float, WIDTH> next[LOADS];

  static DEVICE u32 place(int i) { return (i * THREADS + threadIdx.x) * WIDTH; }
  template <class Read>
  DEVICE void fetch(int rows, int columns, Read read) {
    UNROLL for (int i = 0; i < LOADS; i++) {
      const int row = place(i) / COLUMNS, column = place(i) % COLUMNS;
      next[i] = row < rows && column < columns ? read(row, column) : Pack<float, WIDTH>{};
    }
  }
  // Gives whether a value overflows.
  DEVICE bool stage(half *to) const {
    bool overflows = false;
    UNROLL for (int i = 0; i < LOADS; i++) {
      write_together(to + place(i) / COLUMNS * PITCH + place(i) % COLUMNS, next[i]);
      overflows |= Fp16Range<WIDTH, WIDTH, true>::overflows(0, next[i]);
    }
    return overflows;
  }
};

template <class S, class A>
DEVICE void run_matmul_mma(const A &a) {
  constexpr int TILE = S::TILE, TILE_K = S::TILE_K, WARP_TILE = TILE / 2;
  typedef StagedTile<TILE, TILE_K, S::X_WIDTH, S::THREADS> X;
  typedef StagedTile<TILE_K, TILE, S::Y_WIDTH, S::THREADS> Y;
  half *const xs = (half *)shared_memory(), *const ys = xs + X::ELEMENTS;
  const u32 matrix = blockIdx.x / S::tiles(a), top = blockIdx.x / S::across(a) % S::down(a) * TILE;
  const u32 left = blockIdx.x % S::across(a) * TILE, x_start = S::x_start(a, matrix), y_start = S::y_start(a, matrix);
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 64 * WARP_TILE,
            warp_column = threadIdx.x / 32 % 2 * WARP_TILE;
  X x;
  Y y;
  const auto fetch = [&](int depth) {
    x.fetch(S::rows(a) - top, S::depth(a) - depth,
            [&](int row, int k) { return S::x(a, x_start + (top + row) * S::depth(a) + depth + k); });
    y.fetch(S::depth(a) - depth, S::columns(a) - left,
            [&](int k, int column) { return S::y(a, y_start + (depth + k) * S::columns(a) + left + column); });
  };

  float accum[WARP_TILE / 16][WARP_TILE / 8][4] = {};
  wait_for_inputs();
  if (!is_fixed(S::matrices(a)) && matrix >= S::matrices(a)) return;
  fetch(0);
  for (int depth = 0; depth < S::depth(a); depth += TILE_K) {
    S::check_x(a, x.stage(xs));
    S::check_y(a, y.stage(ys));
    __syncthreads();
    if (depth + TILE_K < S::depth(a)) fetch(depth + TILE_K);
    UNROLL for (int k = 0; k < TILE_K; k += 16) {
      u32 rows[WARP_TILE / 16][4], columns[4];
      UNROLL for (int i = 0; i < WARP_TILE / 16; i++)
          ldmatrix(rows[i], xs + (warp_row + 16 * i + lane % 16) * X::PITCH + k + lane / 16 * 8);
      UNROLL for (int j = 0; j < WARP_TILE / 8; j += 2) {
        ldmatrix_transposed(columns, ys + (k + lane % 16) * Y::PITCH + warp_column + 8 * j + lane / 16 * 8);
        UNROLL for (int i = 0; i < WARP_TILE / 16; i++) {
          mma_sync(accum[i][j], rows[i], columns[0], columns[1]);
          mma_sync(accum[i][j + 1], rows[i], columns[2], columns[3]);
        }
      }
    }
    __syncthreads();
  }

  UNROLL for (int i = 0; i < WARP_TILE / 16; i++) UNROLL for (int j = 0; j < WARP_TILE / 8; j++) {
    UNROLL for (int c = 0; c < 4; c += S::WIDTH) {
      const u32 row = top + warp_row + 16 * i + c / 2 * 8 + lane / 4,
                column = left + warp_column + 8 * j + lane % 4 * 2 + c % 2;
      if (row >= S::rows(a) || column >= S::columns(a)) continue;
      Pack<float, S::WIDTH> results = S::bias(a, column);
      UNROLL for (int n = 0; n < S::WIDTH; n++) results.at[n] += accum[i][j][c + n];
      S::epilogue(a, (matrix * S::rows(a) + row) * S::columns(a) + column, results);
    }
  }
}
