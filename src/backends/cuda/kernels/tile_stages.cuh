// What the stages of a tile kernel share, and its GEMMs on tensor cores. tile_windows.cuh has the other kinds. A stage
// is one fused layer, and its box is the part of its result that this block computes; tile.cuh explains both, and the
// grid G.
//
// S is a stage: its Layer and Box; BIAS, SCALES and WEIGHTS, as offsets into its parameters; `pad`, which writes what
// the next stages expect outside the tensor; and BufferViews of its K segments' inputs as First and Second. A K segment
// is one input with its window, and a GEMM has two when it adds two convolutions. Below, T is a K segment and V its
// view. Each kind of stage adds its own settings.
#pragma once
#include "tile.cuh"

template <class S, int N>
DEVICE Floats<N> scales_of(const char *parameters, int box_channel) {
  return sizeof(typename S::Layer::First::Element) == 1 ? load<N>((const float *)(parameters + S::SCALES) + box_channel)
                                                        : splat<N>(1);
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
  constexpr int ABOVE_AND_BELOW = (ABOVE + BELOW) * WIDTH, BORDER_PIXELS = ABOVE_AND_BELOW + Box::ROWS * SIDES;
  block_stride_loop<G, G::IMAGES * BORDER_PIXELS * VECTORS>([&](u32 item) {
    const int pixel = item / VECTORS % BORDER_PIXELS, side = pixel - ABOVE_AND_BELOW;
    int row = pixel < ABOVE_AND_BELOW ? pixel / WIDTH - ABOVE : side / (SIDES ? SIDES : 1);
    int column = (pixel < ABOVE_AND_BELOW ? pixel % WIDTH : side % (SIDES ? SIDES : 1)) - LEFT;
    if (pixel < ABOVE_AND_BELOW && row >= 0) row += Box::ROWS;
    if (pixel >= ABOVE_AND_BELOW && column >= 0) column += Box::COLUMNS;
    S::template pad<8>(Box::template coord<typename S::Layer>(tile, item / (VECTORS * BORDER_PIXELS), row, column,
                                                              item % VECTORS * 8));
  });
}

// A warp tile is MMAS_M * 16 pixels by MMAS_N * 8 filters. A work item is what a warp takes at a time: TILES_N_PER_ITEM
// warp tiles along N, which it computes in turn for the same pixels. A k-step is the 16 elements of K that one mma.sync
// takes. SPLIT_K warps split K, each taking one k-step in every iteration of the mainloop, and reduce through PARTIALS
// in shared memory. Weights are [warp tile along N][k-step][B fragments][lane], and a lane's accumulators hold
// LANE_CHANNELS neighbouring channels of each of its pixels.
template <class G, class S>
struct GemmStage {
  typedef typename S::Layer L;
  typedef typename S::Box Box;
  static constexpr int MMAS_M = S::MMAS_M, MMAS_N = S::MMAS_N, SPLIT_K = S::SPLIT_K, LANE_CHANNELS = 2 * MMAS_N;
  static constexpr int WARP_TILES_N = divide_up(Box::CHANNELS, 8 * MMAS_N),
                       ITEMS_N = divide_up(WARP_TILES_N, S::TILES_N_PER_ITEM);
  static constexpr int ITEMS = divide_up(Box::PIXELS, 16 * MMAS_M) * ITEMS_N * SPLIT_K;
  static constexpr int K_STEP_BYTES = 256 * MMAS_N, PARTIAL_PITCH = WARP_TILES_N * 8 * MMAS_N + 8;
  typedef float Accumulators[MMAS_M][MMAS_N][4];
  typedef Pack<u32, MMAS_N == 1 ? 2 : 4> FragmentsB;
  struct Weights {
    FragmentsB at[divide_up(MMAS_N, 2)];
  };

  // Which of an instruction's 16 pixels a row of it is. Rows that store together are spread over the banks.
  static DEVICE int pixel_of_row(u32 row) { return (row & 8) + row % 8 * MMAS_N % 8 + row % 8 * MMAS_N / 8; }

  template <class V>
  static DEVICE const half *input_row(const Tile &tile, int pixel) {
    BoxCoord at =
        Box::template coord<L>(tile, Box::PIXELS % (16 * MMAS_M) ? const_min(pixel, Box::PIXELS - 1) : pixel, 0);
    at.channel = 0;
    return V::at(at);
  }

  // Loads the A fragments when a pixel's channels are padded to a multiple of 8. A chunk is 8 channels of one tap,
  // which is one 16-byte row for ldmatrix.
  template <class T, class V>
  struct VectorIterator {
    static constexpr int CHUNKS = divide_up(T::CHANNELS, 8), ALL_CHUNKS = T::ROWS * T::COLUMNS * CHUNKS,
                         K_STEPS = divide_up(ALL_CHUNKS, 2);
    const half *rows[MMAS_M];

    DEVICE VectorIterator(const Tile &tile, int first_pixel) {
      UNROLL for (int m = 0; m < MMAS_M; m++) rows[m] =
          input_row<V>(tile, first_pixel + 16 * m + pixel_of_row(threadIdx.x % 16));
    }
    static DEVICE int offset_of(u32 chunk) {
      const u32 tap = T::ROWS * T::COLUMNS > 1 ? chunk / CHUNKS : 0;
      return tap / T::COLUMNS * (T::DILATION_Y * V::ROW_PITCH) + tap % T::COLUMNS * (T::DILATION_X * V::PITCH) +
             (chunk - tap * CHUNKS) * 8;
    }
    DEVICE void load(u32 (&x)[MMAS_M][4], int iteration, int split) const {
      // When no iteration straddles two taps, the lane's part of the offset is the same in all of them.
      const int lane_offset = 2 * split + threadIdx.x % 32 / 16, chunk = 2 * SPLIT_K * iteration;
      const int offset = CHUNKS % (2 * SPLIT_K) == 0 ? offset_of(chunk) + 8 * lane_offset
                                                     : offset_of(const_min(chunk + lane_offset, ALL_CHUNKS - 1));
      UNROLL for (int m = 0; m < MMAS_M; m++) ldmatrix(x[m], rows[m] + offset);
    }
  };

  // The same for up to four channels, which are not padded to 8: a row of the window is contiguous, and is read in
  // pairs of fp16 values.
  template <class T, class V>
  struct FewChannelsIterator {
    static constexpr int ROW_PAIRS = V::WINDOW_ROW / 2, PAIRS = T::ROWS * ROW_PAIRS, K_STEPS = divide_up(PAIRS, 8);
    const half *rows[MMAS_M][2];

    DEVICE FewChannelsIterator(const Tile &tile, int first_pixel) {
      UNROLL for (int i = 0; i < 2 * MMAS_M; i++) rows[i / 2][i % 2] =
          input_row<V>(tile, first_pixel + 8 * i + pixel_of_row(threadIdx.x % 32 / 4));
    }
    static DEVICE int offset_of(u32 pair) {
      return pair / ROW_PAIRS * (T::DILATION_Y * V::ROW_PITCH) + pair % ROW_PAIRS * 2;
    }
    DEVICE void load(u32 (&x)[MMAS_M][4], int iteration, int split) const {
      UNROLL for (int k = 0; k < 2; k++) {
        const int pair = (iteration * SPLIT_K + split) * 8 + 4 * k, lane_offset = threadIdx.x % 4;
        const int offset = ROW_PAIRS % 4 == 0 ? offset_of(const_min(pair, PAIRS - 4)) + 2 * lane_offset
                                              : offset_of(const_min(pair + lane_offset, PAIRS - 1));
        UNROLL for (int i = 0; i < 2 * MMAS_M; i++) x[i / 2][2 * k + i % 2] =
            *(const u32 *)(rows[i / 2][i % 2] + offset);
      }
    }
  };

  template <class T, class V, bool FEW_CHANNELS = V::WINDOW_ROW != 0>
  struct SelectIterator {
    typedef VectorIterator<T, V> Iterator;
  };
  template <class T, class V>
  struct SelectIterator<T, V, true> {
    typedef FewChannelsIterator<T, V> Iterator;
  };
  typedef typename SelectIterator<typename L::First, typename S::First>::Iterator FirstIterator;
  typedef typename SelectIterator<typename L::Second, typename S::Second>::Iterator SecondIterator;
  static constexpr int K_STEPS = FirstIterator::K_STEPS + (L::SEGMENTS > 1 ? SecondIterator::K_STEPS : 0);

  static DEVICE Weights load_weights(const char *weights, int step) {
    Weights w;
    UNROLL for (int i = 0; i < divide_up(MMAS_N, 2); i++) w.at[i] =
        ((const FragmentsB *)(weights + step * K_STEP_BYTES))[32 * i + threadIdx.x % 32];
    return w;
  }

  // The mainloop of one K segment. Weights are loaded into a ring of registers, PREFETCH_DISTANCE iterations before
  // their use.
  template <class Iterator>
  static DEVICE void accumulate_segment(Accumulators &accum, const Iterator &input, const char *weights, int split) {
    constexpr int K_ITERATIONS = divide_up(Iterator::K_STEPS, SPLIT_K), MAX_DISTANCE = K_ITERATIONS % 4 == 0   ? 4
                                                                                       : K_ITERATIONS % 3 == 0 ? 3
                                                                                       : K_ITERATIONS % 5 == 0 ? 5
                                                                                                               : 4;
    constexpr int PREFETCH_DISTANCE = const_min(K_ITERATIONS, G::RESIDENT ? 1 : MAX_DISTANCE),
                  RING_CYCLES = divide_up(K_ITERATIONS, PREFETCH_DISTANCE);
    constexpr int UNROLL_FACTOR = K_ITERATIONS <= 20 ? RING_CYCLES : MAX_DISTANCE / PREFETCH_DISTANCE;
    // Loads past the end are cheaper than tests: they repeat the last step, or the compiler drops them.
    const auto weights_of = [&](int iteration) {
      const bool skip_clamp = UNROLL_FACTOR == RING_CYCLES && Iterator::K_STEPS % SPLIT_K == 0;
      return load_weights(weights, skip_clamp ? iteration * SPLIT_K + split
                                              : const_min(iteration * SPLIT_K + split, Iterator::K_STEPS - 1));
    };
    Weights ring[PREFETCH_DISTANCE];
    UNROLL for (int i = 0; i < PREFETCH_DISTANCE; i++) ring[i] = weights_of(i);
#pragma unroll UNROLL_FACTOR
    for (int cycle = 0; cycle < RING_CYCLES; cycle++) {
      UNROLL for (int i = 0; i < PREFETCH_DISTANCE; i++) {
        const int iteration = cycle * PREFETCH_DISTANCE + i;
        if (Iterator::K_STEPS % (SPLIT_K * PREFETCH_DISTANCE) && iteration * SPLIT_K + split >= Iterator::K_STEPS)
          break;
        u32 x[MMAS_M][4];
        input.load(x, iteration, split);
        const Weights w = ring[i];
        if (UNROLL_FACTOR < RING_CYCLES || iteration + PREFETCH_DISTANCE < K_ITERATIONS)
          ring[i] = weights_of(iteration + PREFETCH_DISTANCE);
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
    const int split = item % SPLIT_K, first_tile_n = item / SPLIT_K % ITEMS_N * S::TILES_N_PER_ITEM,
              first_pixel = item / (SPLIT_K * ITEMS_N) * 16 * MMAS_M;
    const char *parameters = Box::parameters(tile);
    const FirstIterator first(tile, first_pixel);
    const SecondIterator second(tile, first_pixel);
#pragma unroll 1
    for (int i = 0;
         i < S::TILES_N_PER_ITEM && (WARP_TILES_N % S::TILES_N_PER_ITEM == 0 || first_tile_n + i < WARP_TILES_N); i++) {
      const int tile_n = first_tile_n + i, box_channel = tile_n * 8 * MMAS_N + threadIdx.x % 4 * LANE_CHANNELS;
      const Floats<LANE_CHANNELS> start = split == 0
                                              ? load<LANE_CHANNELS>((const float *)(parameters + S::BIAS) + box_channel)
                                              : splat<LANE_CHANNELS>(0);
      Accumulators accum;
      UNROLL for (int m = 0; m < MMAS_M; m++) init_accumulators<MMAS_N>(accum[m][0], start);
      const char *weights = parameters + S::WEIGHTS + tile_n * (K_STEPS * K_STEP_BYTES);
      accumulate_segment(accum, first, weights, split);
      if (L::SEGMENTS > 1) accumulate_segment(accum, second, weights + FirstIterator::K_STEPS * K_STEP_BYTES, split);

      const Floats<LANE_CHANNELS> scales =
          SPLIT_K > 1 ? splat<LANE_CHANNELS>(1) : scales_of<S, LANE_CHANNELS>(parameters, box_channel);
      UNROLL for (int row = 0; row < 2 * MMAS_M; row++) {
        const int pixel = first_pixel + 8 * row + pixel_of_row(threadIdx.x % 32 / 4);
        if ((Box::PIXELS % (16 * MMAS_M) && pixel >= Box::PIXELS) ||
            (Box::CHANNELS % (8 * MMAS_N) && box_channel >= Box::CHANNELS))
          continue;
        const Floats<LANE_CHANNELS> channels = channels_of_row<MMAS_N>(accum[row / 2][0], row % 2);
        if (SPLIT_K > 1) {
          store<LANE_CHANNELS>(partial(split, pixel, box_channel), channels);
        } else {
          epilogue_or_pad<S>(a, Box::template coord<L>(tile, pixel, box_channel), scaled(channels, scales));
        }
      }
    }
  }

  static DEVICE void run(const Arguments &a, const Tile &tile) {
    constexpr int WARPS = G::THREADS / 32;
#pragma unroll 1
    for (int iteration = 0; iteration < divide_up(ITEMS, WARPS); iteration++) {
      const u32 item = iteration * WARPS + threadIdx.x / 32;
      if (ITEMS % WARPS == 0 || item < ITEMS) multiply(a, tile, item);
    }
    if (SPLIT_K > 1) reduce_partials(a, tile);
  }

  static DEVICE void reduce_partials(const Arguments &a, const Tile &tile) {
    __syncthreads();
    constexpr int WIDTH = Box::PIXELS * Box::CHANNELS > 2 * G::THREADS ? 4 : 2, VECTORS = Box::CHANNELS / WIDTH;
    block_stride_loop<G, Box::PIXELS * VECTORS>([&](u32 item) {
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
