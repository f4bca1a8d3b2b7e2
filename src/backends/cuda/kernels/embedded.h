// What Embed.cmake generates when Kiln is built: the files under kernels/ as text, and hashes of the sources.
#ifndef KILN_BACKENDS_CUDA_EMBEDDED_H
#define KILN_BACKENDS_CUDA_EMBEDDED_H

#include <stdint.h>

extern const int embedded_count;
extern const char *const embedded_names[], *const embedded_texts[];
extern const uint64_t embedded_texts_hash;    // of the files under kernels/
extern const uint64_t embedded_backend_hash;  // of every source file of this backend

#endif
