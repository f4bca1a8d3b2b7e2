// Moves a run's ports, and converts them between their own type and the one in which they cross the link. Small ports
// move straight between the device and mapped host memory, which for them is quicker than the copy engines.
//
// A thread takes 16 bytes of fp32 or of plain data at a time, so both sides have room up to a whole number of those.
#pragma once
#include "transfer_kinds.cuh"

struct PixelScaling {
  u32 channel_step;  // elements from one channel of a pixel to the next, or 0 for a single channel
  u64 scales[3];     // each channel's multiplier in the low half, and its offset in the high half
};

// The multiplication and the addition round separately, as the CPU's do.
DEVICE float scaled_level(const unsigned char *levels, u32 element, int kind, const PixelScaling &scaling) {
  const u32 step = scaling.channel_step, channel = step ? element / step % 3 : 0;
  const unsigned char *pixel = levels + element - channel * step;
  const int level = kind & TRANSFER_GREY
                        ? (GREY_RED * pixel[0] + GREY_GREEN * pixel[step] + GREY_BLUE * pixel[2 * step] + 32768) >> 16
                        : pixel[(kind & TRANSFER_REVERSED ? 2 - channel : channel) * step];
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

// `end` is that of `to`. TRANSFER_NARROW sets `signal` if a finite value overflows. For the other kinds the grid is one
// block if there is a `signal`, and the host may read all of `to` once it sees that set.
DEVICE void transfer(const char *from, char *to, const char *end, char *signal, int kind, const PixelScaling &scaling) {
  const u64 count = kind == TRANSFER_NARROW ? (u64)(end - to) / sizeof(half) : (u64)(end - to) / sizeof(float);
  const u32 quads = (u32)((count + 3) / 4);
  wait_for_inputs();
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < quads; i += gridDim.x * blockDim.x) {
    if (kind == TRANSFER_COPY) {
      ((uint4 *)to)[i] = ((const uint4 *)from)[i];
    } else if (kind == TRANSFER_WIDEN) {
      store<4>((float *)to + 4 * (u64)i, load<4>((const half *)from + 4 * (u64)i));
    } else if (kind == TRANSFER_NARROW) {
      narrow((const float *)from, (half *)to, 4 * i, (u32)count, signal);
    } else {
      scale_pixels((const unsigned char *)from, (float *)to, 4 * i, (u32)count, kind, scaling);
    }
  }
  if (!signal || kind == TRANSFER_NARROW) return;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *(volatile int *)signal = 1;
}
