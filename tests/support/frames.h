// Seeded frames, boxes and preprocessing, with awkward sizes.
#ifndef KILN_TESTS_SUPPORT_FRAMES_H
#define KILN_TESTS_SUPPORT_FRAMES_H

#include <kiln/build.h>

#include "preprocess/preprocess.h"

enum { FRAME_CASE_BOXES = 5 };

typedef struct FrameCase {
  Preprocess preprocess;
  Shape shape;
  kiln_frame frame;  // its data is a block of exactly `bytes` on the heap, so that sanitizers see any read past it
  size_t bytes;
  kiln_box boxes[FRAME_CASE_BOXES];  // within the frame
} FrameCase;

// Thirty seeds in a row pair every resize mode with every pixel format. Release the frame's data with free().
FrameCase frame_case(uint64_t seed);

// A context whose output is what the options' preprocessing made. Its batch is 4 unless they say otherwise.
kiln_context *open_echo(const char *device, const char *shape, kiln_build_options options);

// A context whose output is what the default preprocessing made, unscaled. A free batch is tuned for 1 and 4.
kiln_context *frame_echo(const char *device, const char *shape);

#endif
