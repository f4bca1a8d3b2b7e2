// Weights that save_weights() has split over several files, which a JSON file beside them lists.
#ifndef KILN_IMPORT_KERAS_SHARDS_H
#define KILN_IMPORT_KERAS_SHARDS_H

#include "formats/hdf5.h"
#include "formats/json.h"

// Opens them as one file. `list` is the content of the file at `path`. Close `*weights`, even after a failure.
kiln_status keras_open_shards(const char *path, const Json *list, Hdf5File **weights);

#endif
