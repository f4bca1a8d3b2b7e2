// What the stages of a tile kernel share, and its GEMMs on tensor cores. tile_windows.cuh has the other kinds.
//
// S is a stage: its Layer and Box; views of its K segments' inputs as First and Second; BIAS, SCALES and WEIGHTS, as
// offsets into its parameters; and `pad`, which writes what the next stages expect outside the tensor. Each kind adds
// its own settings.
#pragma once
#include "tile.cuh"

template <class S, int N>
DEVICE Floats<N> scales_of(const char *parameters, int box_channel) {
  return sizeof(typename S::Layer::First::Element) == 1 ? load<N>((const float *)(parameters + S::SCALES) + box_channel)
                                                        : repeat<N>(1);
}

template <int N>
DEVICE Floats<N> scaled(Floats<N> accum, const Floats<N> &scales) {
  UNROLL for (int i = 0; i < N; i++) accum.at[i] *= scales.at[i];
  return accum;
}

template <class S, int N>
DEVICE void epilogue_or_pad(const Arguments &a, const BoxCoord &at, const Floats<N> &accum) {
  if (S::Box::template is_inside<typename S::Layer>(at)) {
    run_epilogue<typename S::Layer>(a, at, accum);
  } else {
    S::template pad<N>(at);
  }
}

// Channels past the last meet only zero weights, so they must not be NaN or infinite.
template <int N, int FILTERS, class Values>
DEVICE void store_shared(half *to, int channel, const Values &values) {
  Floats<N> x;
  UNROLL for (int i = 0; i < N; i++) x.at[i] = channel + i < FILTERS ? element(values, i) : 0;
  FILTERS % N ? store<N>(to, x) : store<N>(to, values);
}

// Where a tile spans a whole axis, the box is only the tensor itself, and this writes the padding around it.
template <class G, class S, int ABOVE, int BELOW, int LEFT, int RIGHT>
DEVICE void pad_border(const Tile &tile) {
  typedef typename S::Box Box;
  constexpr int WIDTH = LEFT + Box::COLUMNS + RIGHT, SIDES = LEFT + RIGHT, VECTORS = Box::CHANNELS / 8;
  constexpr int BANDS = (ABOVE + BELOW) * WIDTH, CELLS = BANDS + Box::ROWS * SIDES;
  for_each_long_item<G, G::IMAGES * CELLS * VECTORS>([&](u32 item) {
    const int cell = item / VECTORS % CELLS, side = cell - BANDS;
    int row = cell < BANDS ? cell / WIDTH - ABOVE : side / (SIDES ? SIDES : 1);
    int column = (cell < BANDS ? cell % WIDTH : side % (SIDES ? SIDES : 1)) - LEFT;
    if (cell < BANDS && row >= 0) row += Box::ROWS;
    if (cell >= BANDS && column >= 0) column += Box::COLUMNS;
    S::template pad<8>(
        Box::template coord<typename S::Layer>(tile, item / (VECTORS * CELLS), row, column, item % VECTORS * 8));
  });
}

// A warp multiplies MMAS_M * 16 pixels by MMAS_N * 8 filters, for SWEEP such groups of filters in turn. SPLIT_K warps
// split K, and reduce through PARTIALS in shared memory. Weights are [group][step of 16][fragments][lane].
template <class G, class S>
struct GemmStage {
  typedef typename S::Layer L;
  typedef typename S::Box Box;
  static constexpr int MMAS_M = S::MMAS_M, MMAS_N = S::MMAS_N, SPLIT_K = S::SPLIT_K, N = 2 * MMAS_N;
  static constexpr int GROUPS = divide_up(Box::CHANNELS, 8 * MMAS_N), SWEEPS = divide_up(GROUPS, S::SWEEP);
  static constexpr int ITEMS = divide_up(Box::PIXELS, 16 * MMAS_M) * SWEEPS * SPLIT_K;
  static constexpr int STEP_BYTES = 256 * MMAS_N, PARTIAL_PITCH = GROUPS * 8 * MMAS_N + 8;
  typedef float Accumulators[MMAS_M][MMAS_N][4];
  typedef Pack<u32, MMAS_N == 1 ? 2 : 4> Fragments;
  struct Weights {
    Fragments at[divide_up(MMAS_N, 2)];
  };

  // Which of an instruction's 16 pixels a row of it is. Rows that store together are spread over the banks.
  static DEVICE int pixel_of_row(u32 row) { return (row & 8) + row % 8 * MMAS_N % 8 + row % 8 * MMAS_N / 8; }

  template <class V>
  static DEVICE const half *input_row(const Tile &tile, int pixel) {
    BoxCoord at = Box::template coord<L>(tile, Box::PIXELS % (16 * MMAS_M) ? least(pixel, Box::PIXELS - 1) : pixel, 0);
    at.channel = 0;
    return V::at(at);
  }

  // The left operand when a pixel is whole vectors of 8 channels.
  template <class T, class V>
  struct WideInput {
    static constexpr int CHUNKS = divide_up(T::CHANNELS, 8), ALL_CHUNKS = T::ROWS * T::COLUMNS * CHUNKS,
                         STEPS = divide_up(ALL_CHUNKS, 2);
    const half *rows[MMAS_M];

    DEVICE WideInput(const Tile &tile, int first_pixel) {
      UNROLL for (int m = 0; m < MMAS_M; m++) rows[m] =
          input_row<V>(tile, first_pixel + 16 * m + pixel_of_row(threadIdx.x % 16));
    }
    static DEVICE int offset_of(u32 chunk) {
      const u32 tap = T::ROWS * T::COLUMNS > 1 ? chunk / CHUNKS : 0;
      return tap / T::COLUMNS * (T::DILATION_Y * V::ROW_PITCH) + tap % T::COLUMNS * (T::DILATION_X * V::PITCH) +
             (chunk - tap * CHUNKS) * 8;
    }
    DEVICE void load(u32 (&x)[MMAS_M][4], int round, int split) const {
      // When a round never straddles two taps, the lane's part of the offset is the same in every round.
      const int own = 2 * split + threadIdx.x % 32 / 16, chunk = 2 * SPLIT_K * round;
      const int offset =
          CHUNKS % (2 * SPLIT_K) == 0 ? offset_of(chunk) + 8 * own : offset_of(least(chunk + own, ALL_CHUNKS - 1));
      UNROLL for (int m = 0; m < MMAS_M; m++) ldmatrix(x[m], rows[m] + offset);
    }
  };

  // The same for up to four channels: a row of the window is one run of fp16 values, read in pairs.
  template <class T, class V>
  struct NarrowInput {
    static constexpr int RUN_PAIRS = V::RUN / 2, PAIRS = T::ROWS * RUN_PAIRS, STEPS = divide_up(PAIRS, 8);
    const half *rows[MMAS_M][2];

    DEVICE NarrowInput(const Tile &tile, int first_pixel) {
      UNROLL for (int i = 0; i < 2 * MMAS_M; i++) rows[i / 2][i % 2] =
          input_row<V>(tile, first_pixel + 8 * i + pixel_of_row(threadIdx.x % 32 / 4));
    }
    static DEVICE int offset_of(u32 pair) {
      return pair / RUN_PAIRS * (T::DILATION_Y * V::ROW_PITCH) + pair % RUN_PAIRS * 2;
    }
    DEVICE void load(u32 (&x)[MMAS_M][4], int round, int split) const {
      UNROLL for (int k = 0; k < 2; k++) {
        const int pair = (round * SPLIT_K + split) * 8 + 4 * k, own = threadIdx.x % 4;
        const int offset =
            RUN_PAIRS % 4 == 0 ? offset_of(least(pair, PAIRS - 4)) + 2 * own : offset_of(least(pair + own, PAIRS - 1));
        UNROLL for (int i = 0; i < 2 * MMAS_M; i++) x[i / 2][2 * k + i % 2] =
            *(const u32 *)(rows[i / 2][i % 2] + offset);
      }
    }
  };

  template <class T, class V, bool NARROW = V::RUN != 0>
  struct Choose {
    typedef WideInput<T, V> Input;
  };
  template <class T, class V>
  struct Choose<T, V, true> {
    typedef NarrowInput<T, V> Input;
  };
  typedef typename Choose<typename L::First, typename S::First>::Input FirstInput;
  typedef typename Choose<typename L::Second, typename S::Second>::Input SecondInput;
  static constexpr int STEPS = FirstInput::STEPS + (L::SEGMENTS > 1 ? SecondInput::STEPS : 0);

  static DEVICE Weights load_weights(const char *weights, int step) {
    Weights w;
    UNROLL for (int i = 0; i < divide_up(MMAS_N, 2); i++) w.at[i] =
        ((const Fragments *)(weights + step * STEP_BYTES))[32 * i + threadIdx.x % 32];
    return w;
  }

  // Weights in global memory are loaded AHEAD rounds before their use.
  template <class Input>
  static DEVICE void accumulate_segment(Accumulators &accum, const Input &input, const char *weights, int split) {
    constexpr int ROUNDS = divide_up(Input::STEPS, SPLIT_K), DEPTH = ROUNDS % 4 == 0   ? 4
                                                                     : ROUNDS % 3 == 0 ? 3
                                                                     : ROUNDS % 5 == 0 ? 5
                                                                                       : 4;
    constexpr int AHEAD = least(ROUNDS, G::RESIDENT ? 1 : DEPTH), TURNS = divide_up(ROUNDS, AHEAD);
    constexpr int UNROLLED = ROUNDS <= 20 ? TURNS : DEPTH / AHEAD;
    // Loads past the end are cheaper than tests: they repeat the last step, or the compiler drops them.
    const auto weights_of = [&](int round) {
      const bool exists = UNROLLED == TURNS && Input::STEPS % SPLIT_K == 0;
      return load_weights(weights, exists ? round * SPLIT_K + split : least(round * SPLIT_K + split, Input::STEPS - 1));
    };
    Weights ring[AHEAD];
    UNROLL for (int i = 0; i < AHEAD; i++) ring[i] = weights_of(i);
#pragma unroll UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
      UNROLL for (int i = 0; i < AHEAD; i++) {
        const int round = turn * AHEAD + i;
        if (Input::STEPS % (SPLIT_K * AHEAD) && round * SPLIT_K + split >= Input::STEPS) break;
        u32 x[MMAS_M][4];
        input.load(x, round, split);
        const Weights w = ring[i];
        if (UNROLLED < TURNS || round + AHEAD < ROUNDS) ring[i] = weights_of(round + AHEAD);
        UNROLL for (int m = 0; m < MMAS_M; m++) {
          UNROLL for (int n = 0; n < MMAS_N; n++)
              mma_sync(accum[m][n], x[m], w.at[n / 2].at[n % 2 * 2], w.at[n / 2].at[n % 2 * 2 + 1]);
        }
      }
    }
  }

  static DEVICE float *partial(int split, int pixel, int box_channel) {
    return (float *)(shared_memory() + S::PARTIALS) + (split * Box::PIXELS + pixel) * PARTIAL_PITCH + box_channel;
  }

  static DEVICE void multiply(const Arguments &a, const Tile &tile, u32 item) {
    const int split = item % SPLIT_K, first_group = item / SPLIT_K % SWEEPS * S::SWEEP,
              first_pixel = item / (SPLIT_K * SWEEPS) * 16 * MMAS_M;
    const char *parameters = Box::parameters(tile);
    const FirstInput first(tile, first_pixel);
    const SecondInput second(tile, first_pixel);
#pragma unroll 1
    for (int i = 0; i < S::SWEEP && (GROUPS % S::SWEEP == 0 || first_group + i < GROUPS); i++) {
      const int group = first_group + i, box_channel = group * 8 * MMAS_N + threadIdx.x % 4 * N;
      const Floats<N> start = split == 0 ? load<N>((const float *)(parameters + S::BIAS) + box_channel) : repeat<N>(0);
      Accumulators accum;
      UNROLL for (int m = 0; m < MMAS_M; m++) init_accumulators<MMAS_N>(accum[m][0], start);
      const char *weights = parameters + S::WEIGHTS + group * (STEPS * STEP_BYTES);
      accumulate_segment(accum, first, weights, split);
      if (L::SEGMENTS > 1) accumulate_segment(accum, second, weights + FirstInput::STEPS * STEP_BYTES, split);

      const Floats<N> scales = SPLIT_K > 1 ? repeat<N>(1) : scales_of<S, N>(parameters, box_channel);
      UNROLL for (int row = 0; row < 2 * MMAS_M; row++) {
        const int pixel = first_pixel + 8 * row + pixel_of_row(threadIdx.x % 32 / 4);
        if ((Box::PIXELS % (16 * MMAS_M) && pixel >= Box::PIXELS) ||
            (Box::CHANNELS % (8 * MMAS_N) && box_channel >= Box::CHANNELS))
          continue;
        const Floats<N> channels = channels_of_row<MMAS_N>(accum[row / 2][0], row % 2);
        if (SPLIT_K > 1) {
          store<N>(partial(split, pixel, box_channel), channels);
        } else {
          epilogue_or_pad<S>(a, Box::template coord<L>(tile, pixel, box_channel), scaled(channels, scales));
        }
      }
    }
  }

  static DEVICE void run(const Arguments &a, const Tile &tile) {
    constexpr int WARPS = G::THREADS / 32;
#pragma unroll 1
    for (int round = 0; round < divide_up(ITEMS, WARPS); round++) {
      const u32 item = round * WARPS + threadIdx.x / 32;
      if (ITEMS % WARPS == 0 || item < ITEMS) multiply(a, tile, item);
    }
    if (SPLIT_K > 1) reduce_partials(a, tile);
  }

  static DEVICE void reduce_partials(const Arguments &a, const Tile &tile) {
    __syncthreads();
    constexpr int WIDTH = Box::PIXELS * Box::CHANNELS > 2 * G::THREADS ? 4 : 2, VECTORS = Box::CHANNELS / WIDTH;
    for_each_long_item<G, Box::PIXELS * VECTORS>([&](u32 item) {
      const int pixel = item / VECTORS, box_channel = item % VECTORS * WIDTH;
      Floats<WIDTH> accum = load<WIDTH>(partial(0, pixel, box_channel));
      UNROLL for (int split = 1; split < SPLIT_K; split++) {
        const Floats<WIDTH> more = load<WIDTH>(partial(split, pixel, box_channel));
        UNROLL for (int i = 0; i < WIDTH; i++) accum.at[i] += more.at[i];
      }
      epilogue_or_pad<S>(a, Box::template coord<L>(tile, pixel, box_channel),
                         scaled(accum, scales_of<S, WIDTH>(Box::parameters(tile), box_channel)));
    });
  }
};
