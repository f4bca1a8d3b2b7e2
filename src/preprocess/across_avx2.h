// The sum across a row of colours with AVX2, four taps at a time. With many taps, that sum is most of a resize.
#ifndef KILN_PREPROCESS_ACROSS_AVX2_H
#define KILN_PREPROCESS_ACROSS_AVX2_H

#include "backends/frame.h"
#include "preprocess/quad.h"

// Gives each position's sum in fixed point, or false when the processor has no AVX2. It reads into the row's slack.
bool across_avx2(Taps taps, const uint8_t *row, size_t pixel_bytes, size_t positions, IntQuad *sums);

#endif
