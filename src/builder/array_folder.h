// Samples from a folder of array files. An array has one shape, so this is how arrays of mixed sizes are given.
#ifndef KILN_BUILDER_ARRAY_FOLDER_H
#define KILN_BUILDER_ARRAY_FOLDER_H

#include "builder/samples.h"

// Sets `samples->folder` if the plan has free sizes, and the samples' path is a folder with array files and no images.
kiln_status array_folder_open(Samples *samples);
void array_folder_close(struct ArrayFolder *folder);  // accepts NULL
kiln_status array_folder_load(Samples *samples, int64_t index, Simulator *simulator);
// The samples of the file that was read last.
const Samples *array_folder_current(const struct ArrayFolder *folder);

#endif
