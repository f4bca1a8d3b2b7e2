// Plain convolutions and pools: a thread makes WIDTH channels of one pixel.
#pragma once
#include "general.cuh"

// Calls visit(tap, position of its first channel) for each tap of the pixel's window that lies inside the image.
template <class S, class A, class Visit>
DEVICE void each_tap(const A &a, u32 pixel, Visit visit) {
  const u32 image = pixel / S::area(a);
  const int top = (int)(pixel / S::columns(a) % S::rows(a)) * S::STRIDE_Y - S::top(a);
  const int left = (int)(pixel % S::columns(a)) * S::STRIDE_X - S::left(a);
  for (int i = 0; i < S::SIZE_Y; i++) {
    for (int j = 0; j < S::SIZE_X; j++) {
      const int y = top + i * S::DILATION_Y, x = left + j * S::DILATION_X;
      if (y >= 0 && y < S::in_rows(a) && x >= 0 && x < S::in_columns(a))
        visit(i * S::SIZE_X + j, ((image * S::in_rows(a) + y) * S::in_columns(a) + x) * S::channels(a));
    }
  }
}

template <class S, class A>
DEVICE void run_conv(const A &a) {
  const u32 thread = thread_number<S>(a), position = thread * S::WIDTH, filter = position % S::filters(a);
  wait_for_inputs();
  if (thread >= S::count(a)) return;
  Pack<float, S::WIDTH> accum = S::bias(a, filter);
  each_tap<S>(a, position / S::filters(a), [&](int tap, u32 channels) {
    for (int c = 0; c < S::depth(a); c++) {
      const auto x = S::x(a, channels + filter / S::group_filters(a) * S::depth(a) + c);
      const auto weights = S::weights(a, (tap * S::depth(a) + c) * S::filters(a) + filter);
      EACH_LANE(S::WIDTH) accum.at[lane] += x.at[S::DEPTHWISE ? lane : 0] * weights.at[lane];
    }
  });
  S::epilogue(a, position, accum);
}

template <class S, class A>
DEVICE void run_pool(const A &a) {
  const u32 thread = thread_number<S>(a), position = thread * S::WIDTH;
  wait_for_inputs();
  if (thread >= S::count(a)) return;
  Pack<float, S::WIDTH> totals;
  EACH_LANE(S::WIDTH) totals.at[lane] = S::MEAN ? 0 : __uint_as_float(0xff7fffffu);
  float count = 0;
  each_tap<S>(a, position / S::filters(a), [&](int, u32 channels) {
    const auto x = S::x(a, channels + position % S::filters(a));
    EACH_LANE(S::WIDTH) totals.at[lane] = S::MEAN ? totals.at[lane] + x.at[lane] : fmaxf(totals.at[lane], x.at[lane]);
    count++;
  });
  if (S::MEAN) EACH_LANE(S::WIDTH) totals.at[lane] /= count;
  S::epilogue(a, position, totals);
}
