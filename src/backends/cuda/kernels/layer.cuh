// What the kernels for layers share. tactics/epilogue.h describes the struct L that stands for a layer.
#pragma once
#include "levels.cuh"

// A place in a layer's result. The compiler drops the coordinates that an epilogue does not use.
struct Where {
  int pixel, n, y, x, channel;
};

template <class L>
DEVICE Where locate(u32 pixel, int channel) {
  return {(int)pixel, (int)(pixel / (L::HEIGHT * L::WIDTH)), (int)(pixel / L::WIDTH % L::HEIGHT),
          (int)(pixel % L::WIDTH), channel};
}

// Where a result goes when its channels are those of PHASES_Y by PHASES_X pixels of a larger image, which starts at
// (TOP, LEFT) among them. The pixel is negative outside that image.
template <int PHASES_Y, int PHASES_X, int TOP, int LEFT, int HEIGHT, int WIDTH, int CHANNELS, class At>
DEVICE Where interleaved(const At &at, u32 channel) {
  const int y = at.y * PHASES_Y + channel / (PHASES_X * CHANNELS) - TOP,
            x = at.x * PHASES_X + channel / CHANNELS % PHASES_X - LEFT;
  const bool inside = (u32)y < HEIGHT && (u32)x < WIDTH;
  return {inside ? (at.n * HEIGHT + y) * WIDTH + x : -1, at.n, y, x, (int)(channel % CHANNELS)};
}

template <class L, int N, class At>
DEVICE void fetch_and_finish(const Arguments &a, const At &at, const Floats<N> &sums) {
  L::template finish<N>(a, at, L::template fetch<N>(a, at), sums);
}

// Whether some window of a term leaves its input, along each axis.
template <class L, class T>
struct Overhang {
  static constexpr bool Y = T::TOP > 0 || (L::HEIGHT - 1) * T::STRIDE_Y + (T::ROWS - 1) * T::DILATION_Y >= T::HEIGHT;
  static constexpr bool X = T::LEFT > 0 || (L::WIDTH - 1) * T::STRIDE_X + (T::COLUMNS - 1) * T::DILATION_X >= T::WIDTH;
};

// The real values of elements that were loaded from a term's input.
template <class T, int N>
DEVICE Floats<N> real_values(const Floats<N> &x) {
  return sizeof(typename T::Element) == 1 ? from_levels<T::ZERO>(x, T::scale()) : x;
}

// One over the number of a window's taps that lie inside the input.
template <class T, class At>
DEVICE float share_of_each_tap(const At &at) {
  int rows = 0, columns = 0;
  UNROLL for (int i = 0; i < T::ROWS; i++) rows += (u32)(at.y * T::STRIDE_Y - T::TOP + i * T::DILATION_Y) < T::HEIGHT;
  UNROLL for (int i = 0; i < T::COLUMNS; i++) columns +=
      (u32)(at.x * T::STRIDE_X - T::LEFT + i * T::DILATION_X) < T::WIDTH;
  return 1.0f / (float)(rows * columns);
}

// Tensor cores leave each lane with two neighbouring columns out of every eight. The filters are packed in such an
// order that a lane's columns from TILES such tiles are 2 * TILES neighbouring channels, which it can store at once.
// `sums` points to four values for each tile: two for the upper row and two for the lower.
template <int TILES>
DEVICE Floats<2 * TILES> channels_of_row(const float *sums, int lower) {
  Floats<2 * TILES> x;
  UNROLL for (int i = 0; i < 2 * TILES; i++) x.at[i] = sums[i / 2 * 4 + lower * 2 + i % 2];
  return x;
}

template <int TILES>
DEVICE void start_sums(float *sums, const Floats<2 * TILES> &bias) {
  UNROLL for (int i = 0; i < 4 * TILES; i++) sums[i] = bias.at[i / 4 * 2 + i % 2];
}
