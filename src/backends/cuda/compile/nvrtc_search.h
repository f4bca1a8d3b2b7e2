// The places where an NVRTC may lie.
#ifndef KILN_BACKENDS_CUDA_COMPILE_NVRTC_SEARCH_H
#define KILN_BACKENDS_CUDA_COMPILE_NVRTC_SEARCH_H

#include "base/error.h"

// Calls `visit` with each name or path that is worth a dlopen, until it returns true.
void nvrtc_search(bool oldest_first, bool (*visit)(void *user, const char *path), void *user);
// Adds folders of Python packages, between colons, to those that are searched for NVIDIA's wheels. It replaces the last
// such list.
void nvrtc_set_python_path(const char *folders);

#endif
