// The stages of a tile kernel that slide a window over each channel: depthwise convolutions and pools.
// A thread takes WIDTH channels down RUN rows, so that it loads each input once for all the rows that need it.
// SPLIT_K neighbouring lanes split the columns of a mean's window, where there would be too few threads otherwise.
// With STORES_ACCUMULATORS there is no bias and no epilogue, as in a separable convolution, so the fp16 accumulators go
// to the Result view as they are.
#pragma once
#include "tile_stages.cuh"

template <class S>
struct WindowOps {
  typedef typename S::Layer::First T;
  typedef typename S::First V;
  static constexpr int N = S::WIDTH, RUN = S::RUN, CHANNELS = S::Box::CHANNELS;
  typedef Pack<u32, N / 2> Fp16Vector;

  static DEVICE Fp16Vector tap_of(const half *input, int result, int row, int column) {
    return *(const Fp16Vector *)(input + (result * V::STRIDE_Y + row * T::DILATION_Y) * V::ROW_PITCH +
                                 column * T::DILATION_X * V::PITCH);
  }

  static DEVICE void add_fp16(Floats<N> &accum, const Fp16Vector &fp16) {
    const Floats<N> more = StoredHalf2<N>{fp16}.get();
    UNROLL for (int i = 0; i < N; i++) accum.at[i] += more.at[i];
  }

  static DEVICE void add_up(const half *input, int split, Floats<N> (&accum)[RUN]) {
    input += split * T::DILATION_X * V::PITCH;
    UNROLL for (int r = 0; r < RUN; r++) {
      UNROLL for (int column = 0; column < T::COLUMNS; column += S::SPLIT_K) {
        if (column + S::SPLIT_K > T::COLUMNS && column + split >= T::COLUMNS) break;
        UNROLL for (int row = 0; row < T::ROWS; row++) add_fp16(accum[r], tap_of(input, r, row, column));
      }
      UNROLL for (int lanes = 1; lanes < S::SPLIT_K; lanes *= 2) {
        UNROLL for (int i = 0; i < N; i++) accum[r].at[i] += shuffle_xor(accum[r].at[i], lanes);
      }
    }
  }

  static DEVICE void find_greatest(const half *input, Floats<N> (&accum)[RUN]) {
    UNROLL for (int r = 0; r < RUN; r++) {
      Fp16Vector greatest;
      UNROLL for (int i = 0; i < N / 2; i++) greatest.at[i] = MINUS_INFINITY_HALF2;
      UNROLL for (int tap = 0; tap < T::ROWS * T::COLUMNS; tap++) {
        const Fp16Vector x = tap_of(input, r, tap % T::ROWS, tap / T::ROWS);
        UNROLL for (int i = 0; i < N / 2; i++) greatest.at[i] = max_half2(x.at[i], greatest.at[i]);
      }
      add_fp16(accum[r], greatest);
    }
  }

  // Up to nine taps accumulate in fp16, and longer windows move to fp32 after each column of the window.
  // Weights are [tap][channel]. It calls flush(r, fp16) with each fp16 accumulator, once that is complete.
  template <class Flush>
  static DEVICE void convolve_fp16(const half *input, const half *weights, Flush flush) {
    constexpr bool ALL_IN_FP16 = T::ROWS * T::COLUMNS <= 9;
    Fp16Vector fp16[RUN];
    UNROLL for (int column = 0; column < T::COLUMNS; column++) {
      UNROLL for (int r = 0; r < RUN && (column == 0 || !ALL_IN_FP16); r++) fp16[r] = {};
      UNROLL for (int row = 0; row < T::ROWS; row++) {
        const Fp16Vector w = *(const Fp16Vector *)(weights + (row * T::COLUMNS + column) * CHANNELS);
        UNROLL for (int r = 0; r < RUN; r++) {
          const Fp16Vector x = tap_of(input, r, row, column);
          UNROLL for (int i = 0; i < N / 2; i++) fp16[r].at[i] = fma_half2(x.at[i], w.at[i], fp16[r].at[i]);
        }
      }
      UNROLL for (int r = 0; r < RUN && (column == T::COLUMNS - 1 || !ALL_IN_FP16); r++) flush(r, fp16[r]);
    }
  }

  // For each channel, a word with the quantised values of four columns, counted from the lowest. That count is the low
  // byte of the fp16 in the buffer. Bytes past the window's last column meet zero weights.
  static DEVICE Pack<u32, N> gather_int8(const half *input, int result, int row, int first) {
    constexpr u32 ONES = 0x3c003c00u, PLUS_ZERO = (128 + T::ZERO_POINT) * 0x10001u;
    Fp16Vector x[4] = {};
    UNROLL for (int j = 0; j < 4 && first + j < T::COLUMNS; j++) {
      x[j] = tap_of(input, result, row, first + j);
      UNROLL for (int i = 0; i < N / 2 && PLUS_ZERO; i++) x[j].at[i] = fma_half2(x[j].at[i], ONES, PLUS_ZERO);
    }
    Pack<u32, N> words;
    UNROLL for (int i = 0; i < N / 2; i++) {
      const u32 left = first + 1 < T::COLUMNS ? byte_perm(x[0].at[i], x[1].at[i], 0x6240) : x[0].at[i];
      const u32 right = first + 3 < T::COLUMNS ? byte_perm(x[2].at[i], x[3].at[i], 0x6240) : x[2].at[i];
      words.at[2 * i] = byte_perm(left, right, 0x5410);
      words.at[2 * i + 1] = byte_perm(left, right, 0x7632);
    }
    return words;
  }

  // Weights are [row][four columns][channel], with a byte for each column.
  static DEVICE void convolve_int8(const half *input, const u32 *weights, Floats<N> (&accum)[RUN]) {
    constexpr int WORDS = divide_up(T::COLUMNS, 4);
    int totals[RUN][N] = {};
    UNROLL for (int word = 0; word < WORDS; word++) {
      UNROLL for (int row = 0; row < T::ROWS; row++) {
        const Pack<u32, N> w = *(const Pack<u32, N> *)(weights + (row * WORDS + word) * CHANNELS);
        UNROLL for (int r = 0; r < RUN; r++) {
          const Pack<u32, N> x = gather_int8(input, r, row, 4 * word);
          UNROLL for (int i = 0; i < N; i++) totals[r][i] = dp4a_unsigned(x.at[i], w.at[i], totals[r][i]);
        }
      }
    }
    UNROLL for (int i = 0; i < RUN * N; i++) accum[i / N].at[i % N] = (float)totals[i / N][i % N];
  }
};

template <class G, class S, bool IS_POOL>
struct WindowStage {
  typedef typename S::Layer L;
  typedef typename S::Box Box;
  static constexpr int N = S::WIDTH, RUN = S::RUN, VECTORS = Box::CHANNELS / N, RUNS = divide_up(Box::ROWS, RUN);

  static constexpr int ITEMS = G::IMAGES * RUNS * Box::COLUMNS * VECTORS;

  typedef typename WindowOps<S>::Fp16Vector Fp16Vector;

  // Outside the tensor a window may hold anything, so its accumulators are not checked.
  static DEVICE void check_and_store(const BoxCoord &at, const Fp16Vector &accum) {
    if (Box::template is_inside<L>(at)) {
      if (S::CHECKS_ACCUMULATORS) *at.amax = max_magnitudes(*at.amax, accum);
      if (S::STORES_ACCUMULATORS) *(Fp16Vector *)S::Result::at(at) = accum;
    } else if (S::STORES_ACCUMULATORS) {
      S::template pad<N>(at);
    }
  }

  static DEVICE void slide(const Arguments &a, const Tile &tile, u32 item, int split, bool runs_epilogue) {
    // The last run moves up to stay inside the box, and leaves the rows that it shares to the one before.
    const int wanted_row = item / (VECTORS * Box::COLUMNS) % RUNS * RUN, row = const_min(wanted_row, Box::ROWS - RUN);
    const BoxCoord top = Box::template coord<L>(tile, G::IMAGES > 1 ? item / (VECTORS * Box::COLUMNS * RUNS) : 0, row,
                                                item / VECTORS % Box::COLUMNS, item % VECTORS * N);
    const half *input = S::First::at(top);
    Floats<N> accum[RUN];
    const auto is_own = [&](int r) { return Box::ROWS % RUN == 0 || row + r >= wanted_row; };
    const auto coord_of = [&](int r) {
      return Box::template coord<L>(tile, top.image, row + r, top.column, top.box_channel);
    };
    UNROLL for (int r = 0; r < RUN; r++) accum[r] = splat<N>(-0.0f);  // adding to which is no work
    if (IS_POOL) {
      L::IS_MEAN ? WindowOps<S>::add_up(input, split, accum) : WindowOps<S>::find_greatest(input, accum);
    } else if (sizeof(typename L::First::Element) == 1) {
      WindowOps<S>::convolve_int8(input, (const u32 *)(top.parameters + S::WEIGHTS) + top.box_channel, accum);
    } else {
      const auto flush = [&](int r, const Fp16Vector &fp16) {
        WindowOps<S>::add_fp16(accum[r], fp16);
        if (is_own(r)) check_and_store(coord_of(r), fp16);
      };
      WindowOps<S>::convolve_fp16(input, (const half *)(top.parameters + S::WEIGHTS) + top.box_channel, flush);
    }
    if (!runs_epilogue || S::STORES_ACCUMULATORS) return;
    const Floats<N> scales = scales_of<S, N>(top.parameters, top.box_channel);
    const Floats<N> bias =
        IS_POOL ? splat<N>(-0.0f) : load<N>((const float *)(top.parameters + S::BIAS) + top.box_channel);
    UNROLL for (int r = 0; r < RUN; r++) {
      if (!is_own(r)) continue;
      const BoxCoord at = coord_of(r);
      const float each = L::IS_MEAN ? inverse_tap_count<typename L::First>(a, at) : 1;
      UNROLL for (int i = 0; i < N; i++) accum[r].at[i] = accum[r].at[i] * each * scales.at[i] + bias.at[i];
      epilogue_or_pad<S>(a, at, accum[r]);
    }
  }

  static DEVICE void run(const Arguments &a, const Tile &tile) {
    // Shuffles take whole warps, so spare lanes repeat the last item.
    constexpr int LANES = S::SPLIT_K > 1 ? divide_up(ITEMS * S::SPLIT_K, 32) * 32 : ITEMS;
    block_stride_loop<G, LANES>([&](u32 lane) {
      const u32 item = lane / S::SPLIT_K, split = lane % S::SPLIT_K;
      const bool spare = LANES > ITEMS * S::SPLIT_K && item >= ITEMS;
      slide(a, tile, spare ? ITEMS - 1 : item, split, split == 0 && !spare);
    });
  }
};
