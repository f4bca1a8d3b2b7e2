// Frames to floats on the CPU: crop, colour, resize and scaling in one pass over the rows that are needed.
#ifndef KILN_PREPROCESS_RESAMPLER_H
#define KILN_PREPROCESS_RESAMPLER_H

#include "preprocess/cuts.h"

// It serves one caller at a time. A zeroed one may be freed.
typedef struct Resampler {
  Cutter cutter;
  size_t sample_floats;
  void *scratch;
  size_t scratch_bytes;
} Resampler;

// `shape` and `type` are the input's. Fails when that is not an image, or when its scaling is not known.
kiln_status resampler_init(Resampler *resampler, const Preprocess *preprocess, const Shape *shape, kiln_type type);
void resampler_free(Resampler *resampler);

// As cutter_fit. An input with a free width or height needs it before each run.
kiln_status resampler_fit(Resampler *resampler, const kiln_frame *frame, const kiln_box *box);

// Writes `sample_floats` values for each box of a frame in host memory; with NULL and 1, for the whole frame.
kiln_status resampler_run(Resampler *resampler, const kiln_frame *frame, const kiln_box *boxes, int32_t box_count,
                          float *samples);

#endif
