// Any layer, plainly: one thread accumulates N channels of one pixel in float32, straight from global memory.
#pragma once
#include "layer.cuh"

// Calls visit(tap, pixel) for the taps of the window that lie inside the input.
template <class T, class Visit>
DEVICE void for_each_tap(const Arguments &a, const Coord &at, Visit visit) {
  constexpr int UNROLLED = T::GROUPS == T::CHANNELS ? const_min(T::ROWS * T::COLUMNS, 49) : 1;
#pragma unroll UNROLLED
  for (int tap = 0; tap < T::ROWS * T::COLUMNS; tap++) {
    const int y = at.y * T::STRIDE_Y - T::top(a) + tap / T::COLUMNS * T::DILATION_Y;
    const int x = at.x * T::STRIDE_X - T::left(a) + tap % T::COLUMNS * T::DILATION_X;
    if ((u32)y < T::height(a) && (u32)x < T::width(a))
      visit(tap, T::input(a) + ((at.n * T::height(a) + y) * T::width(a) + x) * T::PITCH);
  }
}

// The weights are [taps, channels of a group, filters].
template <class L, class T, int N, class Weight>
DEVICE void accumulate_segment(const Arguments &a, const Coord &at, const Weight *weights, Floats<N> &accum) {
  constexpr int DEPTH = T::CHANNELS / T::GROUPS, GROUP_FILTERS = L::FILTERS / T::GROUPS;
  for_each_tap<T>(a, at, [&](int tap, const typename T::Element *pixel) {
    const typename T::Element *group = pixel + at.channel / GROUP_FILTERS * DEPTH;
#pragma unroll 4
    for (int c = 0; c < DEPTH; c++) {
      const Floats<N> x =
          real_values<T>(DEPTH == 1 && GROUP_FILTERS == 1 ? load<N>(group) : splat<N>(to_float(group[c])));
      const Floats<N> w = load<N>(weights + (tap * DEPTH + c) * L::FILTERS + at.channel);
      UNROLL for (int i = 0; i < N; i++) accum.at[i] += x.at[i] * w.at[i];
    }
  });
}

template <class L, int N>
DEVICE bool place_thread(const Arguments &a, Coord &at) {
  const u32 index = block_number(a) * blockDim.x + threadIdx.x;
  at = locate<L>(a, index / (L::FILTERS / N), index % (L::FILTERS / N) * N);
  wait_for_inputs();
  return at.pixel < L::pixels(a);
}

template <class L, int N, class Weight>
DEVICE void direct_conv(const Arguments &a, const float *bias, const Weight *weights) {
  typedef typename L::First First;
  Coord at;
  if (!place_thread<L, N>(a, at)) return;
  const auto fetched = L::template fetch<N>(a, at);
  Floats<N> accum = load<N>(bias + at.channel);
  accumulate_segment<L, First>(a, at, weights, accum);
  if (L::SEGMENTS > 1)
    accumulate_segment<L, typename L::Second>(
        a, at, weights + First::ROWS * First::COLUMNS * First::CHANNELS * L::FILTERS, accum);
  L::template epilogue<N>(a, at, fetched, accum);
}

template <class L, int N>
DEVICE void direct_pool(const Arguments &a) {
  typedef typename L::First T;
  Coord at;
  if (!place_thread<L, N>(a, at)) return;
  const auto fetched = L::template fetch<N>(a, at);
  Floats<N> pooled = splat<N>(L::IS_MEAN ? 0 : __uint_as_float(0xff7fffffu));
  for_each_tap<T>(a, at, [&](int, const typename T::Element *pixel) {
    const Floats<N> x = real_values<T>(load<N>(pixel + at.channel));
    UNROLL for (int i = 0; i < N; i++) pooled.at[i] =
        L::IS_MEAN ? pooled.at[i] + x.at[i] : fmaxf(pooled.at[i], x.at[i]);
  });
  const float fraction = L::IS_MEAN ? inverse_tap_count<T>(a, at) : 1;
  UNROLL for (int i = 0; i < N; i++) pooled.at[i] *= fraction;
  L::template epilogue<N>(a, at, fetched, pooled);
}
