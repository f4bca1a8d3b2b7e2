// The stages of a tile kernel that slide a window over each channel: depthwise convolutions and pools.
// A thread takes WIDTH channels down RUN rows, so that it loads each input once for all the rows that need it.
// SHARES neighbouring lanes split the columns of a mean's window, where there would be too few threads otherwise.
// With HOLDS_ACCUMULATORS there is no bias and no epilogue, as in a separable convolution, so the float16 sums go to
// the Result view as they are.
#pragma once
#include "tile_stages.cuh"

template <class S>
struct Window {
  typedef typename S::Layer::First T;
  typedef typename S::First V;
  static constexpr int N = S::WIDTH, RUN = S::RUN, HELD = S::Box::HELD;
  typedef Pack<u32, N / 2> Halves;

  static DEVICE Halves tap_of(const half *input, int result, int row, int column) {
    return *(const Halves *)(input + (result * V::STRIDE_Y + row * T::DILATION_Y) * V::ROW_PITCH +
                             column * T::DILATION_X * V::PITCH);
  }

  static DEVICE void add_halves(Floats<N> &sums, const Halves &halves) {
    const Floats<N> more = StoredPairs<N>{halves}.get();
    UNROLL for (int i = 0; i < N; i++) sums.at[i] += more.at[i];
  }

  static DEVICE void add_up(const half *input, int share, Floats<N> (&sums)[RUN]) {
    input += share * T::DILATION_X * V::PITCH;
    UNROLL for (int r = 0; r < RUN; r++) {
      UNROLL for (int column = 0; column < T::COLUMNS; column += S::SHARES) {
        if (column + S::SHARES > T::COLUMNS && column + share >= T::COLUMNS) break;
        UNROLL for (int row = 0; row < T::ROWS; row++) add_halves(sums[r], tap_of(input, r, row, column));
      }
      UNROLL for (int lanes = 1; lanes < S::SHARES; lanes *= 2) {
        UNROLL for (int i = 0; i < N; i++) sums[r].at[i] += shuffle_xor(sums[r].at[i], lanes);
      }
    }
  }

  static DEVICE void find_greatest(const half *input, Floats<N> (&sums)[RUN]) {
    UNROLL for (int r = 0; r < RUN; r++) {
      Halves greatest;
      UNROLL for (int i = 0; i < N / 2; i++) greatest.at[i] = LOWEST_HALVES;
      UNROLL for (int tap = 0; tap < T::ROWS * T::COLUMNS; tap++) {
        const Halves x = tap_of(input, r, tap % T::ROWS, tap / T::ROWS);
        UNROLL for (int i = 0; i < N / 2; i++) greatest.at[i] = max_halves(x.at[i], greatest.at[i]);
      }
      add_halves(sums[r], greatest);
    }
  }

  // Sums of up to nine taps stay in halves, and longer ones move to floats after each column of the window.
  // Weights are [tap][channel]. It calls flush(r, halves) with each sum in halves, once that is complete.
  template <class Flush>
  static DEVICE void convolve_halves(const half *input, const half *weights, Flush flush) {
    constexpr bool ONE_SUM = T::ROWS * T::COLUMNS <= 9;
    Halves halves[RUN];
    UNROLL for (int column = 0; column < T::COLUMNS; column++) {
      UNROLL for (int r = 0; r < RUN && (column == 0 || !ONE_SUM); r++) halves[r] = {};
      UNROLL for (int row = 0; row < T::ROWS; row++) {
        const Halves w = *(const Halves *)(weights + (row * T::COLUMNS + column) * HELD);
        UNROLL for (int r = 0; r < RUN; r++) {
          const Halves x = tap_of(input, r, row, column);
          UNROLL for (int i = 0; i < N / 2; i++) halves[r].at[i] = fma_halves(x.at[i], w.at[i], halves[r].at[i]);
        }
      }
      UNROLL for (int r = 0; r < RUN && (column == T::COLUMNS - 1 || !ONE_SUM); r++) flush(r, halves[r]);
    }
  }

  // For each channel, a word with the levels of four columns, counted from the lowest. That count is the low byte of a
  // held half. Bytes past the window's last column meet zero weights.
  static DEVICE Pack<u32, N> gather_levels(const half *input, int result, int row, int first) {
    constexpr u32 ONES = 0x3c003c00u, PLUS_ZERO = (128 + T::ZERO) * 0x10001u;
    Halves x[4] = {};
    UNROLL for (int j = 0; j < 4 && first + j < T::COLUMNS; j++) {
      x[j] = tap_of(input, result, row, first + j);
      UNROLL for (int i = 0; i < N / 2 && PLUS_ZERO; i++) x[j].at[i] = fma_halves(x[j].at[i], ONES, PLUS_ZERO);
    }
    Pack<u32, N> words;
    UNROLL for (int i = 0; i < N / 2; i++) {
      const u32 left = first + 1 < T::COLUMNS ? pick_bytes(x[0].at[i], x[1].at[i], 0x6240) : x[0].at[i];
      const u32 right = first + 3 < T::COLUMNS ? pick_bytes(x[2].at[i], x[3].at[i], 0x6240) : x[2].at[i];
      words.at[2 * i] = pick_bytes(left, right, 0x5410);
      words.at[2 * i + 1] = pick_bytes(left, right, 0x7632);
    }
    return words;
  }

  // Weights are [row][four columns][channel], with a byte for each column.
  static DEVICE void convolve_levels(const half *input, const u32 *weights, Floats<N> (&sums)[RUN]) {
    constexpr int WORDS = divide_up(T::COLUMNS, 4);
    int totals[RUN][N] = {};
    UNROLL for (int word = 0; word < WORDS; word++) {
      UNROLL for (int row = 0; row < T::ROWS; row++) {
        const Pack<u32, N> w = *(const Pack<u32, N> *)(weights + (row * WORDS + word) * HELD);
        UNROLL for (int r = 0; r < RUN; r++) {
          const Pack<u32, N> x = gather_levels(input, r, row, 4 * word);
          UNROLL for (int i = 0; i < N; i++) totals[r][i] = dot_unsigned_bytes(x.at[i], w.at[i], totals[r][i]);
        }
      }
    }
    UNROLL for (int i = 0; i < RUN * N; i++) sums[i / N].at[i % N] = (float)totals[i / N][i % N];
  }
};

template <class G, class S, bool IS_POOL>
struct WindowStage {
  typedef typename S::Layer L;
  typedef typename S::Box Box;
  static constexpr int N = S::WIDTH, RUN = S::RUN, VECTORS = Box::HELD / N, RUNS = divide_up(Box::ROWS, RUN);

  static constexpr int ITEMS = G::IMAGES * RUNS * Box::COLUMNS * VECTORS;

  typedef typename Window<S>::Halves Halves;

  // Outside the tensor a window may hold anything, so its sums are not checked.
  static DEVICE void check_and_hold(const Spot &at, const Halves &sums) {
    if (Box::template is_inside<L>(at)) {
      if (S::CHECKS_ACCUMULATORS) *at.peak = max_magnitudes(*at.peak, sums);
      if (S::HOLDS_ACCUMULATORS) *(Halves *)S::Result::at(at) = sums;
    } else if (S::HOLDS_ACCUMULATORS) {
      S::template pad<N>(at);
    }
  }

  static DEVICE void slide(const Arguments &a, const Tile &tile, u32 item, int share, bool finishes) {
    // The last run moves up to stay inside the box, and leaves the rows that it shares to the one before.
    const int wanted_row = item / (VECTORS * Box::COLUMNS) % RUNS * RUN, row = least(wanted_row, Box::ROWS - RUN);
    const Spot top = Box::template spot<L>(tile, G::IMAGES > 1 ? item / (VECTORS * Box::COLUMNS * RUNS) : 0, row,
                                           item / VECTORS % Box::COLUMNS, item % VECTORS * N);
    const half *input = S::First::at(top);
    Floats<N> sums[RUN];
    const auto is_own = [&](int r) { return Box::ROWS % RUN == 0 || row + r >= wanted_row; };
    const auto spot_of = [&](int r) { return Box::template spot<L>(tile, top.image, row + r, top.column, top.held); };
    UNROLL for (int r = 0; r < RUN; r++) sums[r] = repeat<N>(-0.0f);  // adding to which is no work
    if (IS_POOL) {
      L::IS_MEAN ? Window<S>::add_up(input, share, sums) : Window<S>::find_greatest(input, sums);
    } else if (sizeof(typename L::First::Element) == 1) {
      Window<S>::convolve_levels(input, (const u32 *)(top.parameters + S::WEIGHTS) + top.held, sums);
    } else {
      const auto flush = [&](int r, const Halves &halves) {
        Window<S>::add_halves(sums[r], halves);
        if (is_own(r)) check_and_hold(spot_of(r), halves);
      };
      Window<S>::convolve_halves(input, (const half *)(top.parameters + S::WEIGHTS) + top.held, flush);
    }
    if (!finishes || S::HOLDS_ACCUMULATORS) return;
    const Floats<N> scales = scales_of<S, N>(top.parameters, top.held);
    const Floats<N> bias = IS_POOL ? repeat<N>(-0.0f) : load<N>((const float *)(top.parameters + S::BIAS) + top.held);
    UNROLL for (int r = 0; r < RUN; r++) {
      if (!is_own(r)) continue;
      const Spot at = spot_of(r);
      const float each = L::IS_MEAN ? share_of_each_tap<typename L::First>(at) : 1;
      UNROLL for (int i = 0; i < N; i++) sums[r].at[i] = sums[r].at[i] * each * scales.at[i] + bias.at[i];
      finish_spot<S>(a, at, sums[r]);
    }
  }

  static DEVICE void run(const Arguments &a, const Tile &tile) {
    // Shuffles take whole warps, so spare lanes repeat the last item.
    constexpr int LANES = S::SHARES > 1 ? divide_up(ITEMS * S::SHARES, 32) * 32 : ITEMS;
    for_each_long_item<G, LANES>([&](u32 lane) {
      const u32 item = lane / S::SHARES, share = lane % S::SHARES;
      const bool spare = LANES > ITEMS * S::SHARES && item >= ITEMS;
      slide(a, tile, spare ? ITEMS - 1 : item, share, share == 0 && !spare);
    });
  }
};
