// Converts a port's elements between float32 and the type in which they cross the link. It is apart from the transfer
// kernel, which starts and ends every small run and is kept short.
//
// A thread takes four elements at a time, so both sides have room up to a whole number of those.
#pragma once
#include "convert_kinds.cuh"

struct PixelScaling {
  u32 channel_step;  // elements from one channel of a pixel to the next, or 0 for a single channel
  u64 scales[3];     // each channel's multiplier in the low half, and its offset in the high half
};

// The multiplication and the addition round separately, as the CPU's do.
DEVICE float scaled_level(const unsigned char *levels, u32 element, int kind, const PixelScaling &scaling) {
  const u32 step = scaling.channel_step, channel = step ? element / step % 3 : 0;
  const unsigned char *pixel = levels + element - channel * step;
  const int level = kind & CONVERT_GREY
                        ? (GREY_RED * pixel[0] + GREY_GREEN * pixel[step] + GREY_BLUE * pixel[2 * step] + 32768) >> 16
                        : pixel[(kind & CONVERT_REVERSED ? 2 - channel : channel) * step];
  const u64 scale = channel == 0 ? scaling.scales[0] : channel == 1 ? scaling.scales[1] : scaling.scales[2];
  return __fadd_rn(__fmul_rn((float)level, __uint_as_float((u32)scale)), __uint_as_float((u32)(scale >> 32)));
}

DEVICE void scale_pixels(const unsigned char *levels, float *to, u32 first, u32 count, int kind,
                         const PixelScaling &scaling) {
  Floats<4> x;
  UNROLL for (int i = 0; i < 4; i++) x.at[i] = first + i < count ? scaled_level(levels, first + i, kind, scaling) : 0;
  store<4>(to + first, x);
}

// A kernel that was fused with the output's own may have left its value unrounded, and so beyond the range of fp16.
DEVICE void narrow(const float *from, half *to, u32 first, u32 count, char *overflow) {
  const float least_infinite = 65520;
  const Floats<4> x = load<4>(from + first);
  UNROLL for (int i = 0; i < 4; i++) {
    if (first + i < count && fabsf(x.at[i]) >= least_infinite && x.at[i] * 0 == 0) *(volatile int *)overflow = 1;
  }
  store<4>(to + first, x);
}

// `overflow` is set if a finite value becomes infinite.
DEVICE void convert(const char *from, char *to, u32 count, char *overflow, int kind, const PixelScaling &scaling) {
  wait_for_inputs();
  for (u32 first = 4 * (blockIdx.x * blockDim.x + threadIdx.x); first < count; first += 4 * gridDim.x * blockDim.x) {
    if (kind == CONVERT_WIDEN) {
      store<4>((float *)to + first, load<4>((const half *)from + first));
    } else if (kind == CONVERT_NARROW) {
      narrow((const float *)from, (half *)to, first, count, overflow);
    } else {
      scale_pixels((const unsigned char *)from, (float *)to, first, count, kind, scaling);
    }
  }
}
