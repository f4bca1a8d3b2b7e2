// A convolution as an implicit GEMM, for any GPU: M counts pixels, N filters, and K the taps and channels. A block
// makes one tile, through a multistage pipeline in shared memory. One mainloop serves SIMT and tensor cores in every
// type, because K is counted in chunks of 16 bytes and only the Core knows what a chunk holds. The tiles of a small
// batch are too few and too small to keep a multiprocessor busy, so a block's warps may split each k-tile SPLIT_K ways
// and reduce through shared memory at the end. That is split-K within a block, which CUTLASS calls sliced-K.
//
// S gives the settings: the Core and its Element; a lane's ROWS and COLUMNS, of which VECTOR are neighbouring filters;
// WARPS_M and WARPS_N in a split; SPLIT_K, SPLIT_CHUNKS, STAGES and ASYNC; the EARLY_K_TILES whose weights load before
// the input is ready; and what follows from those: THREADS, CHUNKS, TILE_PIXELS and TILE_FILTERS.
#pragma once
#include "gemm_cores.cuh"

template <class L, class S>
struct GemmKernel {
  typedef typename S::Core Core;
  typedef typename Core::Accumulator Accumulator;
  typedef Pack<Accumulator, 4> Quad;
  static constexpr int K_TILES = PixelLoader<L, S>::K_TILES, SPLIT_THREADS = S::THREADS / S::SPLIT_K,
                       VECTOR = S::VECTOR;
  static constexpr int GROUP_FILTERS = L::FILTERS / L::First::GROUPS,
                       GROUP_TILES = divide_up(GROUP_FILTERS, S::TILE_FILTERS);
  static constexpr int FILTER_TILES = GROUP_TILES * L::First::GROUPS;
  // A lane accumulates VECTORS vectors, and runs the epilogue of RESULTS: all of them, or with split-K every
  // SPLIT_K-th.
  static constexpr int VECTORS = S::ROWS * S::COLUMNS / VECTOR, RESULTS = divide_up(VECTORS, S::SPLIT_K);
  static constexpr bool FETCH_EARLY = RESULTS * VECTOR <= 16;
  static constexpr int RESULTS_PER_FETCH = FETCH_EARLY ? RESULTS : const_min(RESULTS, 32 / VECTOR);

  static DEVICE u32 filter_tile() { return blockIdx.x % FILTER_TILES; }
  static DEVICE u32 first_pixel(const Arguments &a) {
    return in_launch_order(a, blockIdx.x / FILTER_TILES, divide_up(L::pixels(a), S::TILE_PIXELS)) * S::TILE_PIXELS;
  }
  static DEVICE int split() { return S::SPLIT_K > 1 ? threadIdx.x / SPLIT_THREADS : 0; }
  static DEVICE int warp_row() { return threadIdx.x % SPLIT_THREADS / 32 / S::WARPS_N * 8 * S::ROWS; }
  static DEVICE int warp_n() { return threadIdx.x / 32 % S::WARPS_N; }
  static DEVICE Chunk *pixels_in(int stage) {
    return (Chunk *)shared_memory() + stage * (S::TILE_PIXELS + S::TILE_FILTERS) * S::CHUNKS;
  }
  static DEVICE Chunk *weights_in(int stage) { return pixels_in(stage) + S::TILE_PIXELS * S::CHUNKS; }

  // One vector of results, with what its epilogue will need.
  struct Result {
    int vector;
    Coord at;
    bool exists;
    Floats<VECTOR> bias, scale;
    typename L::template Operands<VECTOR> operands;

    // A lane's vectors are [run of VECTOR columns][row]. A warp is 8 by 4 lanes, so the lane's rows are 8 pixels apart,
    // and its runs are 4 * VECTOR filters apart.
    DEVICE void locate_at(const Arguments &a, int result, const float *biases) {
      vector = result * S::SPLIT_K + split();
      const int lane = threadIdx.x % 32;
      const int column = warp_n() * 4 * S::COLUMNS + (vector / S::ROWS * 4 + Core::column_of(lane)) * VECTOR;
      const int filter = filter_tile() % GROUP_TILES * S::TILE_FILTERS + column;
      const u32 pixel = first_pixel(a) + warp_row() + vector % S::ROWS * 8 + Core::row_of(lane);
      const bool in_filters = (VECTORS % S::SPLIT_K == 0 || vector < VECTORS) &&
                              (GROUP_FILTERS % S::TILE_FILTERS == 0 || filter < GROUP_FILTERS);
      at = locate<L>(a, pixel, filter_tile() / GROUP_TILES * GROUP_FILTERS + filter);
      exists = in_filters && (always_divides(S::TILE_PIXELS, L::pixels(a)) || pixel < L::pixels(a));
      biases += in_filters ? at.channel : 0;
      bias = load<VECTOR>(biases);
      scale = sizeof(typename S::Element) == 1 ? load<VECTOR>(biases + divide_up(L::FILTERS, 8) * 8) : splat<VECTOR>(1);
    }
    DEVICE void fetch(const Arguments &a) {
      if (exists) operands = L::template fetch<VECTOR>(a, at);
    }
  };

  // Partial accumulators reuse the pipeline's memory, as [split][vector][quad][thread], which has no bank conflicts.
  static DEVICE Quad *partials(int from_split, int vector, int quad) {
    return (Quad *)shared_memory() + ((from_split * VECTORS + vector) * (VECTOR / 4) + quad) * SPLIT_THREADS +
           threadIdx.x % SPLIT_THREADS;
  }

  static DEVICE void store_partials(const Accumulator (&accum)[S::ROWS][S::COLUMNS]) {
    __syncthreads();
    UNROLL for (int i = 0; i < S::ROWS; i++) {
      UNROLL for (int j = 0; j < S::COLUMNS; j += 4) {
        *partials(split(), j / VECTOR * S::ROWS + i,
                  j % VECTOR / 4) = {{accum[i][j], accum[i][j + 1], accum[i][j + 2], accum[i][j + 3]}};
      }
    }
    __syncthreads();
  }

  static DEVICE Pack<Accumulator, VECTOR> total_of(const Accumulator (&accum)[S::ROWS][S::COLUMNS], int result,
                                                   int vector) {
    Pack<Accumulator, VECTOR> total = {};
    UNROLL for (int i = 0; i < VECTOR && S::SPLIT_K == 1; i++) total.at[i] =
        accum[result % S::ROWS][result / S::ROWS * VECTOR + i];
    UNROLL for (int from = 0; from < S::SPLIT_K && S::SPLIT_K > 1; from++) {
      UNROLL for (int quad = 0; quad < VECTOR / 4; quad++) {
        const Quad part = *partials(from, vector, quad);
        UNROLL for (int i = 0; i < 4; i++) total.at[quad * 4 + i] += part.at[i];
      }
    }
    return total;
  }

  static DEVICE void epilogue(const Arguments &a, const float *biases, const Accumulator (&accum)[S::ROWS][S::COLUMNS],
                              Result (&results)[RESULTS_PER_FETCH]) {
    bool overflowed = false;
    if (S::SPLIT_K > 1) store_partials(accum);
    UNROLL for (int first = 0; first < RESULTS; first += RESULTS_PER_FETCH) {
      UNROLL for (int i = 0; i < const_min(RESULTS_PER_FETCH, RESULTS - first) && !FETCH_EARLY; i++) {
        results[i].locate_at(a, first + i, biases);
        results[i].fetch(a);
      }
      UNROLL for (int i = 0; i < const_min(RESULTS_PER_FETCH, RESULTS - first); i++) {
        if (!results[i].exists) continue;
        const Pack<Accumulator, VECTOR> total = total_of(accum, first + i, results[i].vector);
        Floats<VECTOR> x;
        UNROLL for (int j = 0; j < VECTOR; j++) x.at[j] =
            (float)total.at[j] * results[i].scale.at[j] + results[i].bias.at[j];
        L::template epilogue<VECTOR>(a, results[i].at, results[i].operands, x);
        // Partial accumulators that overflowed both ways have left NaN, so that fails here too.
        UNROLL for (int j = 0; j < VECTOR; j++) overflowed |= !is_finite(x.at[j]);
      }
    }
    S::check_accumulators(a, overflowed);
  }

  static DEVICE void run(const Arguments &a, const float *biases, const char *packed) {
    constexpr int AHEAD = S::STAGES - 1;
    WeightLoader<S> weights;
    weights.weights = (const Chunk *)packed + (u64)filter_tile() * K_TILES * WeightLoader<S>::COUNT;
    PixelLoader<L, S> pixels(a, first_pixel(a), filter_tile() / GROUP_TILES);
    Result results[RESULTS_PER_FETCH];
    // Weights do not depend on the previous kernel, so the first of them load while it is still running.
    UNROLL for (int k_tile = 0; k_tile < const_min(S::EARLY_K_TILES, K_TILES); k_tile++) {
      weights.begin(k_tile, weights_in(k_tile));
      weights.end(weights_in(k_tile));
    }
    UNROLL for (int i = 0; i < RESULTS_PER_FETCH && FETCH_EARLY; i++) results[i].locate_at(a, i, biases);
    wait_for_inputs();
    UNROLL for (int k_tile = 0; k_tile < AHEAD; k_tile++) {
      if (k_tile < K_TILES) {
        pixels.begin(a, k_tile, pixels_in(k_tile));
        pixels.end(k_tile, pixels_in(k_tile));
      }
      if (k_tile >= S::EARLY_K_TILES && k_tile < K_TILES) {
        weights.begin(k_tile, weights_in(k_tile));
        weights.end(weights_in(k_tile));
      }
      if (S::ASYNC) cp_async_commit();
    }
    UNROLL for (int i = 0; i < RESULTS_PER_FETCH && FETCH_EARLY; i++) results[i].fetch(a);

    Accumulator accum[S::ROWS][S::COLUMNS] = {};
    const int first_chunk = split() * S::SPLIT_CHUNKS;
    const int my_weights = first_chunk * S::TILE_FILTERS + warp_n() * S::COLUMNS * Core::WARP_WEIGHTS;
#pragma unroll 1
    for (int k_tile = 0, stage = 0, free_stage = AHEAD; k_tile < K_TILES; k_tile++) {
      const bool more = k_tile + AHEAD < K_TILES;
      if (S::ASYNC) cp_async_wait<AHEAD - 1>();
      __syncthreads();
      if (more) {
        pixels.begin(a, k_tile + AHEAD, pixels_in(free_stage));
        weights.begin(k_tile + AHEAD, weights_in(free_stage));
      }
      if (S::ASYNC) cp_async_commit();
      Core::template multiply<S>(accum, pixels_in(stage) + warp_row() * S::CHUNKS, first_chunk,
                                 weights_in(stage) + my_weights);
      if (more) {
        pixels.end(k_tile + AHEAD, pixels_in(free_stage));
        weights.end(weights_in(free_stage));
      }
      free_stage = stage;
      stage = stage == AHEAD ? 0 : stage + 1;
    }
    epilogue(a, biases, accum, results);
  }
};
