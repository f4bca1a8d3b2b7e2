// From frames and boxes to cuts: what is read, where it lands, and through which taps.
#ifndef KILN_PREPROCESS_CUTS_H
#define KILN_PREPROCESS_CUTS_H

#include "preprocess/taps.h"

// Plans the samples of one input. It keeps its tables between calls, so a steady stream of frames allocates nothing.
typedef struct Cutter {
  Preprocess preprocess;
  PixelRecipe recipe;
  bool fills_integers;
  bool has_free_width, has_free_height;
  kiln_type type;  // of the input
  LIST(Cut) cuts;  // of the last cutter_plan
  LIST(TapTable) tables;
} Cutter;

PixelRecipe pixel_recipe(const Preprocess *preprocess, const ImageInput *input);

// `shape` and `type` are the input's. Fails when that is not an image, or when its scaling is not known.
kiln_status cutter_init(Cutter *cutter, const Preprocess *preprocess, const Shape *shape, kiln_type type);
void cutter_free(Cutter *cutter);  // accepts a zeroed one

// Gives a free width or height the size of a box of the checked frame, or with NULL of the whole, padded as the fit
// says.
kiln_status cutter_fit(Cutter *cutter, const kiln_frame *frame, const kiln_box *box);

// Checks a caller's frame, and copies it with its defaults filled in.
kiln_status frame_check(const kiln_frame *given, kiln_frame *frame);
// NULL is allowed for no boxes, and for one, which is then the whole frame.
kiln_status boxes_check(const kiln_box *boxes, int32_t count);
// Makes a cut for each box, clipped to the checked frame.
kiln_status cutter_plan(Cutter *cutter, const kiln_frame *frame, const kiln_box *boxes, int32_t box_count);
// Makes a cut for the whole of each checked frame.
kiln_status cutter_plan_frames(Cutter *cutter, const kiln_frame *frames, int32_t count);

#endif
