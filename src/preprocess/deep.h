// Frames of more than 8 bits to floats. They come from files far more often than from cameras, so this is plain code.
#ifndef KILN_PREPROCESS_DEEP_H
#define KILN_PREPROCESS_DEEP_H

#include "preprocess/cuts.h"

// Fails, saying how to settle it, when the preprocessing does not tell what such a frame's levels stand for.
kiln_status deep_check_levels(const Preprocess *preprocess, const kiln_frame *frame);
size_t deep_scratch_bytes(const Cut *cut);
// Writes the cut's target within `sample`, and leaves the padding. The frame is checked, and in host memory.
void deep_resample(const Cutter *cutter, const kiln_frame *frame, const Cut *cut, void *scratch, float *sample);

#endif
