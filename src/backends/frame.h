// Frames as arithmetic: the one definition of how pixels become an input, which the CPU and the GPU both follow.
//
// For each output pixel: convert the source pixels to 8-bit RGB or grey, take the weighted sum across each row, then
// the weighted sum down those results, and scale it. A cut may ask for the two sums in the other order.
#ifndef KILN_BACKENDS_FRAME_H
#define KILN_BACKENDS_FRAME_H

#include "base/error.h"

// Weights are fixed-point numbers, as in Pillow. The first sum is of integers, and so exact; the second is of floats.
enum { WEIGHT_BITS = 22 };
#define WEIGHT_UNIT (1.0f / (1 << WEIGHT_BITS))

// Output position i of an axis is the sum over t < count of weights[i * stride + t] * source[first[i] + t].
// No tap lies outside the source. The stride is a multiple of 4, and the weights past `count` are zero.
typedef struct Taps {
  int32_t count, stride;
  const int32_t *first, *weights;
} Taps;

// One sample: `source`, which lies within the frame, is resized to `target`, and the rest of the image is padding.
typedef struct Cut {
  kiln_box source, target;
  Taps across, down;
  bool down_first;
  const kiln_frame *frame;  // checked, with its defaults filled in
} Cut;

// What all samples of an input share.
typedef struct PixelRecipe {
  int32_t width, height, channels;
  bool planar;
  bool grey;                         // every channel takes the grey level
  bool reversed;                     // the channels are blue, green, red
  bool round_between, round_result;  // to a whole level from 0 to 255, after the first sum and the second
  float padding;                     // a level
  float multiplier[3], offset[3];    // for each channel of the input
} PixelRecipe;

// Grey is as in Pillow. The weights add up to 2^16, so the sum holds levels of up to 16 bits.
enum { GREY_RED = 19595, GREY_GREEN = 38470, GREY_BLUE = 7471 };
static inline uint32_t grey_level(uint32_t red, uint32_t green, uint32_t blue) {
  return (GREY_RED * red + GREY_GREEN * green + GREY_BLUE * blue + 32768) >> 16;
}

// NV12 is ITU-R BT.601 in video range, as in OpenCV: 1.164 max(Y - 16, 0), plus these times U - 128 and V - 128.
#define NV12_LUMA 1.164f
#define NV12_RED_V 1.596f
#define NV12_GREEN_U (-0.391f)
#define NV12_GREEN_V (-0.813f)
#define NV12_BLUE_U 2.018f

// Of a pixel in an 8-bit frame's first plane.
static inline int32_t frame_pixel_bytes(kiln_pixels pixels) {
  return pixels == KILN_RGBA ? 4 : pixels == KILN_RGB || pixels == KILN_BGR ? 3 : 1;
}

#endif
