// A convolution of few pixels, whose time is a chain of latencies. All of a block's weights wait in registers while the
// previous kernel runs. What is left is one round of loads, from global memory straight into the operands of mma.sync,
// and one exchange of sums.
//
// A warp takes STRIPS * 8 pixels, TILES * 16 filters, and every SLICES-th step of the depth; ACROSS warps lie side by
// side. A step is four chunks of 16 bytes, one for each lane of a pixel, and feeds two instructions. The weights are
// [warp of all filters][step][tile][instruction][lane], and a tile's row r is its filter r % 8 * 2 + r / 8.
#pragma once
#include "layer.cuh"

template <class L, class S>
struct Preload {
  typedef typename S::Sum Sum;
  typedef Pack<u32, 4> Chunk;
  static constexpr bool LEVELS = sizeof(typename L::First::Element) == 1;
  static constexpr int PIXELS = 8 * S::STRIPS, FILTERS = 16 * S::TILES * S::ACROSS, WARPS = S::SLICES * S::ACROSS;
  static constexpr int FILTER_TILES = divide_up(L::FILTERS, FILTERS), PITCH = FILTERS + 4;

  static DEVICE u32 slice() { return threadIdx.x / 32 % S::SLICES; }
  static DEVICE u32 first_pixel() { return blockIdx.x / FILTER_TILES * PIXELS; }

  template <class T, int STEPS>
  struct Term {
    static constexpr int IN_CHUNK = 16 / sizeof(typename T::Element), CHUNKS = T::CHANNELS / IN_CHUNK,
                         TAPS = T::ROWS * T::COLUMNS;
    Chunk weights[STEPS][S::TILES][2], pixels[STEPS][S::STRIPS];
    int offsets[STEPS][S::STRIPS];
    bool inside[STEPS][S::STRIPS];

    DEVICE void prepare(const Chunk *packed) {
      UNROLL for (int i = 0; i < STEPS * S::TILES * 2; i++) weights[i / 2 / S::TILES][i / 2 % S::TILES][i % 2] =
          packed[32 * i];
      const u32 own = 4 * slice() + threadIdx.x % 4;
      UNROLL for (int strip = 0; strip < S::STRIPS; strip++) {
        const Where at = locate<L>(min(first_pixel() + 8 * strip + threadIdx.x % 32 / 4, L::PIXELS - 1u), 0);
        const int top = at.y * T::STRIDE_Y - T::TOP, left = at.x * T::STRIDE_X - T::LEFT;
        UNROLL for (int step = 0; step < STEPS; step++) {
          // When the slices never straddle two taps, the tap is a constant.
          const u32 first = 4 * S::SLICES * step, chunk = first + own;
          const u32 tap = TAPS == 1 ? 0 : CHUNKS % (4 * S::SLICES) ? chunk / CHUNKS : first / CHUNKS;
          const int y = top + tap / T::COLUMNS * T::DILATION_Y, x = left + tap % T::COLUMNS * T::DILATION_X;
          offsets[step][strip] = ((at.n * T::HEIGHT + y) * T::WIDTH + x) * T::PITCH + (chunk - tap * CHUNKS) * IN_CHUNK;
          inside[step][strip] = (first + 4 * S::SLICES <= TAPS * CHUNKS || chunk < TAPS * CHUNKS) &&
                                (!Overhang<L, T>::Y || (u32)y < T::HEIGHT) && (!Overhang<L, T>::X || (u32)x < T::WIDTH);
        }
      }
    }

    DEVICE void load(const Arguments &a) {
      constexpr u32 ZEROS = (T::ZERO & 0xff) * 0x01010101u;
      UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int strip = 0; strip < S::STRIPS; strip++) {
          pixels[step][strip] = {{ZEROS, ZEROS, ZEROS, ZEROS}};
          if (inside[step][strip]) pixels[step][strip] = *(const Chunk *)(T::input(a) + offsets[step][strip]);
        }
      }
    }

    DEVICE void multiply(Sum (&sums)[S::STRIPS][S::TILES][4]) const {
      UNROLL for (int i = 0; i < 2 * STEPS; i++) {
        UNROLL for (int strip = 0; strip < S::STRIPS; strip++) {
          const u32 *words = pixels[i / 2][strip].at + i % 2 * 2;
          UNROLL for (int tile = 0; tile < S::TILES; tile++)
              multiply_matrices(sums[strip][tile], weights[i / 2][tile][i % 2].at, words[0], words[1]);
        }
      }
    }
  };

  static DEVICE Sum *partial(u32 from_slice, u32 pixel, u32 filter) {
    return (Sum *)shared_memory() + (from_slice * PIXELS + pixel) * PITCH + filter;
  }

  static DEVICE void share_sums(const Sum (&sums)[S::STRIPS][S::TILES][4]) {
    Sum *own =
        partial(slice(), threadIdx.x % 4 * 2, threadIdx.x / 32 / S::SLICES * 16 * S::TILES + threadIdx.x % 32 / 4 * 2);
    UNROLL for (int row = 0; row < 2 * S::STRIPS; row++) {
      UNROLL for (int tile = 0; tile < S::TILES; tile++) {
        const Sum *pair = sums[row / 2][tile] + row % 2;
        *(Pack<Sum, 2> *)(own + (row / 2 * 8 + row % 2) * PITCH + 16 * tile) = {{pair[0], pair[2]}};
      }
    }
    __syncthreads();
  }

  // N channels of one pixel, with what their epilogue will need.
  static constexpr int N = PIXELS * FILTERS >= 128 * WARPS ? 4 : 2,
                       RESULTS = divide_up(PIXELS * FILTERS / N, 32 * WARPS);
  struct Result {
    u32 pixel, filter;  // in the tile
    Where at;
    bool exists;
    Floats<N> bias, scale;
    typename L::template Operands<N> operands;

    DEVICE void prepare(u32 index, const float *biases) {
      pixel = index / (FILTERS / N), filter = index % (FILTERS / N) * N;
      at = locate<L>(first_pixel() + pixel, blockIdx.x % FILTER_TILES * FILTERS + filter);
      exists = pixel < PIXELS && at.pixel < L::PIXELS && (L::FILTERS % FILTERS == 0 || at.channel < L::FILTERS);
      bias = load<N>(biases + at.channel);
      scale = LEVELS ? load<N>(biases + FILTER_TILES * FILTERS + at.channel) : repeat<N>(1);
    }

    DEVICE void finish(const Arguments &a) const {
      Pack<Sum, N> total = *(const Pack<Sum, N> *)partial(0, pixel, filter);
      UNROLL for (int from = 1; from < S::SLICES; from++) {
        const Pack<Sum, N> more = *(const Pack<Sum, N> *)partial(from, pixel, filter);
        UNROLL for (int i = 0; i < N; i++) total.at[i] += more.at[i];
      }
      Floats<N> x;
      UNROLL for (int i = 0; i < N; i++) x.at[i] = (float)total.at[i] * scale.at[i] + bias.at[i];
      L::template finish<N>(a, at, operands, x);
    }
  };

  static DEVICE void run(const Arguments &a, const float *biases, const char *packed) {
    constexpr int STEP_CHUNKS = S::TILES * 2 * 32, STEPS = S::FIRST_STEPS + S::SECOND_STEPS;
    const Chunk *weights = (const Chunk *)packed +
                           (blockIdx.x % FILTER_TILES * WARPS + threadIdx.x / 32) * (STEPS * STEP_CHUNKS) +
                           threadIdx.x % 32;
    Term<typename L::First, S::FIRST_STEPS> first;
    Term<typename L::Second, (L::TERMS > 1 ? S::SECOND_STEPS : 1)> second;
    Result results[RESULTS];
    first.prepare(weights);
    if (L::TERMS > 1) second.prepare(weights + S::FIRST_STEPS * STEP_CHUNKS);
    UNROLL for (int i = 0; i < RESULTS; i++) results[i].prepare(i * 32 * WARPS + threadIdx.x, biases);
    after_inputs<true>(a, [&] {
      first.load(a);
      if (L::TERMS > 1) second.load(a);
      UNROLL for (int i = 0; i < RESULTS; i++) {
        if (results[i].exists) results[i].operands = L::template fetch<N>(a, results[i].at);
      }
      Sum sums[S::STRIPS][S::TILES][4] = {};
      first.multiply(sums);
      if (L::TERMS > 1) second.multiply(sums);
      share_sums(sums);
      UNROLL for (int i = 0; i < RESULTS; i++) {
        if (results[i].exists) results[i].finish(a);
      }
    });
  }
};
