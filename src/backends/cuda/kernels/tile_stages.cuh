// What the stages of a tile kernel share, and its products on tensor cores. tile_windows.cuh has the other kinds.
//
// S is a stage: its Layer and Box; Views of its terms' inputs as First and Second; BIAS, SCALES and WEIGHTS, as offsets
// into its parameters; and `pad`, which writes what the next stages expect outside the tensor. Each kind adds its own
// settings.
#pragma once
#include "tile.cuh"

template <class S, int N>
DEVICE Floats<N> scales_of(const char *parameters, int held) {
  return sizeof(typename S::Layer::First::Element) == 1 ? load<N>((const float *)(parameters + S::SCALES) + held)
                                                        : repeat<N>(1);
}

template <int N>
DEVICE Floats<N> scaled(Floats<N> sums, const Floats<N> &scales) {
  UNROLL for (int i = 0; i < N; i++) sums.at[i] *= scales.at[i];
  return sums;
}

template <class S, int N>
DEVICE void finish_spot(const Arguments &a, const Spot &at, const Floats<N> &sums) {
  if (S::Box::template is_inside<typename S::Layer>(at)) {
    fetch_and_finish<typename S::Layer>(a, at, sums);
  } else {
    S::template pad<N>(at);
  }
}

// Channels past the last meet only zero weights, so they must not be NaN or infinite.
template <int N, int FILTERS, class Values>
DEVICE void store_held(half *to, int channel, const Values &values) {
  Floats<N> x;
  UNROLL for (int i = 0; i < N; i++) x.at[i] = channel + i < FILTERS ? element(values, i) : 0;
  FILTERS % N ? store<N>(to, x) : store<N>(to, values);
}

// Where a tile spans a whole axis, the box is only the tensor itself, and this writes the padding around it.
template <class G, class S, int ABOVE, int BELOW, int LEFT, int RIGHT>
DEVICE void pad_border(const Tile &tile) {
  typedef typename S::Box Box;
  constexpr int WIDTH = LEFT + Box::COLUMNS + RIGHT, SIDES = LEFT + RIGHT, VECTORS = Box::HELD / 8;
  constexpr int BANDS = (ABOVE + BELOW) * WIDTH, CELLS = BANDS + Box::ROWS * SIDES;
  for_each_long_item<G, G::IMAGES * CELLS * VECTORS>([&](u32 item) {
    const int cell = item / VECTORS % CELLS, side = cell - BANDS;
    int row = cell < BANDS ? cell / WIDTH - ABOVE : side / (SIDES ? SIDES : 1);
    int column = (cell < BANDS ? cell % WIDTH : side % (SIDES ? SIDES : 1)) - LEFT;
    if (cell < BANDS && row >= 0) row += Box::ROWS;
    if (cell >= BANDS && column >= 0) column += Box::COLUMNS;
    S::template pad<8>(
        Box::template spot<typename S::Layer>(tile, item / (VECTORS * CELLS), row, column, item % VECTORS * 8));
  });
}

// A warp multiplies STRIPS * 16 pixels by TILES * 8 filters, for SWEEP such groups of filters in turn. SHARES warps
// split each sum, and then meet at PARTIALS in shared memory. Weights are [group][step of 16][fragments][lane].
template <class G, class S>
struct ProductStage {
  typedef typename S::Layer L;
  typedef typename S::Box Box;
  static constexpr int STRIPS = S::STRIPS, TILES = S::TILES, SHARES = S::SHARES, N = 2 * TILES;
  static constexpr int GROUPS = divide_up(Box::HELD, 8 * TILES), SWEEPS = divide_up(GROUPS, S::SWEEP);
  static constexpr int ITEMS = divide_up(Box::PIXELS, 16 * STRIPS) * SWEEPS * SHARES;
  static constexpr int STEP_BYTES = 256 * TILES, PARTIAL_PITCH = GROUPS * 8 * TILES + 8;
  typedef float Sums[STRIPS][TILES][4];
  typedef Pack<u32, TILES == 1 ? 2 : 4> Fragments;
  struct Weights {
    Fragments at[divide_up(TILES, 2)];
  };

  // Which pixel of a strip a row of the instruction is. Rows that store together are spread over the banks.
  static DEVICE int pixel_of_row(u32 row) { return (row & 8) + row % 8 * TILES % 8 + row % 8 * TILES / 8; }

  template <class V>
  static DEVICE const half *input_row(const Tile &tile, int pixel) {
    Spot at = Box::template spot<L>(tile, Box::PIXELS % (16 * STRIPS) ? least(pixel, Box::PIXELS - 1) : pixel, 0);
    at.channel = 0;
    return V::at(at);
  }

  // The left operand when a pixel is whole vectors of 8 channels.
  template <class T, class V>
  struct WideInput {
    static constexpr int CHUNKS = divide_up(T::CHANNELS, 8), ALL_CHUNKS = T::ROWS * T::COLUMNS * CHUNKS,
                         STEPS = divide_up(ALL_CHUNKS, 2);
    const half *rows[STRIPS];

    DEVICE WideInput(const Tile &tile, int first_pixel) {
      UNROLL for (int s = 0; s < STRIPS; s++) rows[s] =
          input_row<V>(tile, first_pixel + 16 * s + pixel_of_row(threadIdx.x % 16));
    }
    static DEVICE int offset_of(u32 chunk) {
      const u32 tap = T::ROWS * T::COLUMNS > 1 ? chunk / CHUNKS : 0;
      return tap / T::COLUMNS * (T::DILATION_Y * V::ROW_PITCH) + tap % T::COLUMNS * (T::DILATION_X * V::PITCH) +
             (chunk - tap * CHUNKS) * 8;
    }
    DEVICE void load(u32 (&x)[STRIPS][4], int round, int share) const {
      // When a round never straddles two taps, the lane's part of the offset is the same in every round.
      const int own = 2 * share + threadIdx.x % 32 / 16, chunk = 2 * SHARES * round;
      const int offset =
          CHUNKS % (2 * SHARES) == 0 ? offset_of(chunk) + 8 * own : offset_of(least(chunk + own, ALL_CHUNKS - 1));
      UNROLL for (int s = 0; s < STRIPS; s++) load_matrices(x[s], rows[s] + offset);
    }
  };

  // The same for up to four channels: a row of the window is one run of halves, read in pairs.
  template <class T, class V>
  struct NarrowInput {
    static constexpr int RUN_PAIRS = V::RUN / 2, PAIRS = T::ROWS * RUN_PAIRS, STEPS = divide_up(PAIRS, 8);
    const half *rows[STRIPS][2];

    DEVICE NarrowInput(const Tile &tile, int first_pixel) {
      UNROLL for (int i = 0; i < 2 * STRIPS; i++) rows[i / 2][i % 2] =
          input_row<V>(tile, first_pixel + 8 * i + pixel_of_row(threadIdx.x % 32 / 4));
    }
    static DEVICE int offset_of(u32 pair) {
      return pair / RUN_PAIRS * (T::DILATION_Y * V::ROW_PITCH) + pair % RUN_PAIRS * 2;
    }
    DEVICE void load(u32 (&x)[STRIPS][4], int round, int share) const {
      UNROLL for (int k = 0; k < 2; k++) {
        const int pair = (round * SHARES + share) * 8 + 4 * k, own = threadIdx.x % 4;
        const int offset =
            RUN_PAIRS % 4 == 0 ? offset_of(least(pair, PAIRS - 4)) + 2 * own : offset_of(least(pair + own, PAIRS - 1));
        UNROLL for (int i = 0; i < 2 * STRIPS; i++) x[i / 2][2 * k + i % 2] =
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
  static constexpr int STEPS = FirstInput::STEPS + (L::TERMS > 1 ? SecondInput::STEPS : 0);

  static DEVICE Weights load_weights(const char *weights, int step) {
    Weights w;
    UNROLL for (int i = 0; i < divide_up(TILES, 2); i++) w.at[i] =
        ((const Fragments *)(weights + step * STEP_BYTES))[32 * i + threadIdx.x % 32];
    return w;
  }

  // Weights in global memory are loaded AHEAD rounds before their use.
  template <class Input>
  static DEVICE void add_term(Sums &sums, const Input &input, const char *weights, int share) {
    constexpr int ROUNDS = divide_up(Input::STEPS, SHARES), DEPTH = ROUNDS % 4 == 0   ? 4
                                                                    : ROUNDS % 3 == 0 ? 3
                                                                    : ROUNDS % 5 == 0 ? 5
                                                                                      : 4;
    constexpr int AHEAD = least(ROUNDS, G::RESIDENT ? 1 : DEPTH), TURNS = divide_up(ROUNDS, AHEAD);
    constexpr int UNROLLED = ROUNDS <= 20 ? TURNS : DEPTH / AHEAD;
    // Loads past the end are cheaper than tests: they repeat the last step, or the compiler drops them.
    const auto weights_of = [&](int round) {
      const bool exists = UNROLLED == TURNS && Input::STEPS % SHARES == 0;
      return load_weights(weights, exists ? round * SHARES + share : least(round * SHARES + share, Input::STEPS - 1));
    };
    Weights ring[AHEAD];
    UNROLL for (int i = 0; i < AHEAD; i++) ring[i] = weights_of(i);
#pragma unroll UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
      UNROLL for (int i = 0; i < AHEAD; i++) {
        const int round = turn * AHEAD + i;
        if (Input::STEPS % (SHARES * AHEAD) && round * SHARES + share >= Input::STEPS) break;
        u32 x[STRIPS][4];
        input.load(x, round, share);
        const Weights w = ring[i];
        if (UNROLLED < TURNS || round + AHEAD < ROUNDS) ring[i] = weights_of(round + AHEAD);
        UNROLL for (int s = 0; s < STRIPS; s++) {
          UNROLL for (int t = 0; t < TILES; t++)
              multiply_matrices(sums[s][t], x[s], w.at[t / 2].at[t % 2 * 2], w.at[t / 2].at[t % 2 * 2 + 1]);
        }
      }
    }
  }

  static DEVICE float *partial(int share, int pixel, int held) {
    return (float *)(shared_memory() + S::PARTIALS) + (share * Box::PIXELS + pixel) * PARTIAL_PITCH + held;
  }

  static DEVICE void multiply(const Arguments &a, const Tile &tile, u32 item) {
    const int share = item % SHARES, first_group = item / SHARES % SWEEPS * S::SWEEP,
              first_pixel = item / (SHARES * SWEEPS) * 16 * STRIPS;
    const char *parameters = Box::parameters(tile);
    const FirstInput first(tile, first_pixel);
    const SecondInput second(tile, first_pixel);
#pragma unroll 1
    for (int i = 0; i < S::SWEEP && (GROUPS % S::SWEEP == 0 || first_group + i < GROUPS); i++) {
      const int group = first_group + i, held = group * 8 * TILES + threadIdx.x % 4 * N;
      const Floats<N> start = share == 0 ? load<N>((const float *)(parameters + S::BIAS) + held) : repeat<N>(0);
      Sums sums;
      UNROLL for (int s = 0; s < STRIPS; s++) start_sums<TILES>(sums[s][0], start);
      const char *weights = parameters + S::WEIGHTS + group * (STEPS * STEP_BYTES);
      add_term(sums, first, weights, share);
      if (L::TERMS > 1) add_term(sums, second, weights + FirstInput::STEPS * STEP_BYTES, share);

      const Floats<N> scales = SHARES > 1 ? repeat<N>(1) : scales_of<S, N>(parameters, held);
      UNROLL for (int row = 0; row < 2 * STRIPS; row++) {
        const int pixel = first_pixel + 8 * row + pixel_of_row(threadIdx.x % 32 / 4);
        if ((Box::PIXELS % (16 * STRIPS) && pixel >= Box::PIXELS) || (Box::HELD % (8 * TILES) && held >= Box::HELD))
          continue;
        const Floats<N> channels = channels_of_row<TILES>(sums[row / 2][0], row % 2);
        if (SHARES > 1) {
          store<N>(partial(share, pixel, held), channels);
        } else {
          finish_spot<S>(a, Box::template spot<L>(tile, pixel, held), scaled(channels, scales));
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
    if (SHARES > 1) add_shares(a, tile);
  }

  static DEVICE void add_shares(const Arguments &a, const Tile &tile) {
    __syncthreads();
    constexpr int WIDTH = Box::PIXELS * Box::HELD > 2 * G::THREADS ? 4 : 2, VECTORS = Box::HELD / WIDTH;
    for_each_long_item<G, Box::PIXELS * VECTORS>([&](u32 item) {
      const int pixel = item / VECTORS, held = item % VECTORS * WIDTH;
      Floats<WIDTH> sums = load<WIDTH>(partial(0, pixel, held));
      UNROLL for (int share = 1; share < SHARES; share++) {
        const Floats<WIDTH> more = load<WIDTH>(partial(share, pixel, held));
        UNROLL for (int i = 0; i < WIDTH; i++) sums.at[i] += more.at[i];
      }
      finish_spot<S>(a, Box::template spot<L>(tile, pixel, held),
                     scaled(sums, scales_of<S, WIDTH>(Box::parameters(tile), held)));
    });
  }
};
