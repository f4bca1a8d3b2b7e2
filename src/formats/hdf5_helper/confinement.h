// The limits on the helper's own time and memory.
#ifndef KILN_FORMATS_HDF5_HELPER_CONFINEMENT_H
#define KILN_FORMATS_HDF5_HELPER_CONFINEMENT_H

#include <stdint.h>

// When the time is up, SIGPROF ends the process.
void confine(int64_t file_bytes);
void allow_time_to_unpack(int64_t bytes);

#endif
