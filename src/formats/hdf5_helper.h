// Finds and runs the kiln-hdf5 helper.
#ifndef KILN_FORMATS_HDF5_HELPER_H
#define KILN_FORMATS_HDF5_HELPER_H

#include "base/error.h"

// Gives a descriptor of what the helper wrote about the file `input`. A helper that crashed leaves no trailer there.
// `packed_bytes` is the size of the file as the user gave it, which limits what its datasets may unpack to.
kiln_status hdf5_run_helper(int input, int64_t packed_bytes, int *output);

#endif
