// How pixels become a network's input: a plain description, which the plan stores.
#ifndef KILN_PREPROCESS_PREPROCESS_H
#define KILN_PREPROCESS_PREPROCESS_H

#include <kiln/build.h>

#include "base/bytes.h"
#include "base/field.h"
#include "graph/shape.h"

// Plans store the names of these values.
typedef enum Sampling {
  SAMPLING_PILLOW_BILINEAR,
  SAMPLING_PILLOW_NEAREST,
  SAMPLING_PILLOW_BICUBIC,
  SAMPLING_OPENCV_LINEAR,
  SAMPLING_OPENCV_AREA,
  SAMPLING_TF_BILINEAR
} Sampling;
typedef enum Fit { FIT_STRETCH, FIT_CENTRE_CROP, FIT_BOTTOM_CROP, FIT_LETTERBOX, FIT_PAD } Fit;
typedef enum Colour { COLOUR_RGB, COLOUR_BGR, COLOUR_GREY } Colour;

// What `pixel` stands for in a picture of more than 8 bits. Plans store these numbers.
typedef enum LevelRange {
  LEVELS_TO_255 = 0,  // the picture's white is 255, and fractions keep its depth
  LEVELS_STORED = 1,  // the number in the file, such as 0 to 4095
  LEVELS_UNKNOWN = 2  // the options do not tell, so such a picture is refused
} LevelRange;

// Channel c of the input is (pixel * scale - mean[c]) / deviation[c]. Every field is four bytes wide, and
// preprocess_fields describes each for the plan.
typedef struct Preprocess {
  // False when no option gave the scaling. The numbers are then those of the preset "raw", and images are refused
  // unless the builder, finding that the model scales its own input, sets this.
  int32_t scaling_known;
  int32_t planar;  // the input is NCHW even where its shape could be read as NHWC
  Colour colour;   // an input with one channel is grey, whatever this says
  Fit fit;
  int32_t padding;  // the grey level of a letterbox's bars
  Sampling sampling;
  float scale, mean[3], deviation[3];
  LevelRange levels;  // read it through preprocess_levels
  int32_t multiple;   // for FIT_PAD: what a free height or width is rounded up to
} Preprocess;

// Reads `preprocess`, `mean`, `std`, `scale`, `colour`, `fit`, `resize` and `input_layout`; all may be absent. The
// default resize belongs to the model's format, so with no `resize` the builder sets `sampling` after the import.
kiln_status preprocess_from_options(const kiln_build_options *options, Preprocess *preprocess);
// Whether any of those options, the layout aside, was given.
bool preprocess_was_requested(const kiln_build_options *options);

LevelRange preprocess_levels(const Preprocess *preprocess);
// False when the scaling leaves every level as it is, as the preset "raw" does.
bool preprocess_changes_levels(const Preprocess *preprocess);
// The highest level that the scaling may be given.
static inline int32_t preprocess_white(const Preprocess *preprocess) {
  return preprocess_levels(preprocess) == LEVELS_STORED ? UINT16_MAX : UINT8_MAX;
}

typedef struct PixelRange {
  double low, high;
} PixelRange;

// What the levels from 0 to `white` become, over all channels.
PixelRange preprocess_range(const Preprocess *preprocess, int32_t white);
// Gives each preset in turn, and false after the last.
bool preprocess_preset(size_t index, Preprocess *preprocess);

const char *sampling_name(int sampling);
// All the steps in one line for people, in the words of the flags.
void preprocess_describe(const Preprocess *preprocess, int32_t channels, Writer *text);

extern const Field preprocess_fields[];
// Whether the numbers are ones that preprocess_from_options could have given.
bool preprocess_is_sound(const Preprocess *preprocess);

// Checks a frame or an image file against the limits.
kiln_status picture_check_size(int64_t width, int64_t height);

// One sample of an input, seen as an image.
typedef struct ImageInput {
  int32_t width, height, channels;  // a free width or height is 0
  int32_t count;                    // images in the shape: 1 unless the batch is fixed
  bool planar;
  int32_t height_axis;  // the width's is the next
} ImageInput;

static inline bool is_channel_count(int64_t size) { return size == 1 || size == 3; }

// Fails, saying why, unless `preprocess` can fill an input of this shape. `scaling_known` is not looked at.
kiln_status preprocess_image_input(const Preprocess *preprocess, const Shape *shape, ImageInput *input);
// Fails with the list of presets unless `scaling_known`.
kiln_status preprocess_require_scaling(const Preprocess *preprocess);

#endif
