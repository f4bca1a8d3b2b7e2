// The inner products of gemm.cuh. In each, a warp is 8 by 4 lanes, and a lane sums S::ROWS pixels, which are 8 apart,
// for S::COLUMNS filters. `multiply` adds S::SLICE_CHUNKS chunks from `first_chunk` on; `pixels` is the warp's first
// row in the slot, and `weights` its part of the first chunk, in the order of tactics/gemm_weights.c.
#pragma once
#include "gemm_loads.cuh"

// Plain threads multiply words: one float, two halves or four bytes of depth.
struct FloatWords {
  typedef float Sum;
  typedef float Run;
  static DEVICE Run begin(Sum sum) { return sum; }
  static DEVICE Run add(u32 x, u32 y, Run run) { return __uint_as_float(x) * __uint_as_float(y) + run; }
  static DEVICE Sum end(Sum, Run run) { return run; }
};

// One step's products are summed in float16, and the steps in float32.
struct HalfWords {
  typedef float Sum;
  typedef u32 Run;
  static DEVICE Run begin(Sum) { return 0; }
  static DEVICE Run add(u32 x, u32 y, Run run) { return fma_halves(x, y, run); }
  static DEVICE Sum end(Sum sum, Run run) {
    float even, odd;
    unpack_halves(run, even, odd);
    return sum + even + odd;
  }
};

struct ByteWords {
  typedef int Sum;
  typedef int Run;
  static DEVICE Run begin(Sum sum) { return sum; }
  static DEVICE Run add(u32 x, u32 y, Run run) { return dot_bytes(x, y, run); }
  static DEVICE Sum end(Sum, Run run) { return run; }
};

template <class Words>
struct ThreadCore {
  typedef typename Words::Sum Sum;
  // Shared memory serves 16-byte loads twice as fast when lanes share them with the lane 1 or the lane 2 away.
  static DEVICE int row_of(int lane) { return lane / 2 % 8; }
  static DEVICE int column_of(int lane) { return lane / 16 * 2 + lane % 2; }
  static constexpr int WARP_WEIGHTS = 1;  // chunks for each of a lane's columns, before the next warp's

  template <class S>
  static DEVICE void multiply(Sum (&sums)[S::ROWS][S::COLUMNS], const Chunk *pixels, int first_chunk,
                              const Chunk *weights) {
    const int lane = threadIdx.x % 32;
    typename Words::Run runs[S::ROWS][S::COLUMNS];
    UNROLL for (int i = 0; i < S::ROWS; i++) {
      UNROLL for (int j = 0; j < S::COLUMNS; j++) runs[i][j] = Words::begin(sums[i][j]);
    }
    UNROLL for (int chunk = 0; chunk < S::SLICE_CHUNKS; chunk++) {
      const Chunk *mine = pixels + swizzled<S::CHUNKS>(row_of(lane), first_chunk + chunk);
      Chunk x[S::ROWS];
      UNROLL for (int i = 0; i < S::ROWS; i++) x[i] = mine[i * 8 * S::CHUNKS];
      UNROLL for (int word = 0; word < 4; word++) {
        Chunk y[S::COLUMNS / 4];
        UNROLL for (int j = 0; j < S::COLUMNS / 4; j++) y[j] =
            weights[(chunk * 4 + word) * (S::TILE_FILTERS / 4) + j * 4 + column_of(lane)];
        UNROLL for (int i = 0; i < S::ROWS; i++) {
          UNROLL for (int j = 0; j < S::COLUMNS; j++) runs[i][j] =
              Words::add(x[i].at[word], y[j / 4].at[j % 4], runs[i][j]);
        }
      }
    }
    UNROLL for (int i = 0; i < S::ROWS; i++) {
      UNROLL for (int j = 0; j < S::COLUMNS; j++) sums[i][j] = Words::end(sums[i][j], runs[i][j]);
    }
  }
};

// The type of the sums picks the instruction. For halves and for bytes it takes two chunks, laid out alike.
template <class T>
struct TensorCore {
  typedef T Sum;
  static DEVICE int row_of(int lane) { return lane / 4; }
  static DEVICE int column_of(int lane) { return lane % 4; }
  static constexpr int WARP_WEIGHTS = 8;

  template <class S>
  static DEVICE void multiply(Sum (&sums)[S::ROWS][S::COLUMNS], const Chunk *pixels, int first_chunk,
                              const Chunk *weights) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int chunk = 0; chunk < S::SLICE_CHUNKS; chunk += 2) {
      const Chunk *mine = pixels + swizzled<S::CHUNKS>(lane % 16, first_chunk + chunk + lane / 16);
      u32 x[S::ROWS / 2][4];
      Chunk y[S::COLUMNS / 4];
      UNROLL for (int i = 0; i < S::ROWS / 2; i++) load_matrices(x[i], mine + i * 16 * S::CHUNKS);
      UNROLL for (int j = 0; j < S::COLUMNS / 4; j++) y[j] = weights[chunk * S::TILE_FILTERS + j * 32 + lane];
      UNROLL for (int i = 0; i < S::ROWS; i += 2) {
        UNROLL for (int j = 0; j < S::COLUMNS; j += 2) {
          Sum tile[4] = {sums[i][j], sums[i][j + 1], sums[i + 1][j], sums[i + 1][j + 1]};
          multiply_matrices(tile, x[i / 2], y[j / 4].at[j % 4], y[j / 4].at[j % 4 + 1]);
          UNROLL for (int k = 0; k < 4; k++) sums[i + k / 2][j + k % 2] = tile[k];
        }
      }
    }
  }
};
