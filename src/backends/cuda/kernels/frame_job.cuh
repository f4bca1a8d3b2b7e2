// What the frame kernel is told. Both C and CUDA include this file, so it has only types on which they agree.
#pragma once

typedef struct FrameAxis {
  unsigned long long first, weights;  // as in Taps, but offsets from the job
  int count, stride;
  int start, length;  // of the target
} FrameAxis;

typedef struct FrameSample {
  unsigned long long pixels, chroma;  // of the first source pixel
  long long stride;
  int is_uploaded;  // those two are offsets from the job, and not addresses
  int pixel_bytes, has_chroma, blue_first;
  int odd_column, odd_row;  // where that pixel lies among the four that share their chroma
  FrameAxis across, down;
  int down_first;
  int is_resized;  // without this each axis's taps only copy, and are not read
} FrameSample;

// Its samples follow it in memory.
typedef struct FrameJob {
  unsigned long long input;
  int input_is_bytes;
  int sample_count;
  int width, height, channels, planar, grey, reversed;  // from here on as in PixelRecipe
  int round_between, round_result;
  float padding, multiplier[3], offset[3];
} FrameJob;
