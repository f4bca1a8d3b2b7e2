// Follows backends/frame.h, whose constants the generator defines: each thread makes one pixel of the input.
#pragma once
#include "frame_job.cuh"

struct Rgb {
  int at[3];
};

DEVICE int clamp_uint8(int value) { return value < 0 ? 0 : value > 255 ? 255 : value; }
DEVICE int round_to_uint8(float value) { return clamp_uint8((int)(value + 0.5f)); }

DEVICE Rgb read_rgb(const FrameSample &sample, int x, int y) {
  const unsigned char *pixel = (const unsigned char *)sample.pixels + y * sample.stride + x * sample.pixel_bytes;
  if (sample.pixel_bytes > 1) return {{pixel[sample.blue_first ? 2 : 0], pixel[1], pixel[sample.blue_first ? 0 : 2]}};
  if (!sample.has_chroma) return {{*pixel, *pixel, *pixel}};
  const unsigned char *pair =
      (const unsigned char *)sample.chroma + (y + sample.odd_row) / 2 * sample.stride + (x + sample.odd_column) / 2 * 2;
  const float luma = (float)clamp_uint8(*pixel - 16) * NV12_LUMA, u = (float)(pair[0] - 128),
              v = (float)(pair[1] - 128);
  return {{round_to_uint8(luma + v * NV12_RED_V), round_to_uint8(luma + u * NV12_GREEN_U + v * NV12_GREEN_V),
           round_to_uint8(luma + u * NV12_BLUE_U)}};
}

// One grey level, or red, green and blue.
template <int N>
DEVICE void add_pixel(const FrameSample &sample, int x, int y, int weight, int (&sums)[N]) {
  Rgb rgb = read_rgb(sample, x, y);
  if (N == 1) rgb.at[0] = (GREY_RED * rgb.at[0] + GREY_GREEN * rgb.at[1] + GREY_BLUE * rgb.at[2] + 32768) >> 16;
  UNROLL for (int c = 0; c < N; c++) sums[c] += rgb.at[c] * weight;
}

struct TapRun {
  int first, count;
  const int *weights;
};

DEVICE TapRun taps_at(const FrameAxis &axis, int position) {
  return {((const int *)axis.first)[position], axis.count, (const int *)axis.weights + position * axis.stride};
}

template <int N>
DEVICE Floats<3> copy_pixel(const FrameSample &sample, int x, int y) {
  int levels[N] = {};
  add_pixel(sample, x, y, 1, levels);
  return {{(float)levels[0], (float)levels[1 % N], (float)levels[2 % N]}};
}

template <int N>
DEVICE Floats<3> resample(const FrameJob &job, const FrameSample &sample, int x, int y) {
  if (!sample.is_resized) return copy_pixel<N>(sample, x, y);
  const TapRun across = taps_at(sample.across, x), down = taps_at(sample.down, y);
  const TapRun inner = sample.down_first ? down : across, outer = sample.down_first ? across : down;
  Floats<3> values = splat<3>(0);
  for (int o = 0; o < outer.count; o++) {
    int sums[N] = {};
    _Pragma("unroll 8") for (int i = 0; i < inner.count; i++)
        add_pixel(sample, across.first + (sample.down_first ? o : i), down.first + (sample.down_first ? i : o),
                  inner.weights[i], sums);
    UNROLL for (int c = 0; c < N; c++) {
      const float value = job.round_between ? (float)clamp_uint8((sums[c] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS)
                                            : (float)sums[c] * WEIGHT_UNIT;
      values.at[c] += value * ((float)outer.weights[o] * WEIGHT_UNIT);
    }
  }
  UNROLL for (int c = 0; c < 3; c++) {
    values.at[c] = c >= N ? values.at[0] : job.round_result ? (float)round_to_uint8(values.at[c]) : values.at[c];
  }
  return values;
}

DEVICE Floats<3> pixel_at(const FrameJob &job, const FrameSample &sample, int column, int row) {
  const int x = column - sample.across.start, y = row - sample.down.start;
  if (x < 0 || x >= sample.across.length || y < 0 || y >= sample.down.length) return splat<3>(job.padding);
  return job.grey ? resample<1>(job, sample, x, y) : resample<3>(job, sample, x, y);
}

DEVICE FrameSample with_addresses(FrameSample sample, u64 job) {
  sample.pixels += sample.is_uploaded ? job : 0;
  sample.chroma += sample.is_uploaded ? job : 0;
  sample.across.first += job;
  sample.across.weights += job;
  sample.down.first += job;
  sample.down.weights += job;
  return sample;
}

// Each sample has blocks of its own.
DEVICE void make_input(const char *description) {
  wait_for_inputs();
  const FrameJob job = *(const FrameJob *)description;
  const u32 pixels = job.width * job.height, blocks = gridDim.x / job.sample_count;
  const u32 index = blockIdx.x / blocks, pixel = blockIdx.x % blocks * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  const FrameSample sample = with_addresses(((const FrameSample *)(description + sizeof job))[index], (u64)description);
  const Floats<3> values = pixel_at(job, sample, pixel % job.width, pixel / job.width);
  UNROLL for (int c = 0; c < 3; c++) {
    if (c >= job.channels) break;
    const float value = (job.reversed ? values.at[2 - c] : values.at[c]) * job.multiplier[c] + job.offset[c];
    const u32 element =
        job.planar ? (index * job.channels + c) * pixels + pixel : (index * pixels + pixel) * job.channels + c;
    if (job.input_is_bytes)
      ((unsigned char *)job.input)[element] = (unsigned char)round_to_uint8(value);
    else
      ((float *)job.input)[element] = value;
  }
}
