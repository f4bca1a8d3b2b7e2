// Batched matmuls. A block of 16 by 16 threads makes a square tile, from k-tiles of both operands that pass
// through shared memory while the next ones are on their way into registers.
#pragma once
#include "general.cuh"

template <class S, class A>
DEVICE void run_matmul(const A &a) {
  constexpr int TILE = 16 * S::THREAD_TILE, X_PITCH = TILE + 4, RUN = const_min(S::THREAD_TILE, 4);
  constexpr int X_LOADS = TILE * S::TILE_K / S::X_WIDTH / S::THREADS,
                Y_LOADS = TILE * S::TILE_K / S::Y_WIDTH / S::THREADS;

  float *const xs = (float *)shared_memory(), *const ys = xs + S::TILE_K * X_PITCH;  // both have a row for each k
  const u32 matrix = blockIdx.x / S::tiles(a), top = blockIdx.x / S::across(a) % S::down(a) * TILE,
            left = blockIdx.x % S::across(a) * TILE;
  const u32 x_start = S::x_start(a, matrix), y_start = S::y_start(a, matrix);
  // A thread's rows and columns come in runs, which lie 16 runs apart so that a warp reads without bank conflicts.
  const int my_row = threadIdx.x / 16 * RUN, my_column = threadIdx.x % 16 * RUN;

  Pack<float, S::X_WIDTH> next_x[X_LOADS];
  Pack<float, S::Y_WIDTH> next_y[Y_LOADS];
  const auto fetch = [&](int depth) {
    UNROLL for (int i = 0; i < X_LOADS; i++) {
      const u32 at = (i * S::THREADS + threadIdx.x) * S::X_WIDTH, row = top + at / S::TILE_K,
                k = depth + at % S::TILE_K;
      next_x[i] = row < S::rows(a) && (int)k < S::depth(a) ? S::x(a, x_start + row * S::depth(a) + k)
                                                           : Pack<float, S::X_WIDTH>{};
    }
    UNROLL for (int i = 0; i < Y_LOADS; i++) {
      const u32 at = (i * S::THREADS + threadIdx.x) * S::Y_WIDTH, column = left + at % TILE, k = depth + at / TILE;
      next_y[i] = column < S::columns(a) && (int)k < S::depth(a) ? S::y(a, y_start + k * S::columns(a) + column)
                                                                 : Pack<float, S::Y_WIDTH>{};
    }
  };

  float accum[S::THREAD_TILE][S::THREAD_TILE] = {};
  wait_for_inputs();
  fetch(0);
  for (int depth = 0; depth < S::depth(a); depth += S::TILE_K) {
    UNROLL for (int i = 0; i < X_LOADS; i++) {
      const u32 at = (i * S::THREADS + threadIdx.x) * S::X_WIDTH;
      EACH_LANE(S::X_WIDTH) xs[(at % S::TILE_K + lane) * X_PITCH + at / S::TILE_K] = next_x[i].at[lane];
    }
    UNROLL for (int i = 0; i < Y_LOADS; i++)
        write_together(ys + (i * S::THREADS + threadIdx.x) * S::Y_WIDTH, next_y[i]);
    __syncthreads();
    if (depth + S::TILE_K < S::depth(a)) fetch(depth + S::TILE_K);
    UNROLL for (int k = 0; k < S::K_STEPS; k++) {
      Floats<RUN> x[S::THREAD_TILE / RUN], y[S::THREAD_TILE / RUN];
      UNROLL for (int i = 0; i < S::THREAD_TILE / RUN; i++) {
        x[i] = load<RUN>(xs + k * X_PITCH + i * 16 * RUN + my_row);
        y[i] = load<RUN>(ys + k * TILE + i * 16 * RUN + my_column);
      }
      UNROLL for (int i = 0; i < S::THREAD_TILE; i++) {
        UNROLL for (int j = 0; j < S::THREAD_TILE; j++) accum[i][j] += x[i / RUN].at[i % RUN] * y[j / RUN].at[j % RUN];
      }
    }
    __syncthreads();
  }

  UNROLL for (int i = 0; i < S::THREAD_TILE; i++) {
    UNROLL for (int j = 0; j < S::THREAD_TILE; j += S::WIDTH) {
      const u32 row = top + i / RUN * 16 * RUN + my_row + i % RUN,
                column = left + j / RUN * 16 * RUN + my_column + j % RUN;
      if (row >= S::rows(a) || column >= S::columns(a)) continue;
      Pack<float, S::WIDTH> results = S::bias(a, column);
      EACH_LANE(S::WIDTH) results.at[lane] += accum[i][j + lane];
      S::epilogue(a, (matrix * S::rows(a) + row) * S::columns(a) + column, results);
    }
  }
}
