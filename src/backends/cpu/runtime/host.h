// What this machine offers: instruction sets, cache and memory pages.
#ifndef KILN_BACKENDS_CPU_RUNTIME_HOST_H
#define KILN_BACKENDS_CPU_RUNTIME_HOST_H

#include "backends/cpu/kernels/kernels.h"

// The kernel sets that this processor can run, the fastest first; NULL past the last.
const Kernels *host_kernel_set(int index);
// The fastest set that the environment variable KILN_CPU_ISA allows.
kiln_status host_choose_kernels(const Kernels **kernels);

// Whether a core can add a vector for each one that it multiplies, at no cost to the multiplications.
bool host_has_separate_adders(void);
// Whether a core multiplies only one vector of integers at a time, while it can add more.
bool host_has_one_integer_multiplier(void);
// The cache that one core has to itself.
size_t host_cache_bytes(void);

// Huge pages save address translations and, being contiguous, fill a cache evenly. Rounding up to them wastes a few
// megabytes, which only a network that has this many can spare.
enum { HUGE_PAGES_FROM = 12 << 20 };
// Zeroed memory that costs nothing until it is touched. Raises `*bytes` to whole pages. NULL with the error recorded.
void *host_pages(size_t *bytes, bool huge);
void host_pages_free(void *pages, size_t bytes);

// Makes this thread treat subnormal floats as zero, which some processors are a hundred times slower on, and gives the
// mode to restore.
uint64_t host_flush_subnormals(void);
void host_restore_float_mode(uint64_t mode);

#endif
