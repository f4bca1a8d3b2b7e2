// A convolution as a matrix product, for any GPU. A block makes one tile of pixels by filters from a ring of slots in
// shared memory. Its warps form SLICES teams, which each take a part of every step's depth and add up at the end: that
// keeps a multiprocessor busy on the small tiles of a small batch.
//
// S gives the settings: the Core and its Element; a lane's ROWS and COLUMNS, of which VECTOR are neighbouring filters;
// WARPS_DOWN and WARPS_ACROSS in a slice; SLICES, SLICE_CHUNKS, STAGES and ASYNC; the EARLY_STEPS whose weights load
// before the input is ready; and what follows from those: THREADS, CHUNKS, TILE_PIXELS and TILE_FILTERS.
#pragma once
#include "gemm_cores.cuh"

template <class L, class S>
struct Gemm {
  typedef typename S::Core Core;
  typedef typename Core::Sum Sum;
  typedef Pack<Sum, 4> Quad;
  static constexpr int STEPS = PixelLoader<L, S>::STEPS, TEAM = S::THREADS / S::SLICES, VECTOR = S::VECTOR;
  static constexpr int GROUP_FILTERS = L::FILTERS / L::First::GROUPS,
                       GROUP_TILES = divide_up(GROUP_FILTERS, S::TILE_FILTERS);
  static constexpr int FILTER_TILES = GROUP_TILES * L::First::GROUPS;
  // A lane sums VECTORS vectors, and a thread finishes RESULTS: its own, or with slices a share of the tile's.
  static constexpr int VECTORS = S::ROWS * S::COLUMNS / VECTOR, RESULTS = divide_up(VECTORS, S::SLICES);
  static constexpr bool FETCH_EARLY = RESULTS * VECTOR <= 16;
  static constexpr int BATCH = FETCH_EARLY ? RESULTS : least(RESULTS, 32 / VECTOR);

  static DEVICE u32 filter_tile() { return blockIdx.x % FILTER_TILES; }
  static DEVICE u32 first_pixel(const Arguments &a) {
    return in_turn(a, blockIdx.x / FILTER_TILES, divide_up(L::PIXELS, S::TILE_PIXELS)) * S::TILE_PIXELS;
  }
  static DEVICE int slice() { return S::SLICES > 1 ? threadIdx.x / TEAM : 0; }
  static DEVICE int warp_row() { return threadIdx.x % TEAM / 32 / S::WARPS_ACROSS * 8 * S::ROWS; }
  static DEVICE int warp_across() { return threadIdx.x / 32 % S::WARPS_ACROSS; }
  static DEVICE Chunk *pixels_in(int slot) {
    return (Chunk *)shared_memory() + slot * (S::TILE_PIXELS + S::TILE_FILTERS) * S::CHUNKS;
  }
  static DEVICE Chunk *weights_in(int slot) { return pixels_in(slot) + S::TILE_PIXELS * S::CHUNKS; }

  // One vector of results, with what its epilogue will need.
  struct Result {
    int vector;
    Where at;
    bool exists;
    Floats<VECTOR> bias, scale;
    typename L::template Operands<VECTOR> operands;

    DEVICE void locate_at(const Arguments &a, int result, const float *biases) {
      vector = result * S::SLICES + slice();
      const int lane = threadIdx.x % 32;
      const int column = warp_across() * 4 * S::COLUMNS + (vector / S::ROWS * 4 + Core::column_of(lane)) * VECTOR;
      const int filter = filter_tile() % GROUP_TILES * S::TILE_FILTERS + column;
      const u32 pixel = first_pixel(a) + warp_row() + vector % S::ROWS * 8 + Core::row_of(lane);
      const bool in_filters = (VECTORS % S::SLICES == 0 || vector < VECTORS) &&
                              (GROUP_FILTERS % S::TILE_FILTERS == 0 || filter < GROUP_FILTERS);
      at = locate<L>(pixel, filter_tile() / GROUP_TILES * GROUP_FILTERS + filter);
      exists = in_filters && (L::PIXELS % S::TILE_PIXELS == 0 || pixel < L::PIXELS);
      biases += in_filters ? at.channel : 0;
      bias = load<VECTOR>(biases);
      scale =
          sizeof(typename S::Element) == 1 ? load<VECTOR>(biases + divide_up(L::FILTERS, 8) * 8) : repeat<VECTOR>(1);
    }
    DEVICE void fetch(const Arguments &a) {
      if (exists) operands = L::template fetch<VECTOR>(a, at);
    }
  };

  static DEVICE Quad *partial_sums(int from_slice, int vector, int quad) {
    return (Quad *)shared_memory() + ((from_slice * VECTORS + vector) * (VECTOR / 4) + quad) * TEAM +
           threadIdx.x % TEAM;
  }

  static DEVICE void share_sums(const Sum (&sums)[S::ROWS][S::COLUMNS]) {
    __syncthreads();
    UNROLL for (int i = 0; i < S::ROWS; i++) {
      UNROLL for (int j = 0; j < S::COLUMNS; j += 4) {
        *partial_sums(slice(), j / VECTOR * S::ROWS + i,
                      j % VECTOR / 4) = {{sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]}};
      }
    }
    __syncthreads();
  }

  static DEVICE Pack<Sum, VECTOR> total_of(const Sum (&sums)[S::ROWS][S::COLUMNS], int result, int vector) {
    Pack<Sum, VECTOR> total = {};
    UNROLL for (int i = 0; i < VECTOR && S::SLICES == 1; i++) total.at[i] =
        sums[result % S::ROWS][result / S::ROWS * VECTOR + i];
    UNROLL for (int from = 0; from < S::SLICES && S::SLICES > 1; from++) {
      UNROLL for (int quad = 0; quad < VECTOR / 4; quad++) {
        const Quad part = *partial_sums(from, vector, quad);
        UNROLL for (int i = 0; i < 4; i++) total.at[quad * 4 + i] += part.at[i];
      }
    }
    return total;
  }

  static DEVICE void finish(const Arguments &a, const float *biases, const Sum (&sums)[S::ROWS][S::COLUMNS],
                            Result (&results)[BATCH]) {
    bool overflowed = false;
    if (S::SLICES > 1) share_sums(sums);
    UNROLL for (int first = 0; first < RESULTS; first += BATCH) {
      UNROLL for (int i = 0; i < least(BATCH, RESULTS - first) && !FETCH_EARLY; i++) {
        results[i].locate_at(a, first + i, biases);
        results[i].fetch(a);
      }
      UNROLL for (int i = 0; i < least(BATCH, RESULTS - first); i++) {
        if (!results[i].exists) continue;
        const Pack<Sum, VECTOR> total = total_of(sums, first + i, results[i].vector);
        Floats<VECTOR> x;
        UNROLL for (int j = 0; j < VECTOR; j++) x.at[j] =
            (float)total.at[j] * results[i].scale.at[j] + results[i].bias.at[j];
        L::template finish<VECTOR>(a, results[i].at, results[i].operands, x);
        // Partial sums that overflowed both ways have left NaN, so that fails here too.
        UNROLL for (int j = 0; j < VECTOR; j++) overflowed |= !is_finite(x.at[j]);
      }
    }
    S::check_accumulators(a, overflowed);
  }

  static DEVICE void run(const Arguments &a, const float *biases, const char *packed) {
    constexpr int AHEAD = S::STAGES - 1;
    WeightLoader<S> weights;
    weights.weights = (const Chunk *)packed + (u64)filter_tile() * STEPS * WeightLoader<S>::COUNT;
    PixelLoader<L, S> pixels(first_pixel(a), filter_tile() / GROUP_TILES);
    Result results[BATCH];
    // Weights do not depend on the previous kernel, so the first of them load while it is still running.
    UNROLL for (int step = 0; step < least(S::EARLY_STEPS, STEPS); step++) {
      weights.begin(step, weights_in(step));
      weights.end(weights_in(step));
    }
    UNROLL for (int i = 0; i < BATCH && FETCH_EARLY; i++) results[i].locate_at(a, i, biases);
    wait_for_inputs();
    UNROLL for (int step = 0; step < AHEAD; step++) {
      if (step < STEPS) {
        pixels.begin(a, step, pixels_in(step));
        pixels.end(step, pixels_in(step));
      }
      if (step >= S::EARLY_STEPS && step < STEPS) {
        weights.begin(step, weights_in(step));
        weights.end(weights_in(step));
      }
      if (S::ASYNC) commit_copies();
    }
    UNROLL for (int i = 0; i < BATCH && FETCH_EARLY; i++) results[i].fetch(a);

    Sum sums[S::ROWS][S::COLUMNS] = {};
    const int first_chunk = slice() * S::SLICE_CHUNKS;
    const int my_weights = first_chunk * S::TILE_FILTERS + warp_across() * S::COLUMNS * Core::WARP_WEIGHTS;
#pragma unroll 1
    for (int step = 0, slot = 0, free_slot = AHEAD; step < STEPS; step++) {
      const bool more = step + AHEAD < STEPS;
      if (S::ASYNC) wait_for_older_copies<AHEAD - 1>();
      __syncthreads();
      if (more) {
        pixels.begin(a, step + AHEAD, pixels_in(free_slot));
        weights.begin(step + AHEAD, weights_in(free_slot));
      }
      if (S::ASYNC) commit_copies();
      Core::template multiply<S>(sums, pixels_in(slot) + warp_row() * S::CHUNKS, first_chunk,
                                 weights_in(slot) + my_weights);
      if (more) {
        pixels.end(step + AHEAD, pixels_in(free_slot));
        weights.end(weights_in(free_slot));
      }
      free_slot = slot;
      slot = slot == AHEAD ? 0 : slot + 1;
    }
    finish(a, biases, sums, results);
  }
};
