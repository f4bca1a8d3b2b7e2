// Samples from an image, or a folder of them.
#ifndef KILN_BUILDER_SAMPLE_IMAGES_H
#define KILN_BUILDER_SAMPLE_IMAGES_H

#include "builder/samples.h"

kiln_status sample_images_open(Samples *samples);
kiln_status sample_images_load(Samples *samples, int64_t index, Simulator *simulator);
// The last run of a fixed batch is filled up from the first images.
const char *sample_images_path(const Samples *samples, int64_t index, int32_t row);

#endif
