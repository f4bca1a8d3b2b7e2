// How pixels become a network's input: a plain description, which the plan stores.
#ifndef KILN_PREPROCESS_PREPROCESS_H
#define KILN_PREPROCESS_PREPROCESS_H

#include <kiln/build.h>

#include "base/bytes.h"
#include "graph/shape.h"

// Plans store these numbers, so new values go at the end.
typedef enum Sampling {
  SAMPLING_PILLOW_BILINEAR,
  SAMPLING_PILLOW_NEAREST,
  SAMPLING_PILLOW_BICUBIC,
  SAMPLING_OPENCV_LINEAR,
  SAMPLING_OPENCV_AREA,
  SAMPLING_TF_BILINEAR
} Sampling;
typedef enum Fit { FIT_STRETCH, FIT_CENTRE_CROP, FIT_BOTTOM_CROP, FIT_LETTERBOX } Fit;
typedef enum Colour { COLOUR_RGB, COLOUR_BGR, COLOUR_GREY } Colour;

// Channel c of the input is (pixel * scale - mean[c]) / deviation[c], with pixels from 0 to 255.
typedef struct Preprocess {
  // False when no option gave the scaling. The numbers are then those of the preset "raw", and images are refused
  // unless the builder, finding that the model scales its own input, sets this.
  bool scaling_known;
  bool planar;    // the input is NCHW even where its shape could be read as NHWC
  Colour colour;  // an input with one channel is grey, whatever this says
  Fit fit;
  uint8_t padding;  // the grey level of a letterbox's bars
  Sampling sampling;
  float scale, mean[3], deviation[3];
} Preprocess;

// Reads `preprocess`, `mean`, `std`, `scale`, `colour`, `fit`, `resize` and `input_layout`; all may be absent.
kiln_status preprocess_from_options(const kiln_build_options *options, Preprocess *preprocess);
// Whether any of those options, the layout aside, was given.
bool preprocess_was_requested(const kiln_build_options *options);
bool preprocess_equal(const Preprocess *a, const Preprocess *b);

void preprocess_write(const Preprocess *preprocess, Writer *writer);
kiln_status preprocess_read(Reader *reader, Preprocess *preprocess);
// For people: "tf, rgb, stretch, pillow-bilinear".
void preprocess_describe(const Preprocess *preprocess, Writer *text);

// One sample of an input, seen as an image.
typedef struct ImageInput {
  int32_t width, height, channels;
  int32_t count;  // images in the shape: 1 unless the batch is fixed
  bool planar;
} ImageInput;

// Fails, saying why, unless `preprocess` can fill an input of this shape. `scaling_known` is not looked at.
kiln_status preprocess_image_input(const Preprocess *preprocess, const Shape *shape, ImageInput *input);
// Fails with the list of presets unless `scaling_known`.
kiln_status preprocess_require_scaling(const Preprocess *preprocess);

#endif
