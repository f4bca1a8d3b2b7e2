// The warp-level GEMMs of gemm.cuh. In each, a warp is 8 by 4 lanes, and a lane accumulates S::ROWS pixels, which are 8
// apart, for S::COLUMNS filters. `multiply` adds S::SPLIT_CHUNKS chunks from `first_chunk` on; `pixels` is the warp's
// first row in the pipeline stage, and `weights` its part of the first chunk, in the order of
// compile/tactics/gemm_weights.c.
#pragma once
#include "gemm_loads.cuh"

// SIMT threads multiply 32-bit words of K: one float, one half2 or four int8 values.
struct Fp32Math {
  typedef float Accumulator;
  typedef float Partial;
  static DEVICE Partial begin(Accumulator sum) { return sum; }
  static DEVICE Partial add(u32 x, u32 y, Partial partial) { return __uint_as_float(x) * __uint_as_float(y) + partial; }
  static DEVICE Accumulator end(Accumulator, Partial partial) { return partial; }
};

// One k-tile is accumulated in fp16, and the k-tiles in fp32.
struct Fp16Math {
  typedef float Accumulator;
  typedef u32 Partial;
  static DEVICE Partial begin(Accumulator) { return 0; }
  static DEVICE Partial add(u32 x, u32 y, Partial partial) { return fma_half2(x, y, partial); }
  static DEVICE Accumulator end(Accumulator sum, Partial partial) {
    float even, odd;
    unpack_half2(partial, even, odd);
    return sum + even + odd;
  }
};

struct Int8Math {
  typedef int Accumulator;
  typedef int Partial;
  static DEVICE Partial begin(Accumulator sum) { return sum; }
  static DEVICE Partial add(u32 x, u32 y, Partial partial) { return dp4a(x, y, partial); }
  static DEVICE Accumulator end(Accumulator, Partial partial) { return partial; }
};

template <class Math>
struct SimtCore {
  typedef typename Math::Accumulator Accumulator;
  // Shared memory serves 16-byte loads twice as fast when lanes share them with the lane 1 or the lane 2 away.
  static DEVICE int row_of(int lane) { return lane / 2 % 8; }
  static DEVICE int column_of(int lane) { return lane / 16 * 2 + lane % 2; }
  static constexpr int WARP_WEIGHTS = 1;  // chunks for each of a lane's columns, before the next warp's

  template <class S>
  static DEVICE void multiply(Accumulator (&accum)[S::ROWS][S::COLUMNS], const Chunk *pixels, int first_chunk,
                              const Chunk *weights) {
    const int lane = threadIdx.x % 32;
    typename Math::Partial partials[S::ROWS][S::COLUMNS];
    UNROLL for (int i = 0; i < S::ROWS; i++) {
      UNROLL for (int j = 0; j < S::COLUMNS; j++) partials[i][j] = Math::begin(accum[i][j]);
    }
    UNROLL for (int chunk = 0; chunk < S::SPLIT_CHUNKS; chunk++) {
      const Chunk *mine = pixels + swizzled<S::CHUNKS>(row_of(lane), first_chunk + chunk);
      Chunk x[S::ROWS];
      UNROLL for (int i = 0; i < S::ROWS; i++) x[i] = mine[i * 8 * S::CHUNKS];
      UNROLL for (int word = 0; word < 4; word++) {
        Chunk y[S::COLUMNS / 4];
        UNROLL for (int j = 0; j < S::COLUMNS / 4; j++) y[j] =
            weights[(chunk * 4 + word) * (S::TILE_FILTERS / 4) + j * 4 + column_of(lane)];
        UNROLL for (int i = 0; i < S::ROWS; i++) {
          UNROLL for (int j = 0; j < S::COLUMNS; j++) partials[i][j] =
              Math::add(x[i].at[word], y[j / 4].at[j % 4], partials[i][j]);
        }
      }
    }
    UNROLL for (int i = 0; i < S::ROWS; i++) {
      UNROLL for (int j = 0; j < S::COLUMNS; j++) accum[i][j] = Math::end(accum[i][j], partials[i][j]);
    }
  }
};

// The accumulator's type picks the instruction. In fp16 and in int8 it takes two chunks, laid out alike.
template <class T>
struct TensorCore {
  typedef T Accumulator;
  static DEVICE int row_of(int lane) { return lane / 4; }
  static DEVICE int column_of(int lane) { return lane % 4; }
  static constexpr int WARP_WEIGHTS = 8;

  template <class S>
  static DEVICE void multiply(Accumulator (&accum)[S::ROWS][S::COLUMNS], const Chunk *pixels, int first_chunk,
                              const Chunk *weights) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int chunk = 0; chunk < S::SPLIT_CHUNKS; chunk += 2) {
      const Chunk *mine = pixels + swizzled<S::CHUNKS>(lane % 16, first_chunk + chunk + lane / 16);
      u32 x[S::ROWS / 2][4];
      Chunk y[S::COLUMNS / 4];
      UNROLL for (int i = 0; i < S::ROWS / 2; i++) ldmatrix(x[i], mine + i * 16 * S::CHUNKS);
      UNROLL for (int j = 0; j < S::COLUMNS / 4; j++) y[j] = weights[chunk * S::TILE_FILTERS + j * 32 + lane];
      UNROLL for (int i = 0; i < S::ROWS; i += 2) {
        UNROLL for (int j = 0; j < S::COLUMNS; j += 2) {
          Accumulator tile[4] = {accum[i][j], accum[i][j + 1], accum[i + 1][j], accum[i + 1][j + 1]};
          mma_sync(tile, x[i / 2], y[j / 4].at[j % 4], y[j / 4].at[j % 4 + 1]);
          UNROLL for (int k = 0; k < 4; k++) accum[i + k / 2][j + k % 2] = tile[k];
        }
      }
    }
  }
};
