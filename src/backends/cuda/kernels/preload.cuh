// A convolution of few pixels, whose time is a chain of latencies. So it has no pipeline: all of a block's weights wait
// in registers while the previous kernel runs. What is left is one round of loads, from global memory straight into the
// fragments of mma.sync, and one split-K reduction. The weights are operand A, so that pixels come in eights.
//
// A warp takes MMAS_M * 16 filters, MMAS_N * 8 pixels, and every SPLIT_K-th step of K; WARPS_M warps lie side by side
// along the filters. A step is four chunks of 16 bytes, one for each lane of a pixel, and supplies two instructions.
// The weights are [warp of all filters][step][m][instruction][lane], and row r of an instruction is its filter
// r % 8 * 2 + r / 8, which makes a lane's two rows neighbouring channels.
#pragma once
#include "layer.cuh"

template <class L, class S>
struct Preload {
  typedef typename S::Accumulator Accumulator;
  typedef Pack<u32, 4> Chunk;
  static constexpr bool IS_INT8 = sizeof(typename L::First::Element) == 1;
  static constexpr int PIXELS = 8 * S::MMAS_N, FILTERS = 16 * S::MMAS_M * S::WARPS_M, WARPS = S::SPLIT_K * S::WARPS_M;
  static constexpr int FILTER_TILES = divide_up(L::FILTERS, FILTERS), PITCH = FILTERS + 4;

  static DEVICE u32 split() { return threadIdx.x / 32 % S::SPLIT_K; }
  static DEVICE u32 first_pixel() { return blockIdx.x / FILTER_TILES * PIXELS; }

  template <class T, int STEPS>
  struct Segment {
    static constexpr int IN_CHUNK = 16 / sizeof(typename T::Element), CHUNKS = T::CHANNELS / IN_CHUNK,
                         TAPS = T::ROWS * T::COLUMNS;
    Chunk weights[STEPS][S::MMAS_M][2], pixels[STEPS][S::MMAS_N];
    int offsets[STEPS][S::MMAS_N];
    bool inside[STEPS][S::MMAS_N];

    DEVICE void prepare(const Arguments &a, const Chunk *packed) {
      UNROLL for (int i = 0; i < STEPS * S::MMAS_M * 2; i++) weights[i / 2 / S::MMAS_M][i / 2 % S::MMAS_M][i % 2] =
          packed[32 * i];
      const u32 own = 4 * split() + threadIdx.x % 4;
      UNROLL for (int n = 0; n < S::MMAS_N; n++) {
        const Coord at = locate<L>(a, min(first_pixel() + 8 * n + threadIdx.x % 32 / 4, L::pixels(a) - 1u), 0);
        const int top = at.y * T::STRIDE_Y - T::top(a), left = at.x * T::STRIDE_X - T::left(a);
        UNROLL for (int step = 0; step < STEPS; step++) {
          // When the splits never straddle two taps, the tap is a constant.
          const u32 first = 4 * S::SPLIT_K * step, chunk = first + own;
          const u32 tap = TAPS == 1 ? 0 : CHUNKS % (4 * S::SPLIT_K) ? chunk / CHUNKS : first / CHUNKS;
          const int y = top + tap / T::COLUMNS * T::DILATION_Y, x = left + tap % T::COLUMNS * T::DILATION_X;
          offsets[step][n] =
              ((at.n * T::height(a) + y) * T::width(a) + x) * T::PITCH + (chunk - tap * CHUNKS) * IN_CHUNK;
          inside[step][n] = (first + 4 * S::SPLIT_K <= TAPS * CHUNKS || chunk < TAPS * CHUNKS) &&
                            (!T::OVERHANGS_Y || (u32)y < T::height(a)) && (!T::OVERHANGS_X || (u32)x < T::width(a));
        }
      }
    }

    DEVICE void load(const Arguments &a) {
      constexpr u32 ZEROS = (T::ZERO_POINT & 0xff) * 0x01010101u;
      UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int n = 0; n < S::MMAS_N; n++) {
          pixels[step][n] = {{ZEROS, ZEROS, ZEROS, ZEROS}};
          if (inside[step][n]) pixels[step][n] = *(const Chunk *)(T::input(a) + offsets[step][n]);
        }
      }
    }

    DEVICE void multiply(Accumulator (&accum)[S::MMAS_N][S::MMAS_M][4]) const {
      UNROLL for (int i = 0; i < 2 * STEPS; i++) {
        UNROLL for (int n = 0; n < S::MMAS_N; n++) {
          const u32 *words = pixels[i / 2][n].at + i % 2 * 2;
          UNROLL for (int m = 0; m < S::MMAS_M; m++)
              mma_sync(accum[n][m], weights[i / 2][m][i % 2].at, words[0], words[1]);
        }
      }
    }
  };

  static DEVICE Accumulator *partial(u32 from_split, u32 pixel, u32 filter) {
    return (Accumulator *)shared_memory() + (from_split * PIXELS + pixel) * PITCH + filter;
  }

  // Transposes the accumulator fragments into [split][pixel][filter]. A lane has the pixels 2 * (lane % 4) + {0, 1} of
  // every 8, and the filters 2 * (lane / 4) + {0, 1} of every 16.
  static DEVICE void store_partials(const Accumulator (&accum)[S::MMAS_N][S::MMAS_M][4]) {
    Accumulator *own = partial(split(), threadIdx.x % 4 * 2,
                               threadIdx.x / 32 / S::SPLIT_K * 16 * S::MMAS_M + threadIdx.x % 32 / 4 * 2);
    UNROLL for (int row = 0; row < 2 * S::MMAS_N; row++) {
      UNROLL for (int m = 0; m < S::MMAS_M; m++) {
        const Accumulator *pair = accum[row / 2][m] + row % 2;
        *(Pack<Accumulator, 2> *)(own + (row / 2 * 8 + row % 2) * PITCH + 16 * m) = {{pair[0], pair[2]}};
      }
    }
    __syncthreads();
  }

  // N channels of one pixel, with what their epilogue will need.
  static constexpr int N = PIXELS * FILTERS >= 128 * WARPS ? 4 : 2,
                       RESULTS = divide_up(PIXELS * FILTERS / N, 32 * WARPS);
  struct Result {
    u32 pixel, filter;  // in the tile
    Coord at;
    bool exists;
    Floats<N> bias, scale;
    typename L::template Operands<N> operands;

    DEVICE void prepare(const Arguments &a, u32 index, const float *biases) {
      pixel = index / (FILTERS / N), filter = index % (FILTERS / N) * N;
      at = locate<L>(a, first_pixel() + pixel, blockIdx.x % FILTER_TILES * FILTERS + filter);
      exists = pixel < PIXELS && at.pixel < L::pixels(a) && (L::FILTERS % FILTERS == 0 || at.channel < L::FILTERS);
      bias = load<N>(biases + at.channel);
      scale = IS_INT8 ? load<N>(biases + FILTER_TILES * FILTERS + at.channel) : splat<N>(1);
    }

    DEVICE void epilogue(const Arguments &a) const {
      Pack<Accumulator, N> total = *(const Pack<Accumulator, N> *)partial(0, pixel, filter);
      UNROLL for (int from = 1; from < S::SPLIT_K; from++) {
        const Pack<Accumulator, N> more = *(const Pack<Accumulator, N> *)partial(from, pixel, filter);
        UNROLL for (int i = 0; i < N; i++) total.at[i] += more.at[i];
      }
      Floats<N> x;
      UNROLL for (int i = 0; i < N; i++) x.at[i] = (float)total.at[i] * scale.at[i] + bias.at[i];
      L::template epilogue<N>(a, at, operands, x);
    }
  };

  static DEVICE void run(const Arguments &a, const float *biases, const char *packed) {
    constexpr int STEP_CHUNKS = S::MMAS_M * 2 * 32, STEPS = S::FIRST_STEPS + S::SECOND_STEPS;
    const Chunk *weights = (const Chunk *)packed +
                           (blockIdx.x % FILTER_TILES * WARPS + threadIdx.x / 32) * (STEPS * STEP_CHUNKS) +
                           threadIdx.x % 32;
    Segment<typename L::First, S::FIRST_STEPS> first;
    Segment<typename L::Second, (L::SEGMENTS > 1 ? S::SECOND_STEPS : 1)> second;
    Result results[RESULTS];
    first.prepare(a, weights);
    if (L::SEGMENTS > 1) second.prepare(a, weights + S::FIRST_STEPS * STEP_CHUNKS);
    UNROLL for (int i = 0; i < RESULTS; i++) results[i].prepare(a, i * 32 * WARPS + threadIdx.x, biases);
    after_inputs<true>(a, [&] {
      first.load(a);
      if (L::SEGMENTS > 1) second.load(a);
      UNROLL for (int i = 0; i < RESULTS; i++) {
        if (results[i].exists) results[i].operands = L::template fetch<N>(a, results[i].at);
      }
      Accumulator accum[S::MMAS_N][S::MMAS_M][4] = {};
      first.multiply(accum);
      if (L::SEGMENTS > 1) second.multiply(accum);
      store_partials(accum);
      UNROLL for (int i = 0; i < RESULTS; i++) {
        if (results[i].exists) results[i].epilogue(a);
      }
    });
  }
};
