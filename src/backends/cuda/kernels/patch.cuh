// Depthwise convolutions and pools in float32 registers. A thread makes N channels of a patch of ROWS by COLUMNS
// pixels, so it loads and converts each input once for all the windows that cover it, and each weight once.
#pragma once
#include "layer.cuh"

// G counts the patches of an image: `down`, `across`, and `patches` in all.
template <class L, class G, int N, int ROWS, int COLUMNS, bool IS_POOL>
struct Patch {
  typedef typename L::First T;
  typedef typename T::Element Element;
  static constexpr int TAPS = T::ROWS * T::COLUMNS;
  static constexpr int INPUT_ROWS = (ROWS - 1) * T::STRIDE_Y + (T::ROWS - 1) * T::DILATION_Y + 1;
  static constexpr int INPUT_COLUMNS = (COLUMNS - 1) * T::STRIDE_X + (T::COLUMNS - 1) * T::DILATION_X + 1;
  static constexpr bool IS_MAX = IS_POOL && !L::IS_MEAN;
  // A word of elements that leave a window's result as it is.
  static constexpr u32 PADDING = sizeof(Element) == 1   ? (IS_MAX ? 0x80 : T::ZERO_POINT & 0xff) * 0x01010101u
                                 : !IS_MAX              ? 0
                                 : sizeof(Element) == 2 ? 0xfc00fc00u
                                                        : 0xff800000u;

  // Int8 elements stay quantised: the weights and the bias allow for that.
  static DEVICE Floats<N> load_or_pad(const Element *from, bool inside) {
    union {
      Pack<u32, N * sizeof(Element) / 4> words;
      Stored<Element, N> elements;
    } x;
    UNROLL for (int i = 0; i < N * (int)sizeof(Element) / 4; i++) x.words.at[i] = PADDING;
    if (inside) x.words = *(const decltype(x.words) *)from;
    return x.elements.get();
  }

  // Which tap of a window that starts at `start` lies at `position`, or -1.
  static constexpr __device__ int tap_at(int position, int start, int dilation, int size) {
    return position >= start && (position - start) % dilation == 0 && (position - start) / dilation < size
               ? (position - start) / dilation
               : -1;
  }

  static DEVICE void add_pixel(Floats<N> (&accum)[ROWS][COLUMNS], const Floats<N> (&weights)[TAPS], int y, int x,
                               const Floats<N> &pixel) {
    UNROLL for (int row = 0; row < ROWS; row++) {
      UNROLL for (int column = 0; column < COLUMNS; column++) {
        const int i = tap_at(y, row * T::STRIDE_Y, T::DILATION_Y, T::ROWS),
                  j = tap_at(x, column * T::STRIDE_X, T::DILATION_X, T::COLUMNS);
        UNROLL for (int c = 0; c < N && i >= 0 && j >= 0; c++) {
          float &sum = accum[row][column].at[c];
          sum =
              IS_MAX ? fmaxf(sum, pixel.at[c]) : sum + pixel.at[c] * (IS_POOL ? 1 : weights[i * T::COLUMNS + j].at[c]);
        }
      }
    }
  }

  static DEVICE Floats<N> pooled(const Arguments &a, Floats<N> x, const Coord &at) {
    if (IS_MAX) return real_values<T>(x);
    const float factor = T::scale() * inverse_tap_count<T>(a, at);
    UNROLL for (int c = 0; c < N; c++) x.at[c] = (x.at[c] - TAPS * T::ZERO_POINT) * factor;
    return x;
  }

  static DEVICE bool exists(const Arguments &a, const Coord &at) {
    return (always_divides(ROWS, L::height(a)) || at.y < L::height(a)) &&
           (always_divides(COLUMNS, L::width(a)) || at.x < L::width(a));
  }

  // The parameters are [1 + taps, channels], with the bias first.
  static DEVICE void run(const Arguments &a, const float *parameters) {
    const u32 index = block_number(a) * blockDim.x + threadIdx.x, patch = index / (L::FILTERS / N);
    const int channel = index % (L::FILTERS / N) * N, n = patch / G::patches(a);
    const int top = patch / G::across(a) % G::down(a) * ROWS, left = patch % G::across(a) * COLUMNS;
    const Floats<N> start =
        IS_POOL ? splat<N>(IS_MAX ? __uint_as_float(0xff7fffffu) : 0) : load<N>(parameters + channel);
    Floats<N> weights[TAPS], accum[ROWS][COLUMNS];
    UNROLL for (int tap = 0; tap < TAPS && !IS_POOL; tap++) weights[tap] =
        load<N>(parameters + (1 + tap) * L::FILTERS + channel);
    UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) accum[i / COLUMNS][i % COLUMNS] = start;
    wait_for_inputs();
    if (n >= L::batch(a)) return;

    const auto coord_of = [&](int i) {
      const int y = top + i / COLUMNS, x = left + i % COLUMNS;
      return Coord{(n * L::height(a) + y) * L::width(a) + x, n, y, x, channel};
    };
    typename L::template Operands<N> operands[ROWS * COLUMNS];
    UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) {
      if (exists(a, coord_of(i))) operands[i] = L::template fetch<N>(a, coord_of(i));
    }
    const int first_y = top * T::STRIDE_Y - T::top(a), first_x = left * T::STRIDE_X - T::left(a);
    const Element *corner =
        T::input(a) + ((long long)(n * T::height(a) + first_y) * T::width(a) + first_x) * T::PITCH + channel;
    UNROLL for (int y = 0; y < INPUT_ROWS; y++) {
      UNROLL for (int x = 0; x < INPUT_COLUMNS; x++) {
        const bool inside = (u32)(first_y + y) < T::height(a) && (u32)(first_x + x) < T::width(a);
        add_pixel(accum, weights, y, x, load_or_pad(corner + ((long long)y * T::width(a) + x) * T::PITCH, inside));
      }
    }
    UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) {
      const Coord at = coord_of(i);
      const Floats<N> &sum = accum[i / COLUMNS][i % COLUMNS];
      if (exists(a, at)) L::template epilogue<N>(a, at, operands[i], IS_POOL ? pooled(a, sum, at) : sum);
    }
  }
};
