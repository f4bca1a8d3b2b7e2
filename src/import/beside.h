// The files that a model names, such as those of its weights. It is held to its own folder: otherwise a downloaded
// model could copy any file of the user's into its outputs.
#ifndef KILN_IMPORT_BESIDE_H
#define KILN_IMPORT_BESIDE_H

#include <sys/stat.h>

#include "base/arena.h"

// `location` counts from the folder of the file `model`. The caller closes the descriptor.
kiln_status import_open_beside(Arena *arena, const char *model, const char *location, int *descriptor,
                               struct stat *opened);

#endif
